"""Sorts a sandbox's commits into the plan's own and the branch's, whatever the agent did with git."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from planyard.sandbox.git.plumbing import history, merges
from planyard.sandbox.git.plumbing.history import is_ancestor
from planyard.sandbox.git.plumbing.reflogs import Move
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree.reflogs import Reflogs
from planyard.sandbox.host import disk

# The record of the commits that an apply has offered to the branch.
OFFERED = "offered"


class ReadReflogs(msgspec.Struct):
    """The answers that a plan's `Reflogs` gave, for a host that lacks the logs."""

    first_origin: str
    are_lost: bool
    tips: set[str]
    made: set[str]
    moves_without_files: list[Move] | None

    @classmethod
    def of(cls, logs: Reflogs) -> "ReadReflogs":
        return cls(logs.first_origin, logs.are_lost, logs.branch_tips(), logs.made_in_the_sandbox(), logs.resets())

    def branch_tips(self) -> set[str]:
        return self.tips

    def made_in_the_sandbox(self) -> set[str]:
        return self.made

    def resets(self) -> list[Move] | None:
        return self.moves_without_files


@dataclass(frozen=True)
class Lineage:
    """An account of the commits that a sandbox's HEAD is made of."""

    # The base of the plan's merge with the branch: the newest of the branch's commits that the agent has taken in.
    base: str
    # Whether the tip descends from the base.
    base_is_on_branch: bool
    # The plan's own commits, oldest first.
    own: list[str] = field(default_factory=list)
    # Whether the plan's commits can join the branch as they are, and bring nothing else with them.
    can_land: bool = True
    # The commits in HEAD's history that the branch once had and has dropped, oldest first.
    dropped: list[str] = field(default_factory=list)
    # The newest of all the commits that the branch has dropped, in HEAD's history or not.
    dropped_tips: list[str] = field(default_factory=list)
    # The commits in `own` that may be the branch's, as the reflogs that would tell are lost.
    unsure: list[str] = field(default_factory=list)
    # Some commits that the tip was found to descend from.
    on_branch: frozenset[str] = frozenset()
    # For a child whose origin the branch lacks: the HEAD that its parent had, and that origin.
    inherited: tuple[str, str] | None = None
    # The paths at which refreshes have brought such a child newer work of its parent's.
    refreshed: frozenset[bytes] = frozenset()


@dataclass(frozen=True)
class Tracer:
    """A tracer finds one plan's lineage. `origin` is the commit of the plan's last refresh, or else of its open."""

    plan: str
    origin: str
    reflogs: Reflogs | ReadReflogs
    records: Path

    def trace(self, git: Git, head: str | None, tip: str, on_branch: frozenset[str]) -> Lineage:
        """Return the lineage of the sandbox's `head`, given that the branch is at `tip` and has `on_branch`."""
        head = head or self.origin
        seen = frozenset({self.origin, self.reflogs.first_origin, *self.reflogs.branch_tips()})
        gone = history.graph(git, *seen - on_branch - {tip}, but=tip)
        if head == self.origin and not gone:
            return Lineage(self.origin, base_is_on_branch=True, on_branch=seen)
        off_the_branch = history.graph(git, head, but=tip)
        # After an undo by a new commit, the branch has the plan's commits but not their changes.
        commits = history.graph(git, head, but=self.origin) if self._was_undone(git, head, tip) else off_the_branch
        of_the_branch = gone.keys() | (commits.keys() - off_the_branch.keys())
        made = self.offered() | self.reflogs.made_in_the_sandbox() if of_the_branch else set()
        own: dict[str, list[str]] = {}
        for commit, parents in commits.items():
            if commit not in of_the_branch or commit in made or own.keys() & parents:
                own[commit] = parents
        dropped = [commit for commit in commits if commit in gone and commit not in own]
        dropped_tips = _newest_of_others(gone, made)

        below = {parent for parents in own.values() for parent in parents if parent not in own} if own else {head}
        if below != {self.origin} and not (below and self._has_what_it_began_with(git, head, tip)):
            # The agent has rewritten the branch's own history, so only its files count.
            return Lineage(self.origin, self.origin not in gone, can_land=False, dropped_tips=dropped_tips)
        base = _joined(git, sorted(below))
        can_land = not dropped and own.keys() <= off_the_branch.keys()
        is_sure = dropped or not self.reflogs.are_lost
        unsure = [] if is_sure else sorted(own.keys() - self.reflogs.made_in_the_sandbox())
        return Lineage(base, base in below and base not in gone, list(own), can_land, dropped, dropped_tips, unsure)

    def note_offered(self, commits: list[str]) -> None:
        """Record the commits that an apply is about to put on the branch, which stay the plan's if it is undone."""
        if commits and not (earlier := self.offered()).issuperset(commits):
            disk.save(self._offered_file, earlier.union(commits))

    def offered(self) -> set[str]:
        return disk.load(self._offered_file, set[str]) if self._offered_file.exists() else set()

    @property
    def _offered_file(self) -> Path:
        return self.records / OFFERED

    def _was_undone(self, git: Git, head: str, tip: str) -> bool:
        return head != self.origin and history.has_trailer(git, f"Planyard-Undo: {self.plan}", tip, but=head)

    def _has_what_it_began_with(self, git: Git, head: str, tip: str) -> bool:
        """Return whether HEAD descends from as much of the plan's first origin as the branch still has."""
        shared = history.merge_base(git, self.reflogs.first_origin, tip)
        return not shared or is_ancestor(git, shared, head)


def _newest_of_others(graph: dict[str, list[str]], made: set[str]) -> list[str]:
    """Return the newest commits of the graph that hold none of the plan's own."""
    others: dict[str, list[str]] = {}
    for commit, parents in graph.items():
        if commit not in made and all(parent in others or parent not in graph for parent in parents):
            others[commit] = parents
    older = {parent for parents in others.values() for parent in parents}
    return [commit for commit in others if commit not in older]


def _joined(git: Git, commits: list[str]) -> str:
    """Return one commit with the changes of all. Where they conflict it has markers, as git's own merge base would."""
    first, *others = history.independent(git, commits)
    for other in others:
        first = merges.commit(git, merges.tree_with_markers(git, first, other), first, other)
    return first
