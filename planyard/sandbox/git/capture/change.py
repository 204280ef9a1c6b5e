"""Computes a plan's change. The diff, a dry run, the gate, a refresh, a push and the apply all begin here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from planyard.errors import readable
from planyard.sandbox import conflicts
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.git.capture import inheritance, reversals, undone
from planyard.sandbox.git.capture.lineage import Lineage, Tracer
from planyard.sandbox.git.capture.merged_pushes import Merged, last_merged, with_merged
from planyard.sandbox.git.capture.push_record import Push
from planyard.sandbox.git.capture.reversals import Reversal
from planyard.sandbox.git.dirty.arrivals import Finder
from planyard.sandbox.git.plumbing import history, merges, trees
from planyard.sandbox.git.plumbing.differences import changes_in, tree_changes
from planyard.sandbox.git.plumbing.history import is_ancestor
from planyard.sandbox.git.plumbing.objects import tree_of
from planyard.sandbox.git.plumbing.runner import Git

_COMMITS_NAMED = 5


@dataclass(frozen=True)
class PlanChange:
    """The change that a plan would make to its branch at `tip`: the difference from the tree `since` to `tree`."""

    tip: str
    since: str
    tree: str
    lineage: Lineage
    # The commit that the uncommitted work goes on: the sandbox's HEAD, if its history may be published.
    head: str
    # The last of the plan's pushes that the branch has merged.
    merged: Merged | None
    # Where the plan lacks changes that its own history says it has, as after `git reset --soft main`.
    taken_back: dict[bytes, Reversal]
    # The conflicts of the last refresh in which the plan's commits have given way to the source's side.
    given_up: list[bytes]
    # Whether the agent's commits land as copies, as a child's do where the branch lacks the commits below them.
    copies_commits: bool = False

    @property
    def keeps_commits(self) -> bool:
        """Whether the agent's commits land as they are. If not, and they are not copied, the work is one commit."""
        return self.head != self.lineage.base and self.since == self.lineage.base


@dataclass(frozen=True)
class Ahead:
    """What a batch knows of the tip that it has stacked so far, which saves asking git again for each plan."""

    # The branch's real tip, and some commits that it descends from.
    tip: str
    on_branch: frozenset[str]
    # Every path that any of the commits on top of the real tip changes.
    touched: frozenset[bytes]


@dataclass(frozen=True)
class Assessor:
    """An assessor works out one plan's change, and its merge with the branch."""

    resource: str
    tracer: Tracer
    patterns: Patterns
    pushes: list[Push]
    # The dropped commits that a refresh has already dealt with.
    dealt_with: Collection[str]
    # Says whether a file holds settings for this sandbox alone, such as the address of its database.
    is_private: Callable[[bytes], bool]
    # The paths at which the last refresh left a conflict.
    conflicted: set[bytes]
    # For a plan that was opened dirty, this finds what the branch has of the same uncommitted work.
    arrivals: Finder | None = None
    ahead: Ahead | None = None

    def assess(self, git: Git, head: str | None, tree: str, tip: str) -> PlanChange:
        """Return the change of the plan whose sandbox has this `head` and whose work is `tree`.

        `git` must have a quarantine, and see the objects of the work and of the pushes.
        """
        lineage = self.tracer.trace(git, head, tip, self.ahead.on_branch if self.ahead else frozenset())
        base, origin = lineage.base, self.tracer.origin
        tree = self._without_withheld_files(git, tree, base)
        can_land = lineage.can_land or lineage.inherited
        may_publish = bool(lineage.own and can_land and not self._hold_withheld_files(git, lineage.own))

        merged = last_merged(git, self.pushes, tip, self.resource)
        # After a true merge of what the agent committed, the history says it all.
        is_in_history = merged and merged.into == merged.push.commit and is_ancestor(git, merged.into, head or origin)
        since = with_merged(git, merged, base, self.resource) if merged and not is_in_history else base
        if self.arrivals and not merged and (shared := self.arrivals.shared(git, base, tip, tree)):
            since = trees.edited(git, base, shared)

        has_origin = lineage.inherited or is_ancestor(git, origin, head or origin)
        known = origin if has_origin else self.tracer.reflogs.first_origin
        taken_back = self._taken_back(git, known, base, tree, merged) if known != base else {}
        given_up = sorted(self.conflicted - tree_changes(git, origin, tree).keys()) if self.conflicted else []
        onto = head if head and may_publish and lineage.can_land else base
        copies = may_publish and not lineage.can_land
        return PlanChange(tip, since, tree, lineage, onto, merged, taken_back, given_up if lineage.own else [], copies)

    def merge(self, git: Git, change: PlanChange) -> str:
        """Return the branch's tree with the change in it. Raises Conflict."""
        conflicts.refuse(self.resource, dict.fromkeys(change.taken_back, conflicts.TAKEN_BACK))
        tree = self.merge_regardless(git, change)
        conflicts.refuse(self.resource, dict.fromkeys(self.brought_back(git, change, tree), conflicts.DROPPED))
        return tree

    def merge_regardless(self, git: Git, change: PlanChange) -> str:
        """Return the branch's tree with the change in it, even if that reverses others' work. Raises Conflict."""
        if change.since == change.tip:
            return change.tree
        if tree := trees.merged_if_apart(git, change.since, change.tip, change.tree):
            return tree
        if change.since == change.lineage.base and change.lineage.base_is_on_branch:
            return merges.merge(git, change.tip, merges.commit(git, change.tree, change.since), self.resource)
        sides = (f"{change.tip}^{{tree}}", change.tree)
        return merges.merge_trees(git, tree_of(git, change.since), sides, self.resource)

    def brought_back(self, git: Git, change: PlanChange, merged: str) -> dict[bytes, Reversal]:
        """Return where the merged tree has what the branch dropped or undid, as when the agent had copied its files."""
        return self._undone(git, change, merged) | {
            path: reversal
            for dropped in change.lineage.dropped_tips
            if dropped not in self.dealt_with
            for path, reversal in reversals.find(git, dropped, change.tip, merged, _scratch(git)).items()
            if reversal.is_plain
        }

    def _undone(self, git: Git, change: PlanChange, merged: str) -> dict[bytes, Reversal]:
        """Return what the branch has undone, unless that was this plan's own push or apply, which may land again."""
        base, tip = change.lineage.base, change.tip
        if base == tip or self.pushes:
            return {}
        paths = trees.differing(git, tip, merged)
        newest = self.ahead.tip if self.ahead and self.ahead.touched.isdisjoint(paths) else tip
        commits = history.touching(git, paths, newest, but=[base]) if paths and newest != base else []
        if not (found := undone.find(git, commits, tip, merged, _scratch(git))):
            return {}
        return {} if history.has_trailer(git, f"Planyard-Undo: {self.tracer.plan}", tip, but=base) else found

    def _taken_back(self, git: Git, known: str, base: str, tree: str, merged: Merged | None) -> dict[bytes, Reversal]:
        """Return where `tree` lacks what came to the branch between `known` and `base`, but for the plan's own push."""
        before, after = (with_merged(git, merged, each, self.resource) if merged else each for each in (known, base))
        found = reversals.find(git, before, after, tree, _scratch(git))
        if all(reversal.is_plain for reversal in found.values()):
            return found
        # A merge or a rebase has shown the agent the other side's lines. A reset may have passed them by.
        if (resets := self.tracer.reflogs.resets()) is None:
            return found
        passed_by: set[bytes] = set()
        for reset in resets:
            if reached := history.merge_base(git, reset.new, base, missing_ok=True):
                passed_by |= history.paths_touched(git, reached, but=(reset.old, known))
                # A merge that takes one side's version of a file lists no change there.
                if seen := history.merge_base(git, reset.old, reached, missing_ok=True):
                    passed_by |= tree_changes(git, seen, reached).keys()
        return {path: reversal for path, reversal in found.items() if reversal.is_plain or path in passed_by}

    def _without_withheld_files(self, git: Git, tree: str, base: str) -> str:
        """Return `tree` with the base's version of each file that is never applied, in place of the origin's."""
        if base == self.tracer.origin or not self._withholds_anything:
            return tree
        differing = tree_changes(git, self.tracer.origin, base)
        withheld = {path: new for path, (old, new) in differing.items() if self._is_withheld(path, is_new=old is None)}
        return trees.edited(git, tree, withheld)

    def hold_included_files(self, git: Git, commits: list[str]) -> bool:
        """Say whether these commits add a file that `include` or `install` made, or change one that is private."""
        changed = changes_in(git, commits) if commits and self.patterns.includes_anything else ()
        return any((old is None and self.patterns.included(path)) or self.is_private(path) for path, old, _ in changed)

    def _hold_withheld_files(self, git: Git, commits: list[str]) -> bool:
        if not self._withholds_anything:
            return False
        changed = changes_in(git, commits)
        return any(self._is_withheld(path, is_new=old is None) or self.is_private(path) for path, old, _ in changed)

    @property
    def _withholds_anything(self) -> bool:
        return bool(self.patterns.includes_anything or self.patterns.skip)

    def _is_withheld(self, path: bytes, *, is_new: bool) -> bool:
        return self.patterns.withholds(path) or (is_new and self.patterns.included(path))


def mended(git: Git, change: PlanChange) -> PlanChange:
    """Return the change that leaves others' work in place, by measuring it from what the plan's files really had."""
    if not change.taken_back:
        return change
    earlier = {path: reversal.before for path, reversal in change.taken_back.items()}
    return replace(change, since=trees.edited(git, change.since, earlier), taken_back={})


def warnings_of(git: Git, change: PlanChange, branch: str) -> list[str]:
    """Return warnings about what is in the sandbox's history and will not land as it stands there."""
    warnings = _about_dropped_commits(git, change, branch)
    if inherited := change.lineage.inherited:
        warnings += inheritance.of_discarded_work(git, inherited, change.tree)
    if change.given_up:
        warnings.append(
            f"the plan's side of the refresh's conflicts in {', '.join(map(readable, change.given_up))} was discarded,"
            " as `git reset --hard` does; the checkpoint that the refresh took still has it"
        )
    return warnings


def _about_dropped_commits(git: Git, change: PlanChange, branch: str) -> list[str]:
    if dropped := change.lineage.dropped:
        return [f"{branch} has dropped commits that the sandbox stands on ({_named(git, dropped)}); they are left out"]
    if unsure := change.lineage.unsure:
        cause = f"the reflogs were expired, so commits that {branch} may have dropped count as the plan's"
        return [f"{cause} ({_named(git, unsure)}); look through them"]
    return []


def _named(git: Git, commits: list[str]) -> str:
    named = history.short_ids(git, commits[-_COMMITS_NAMED:])
    return ", ".join(named) + (f" and {more} more" if (more := len(commits) - _COMMITS_NAMED) > 0 else "")


def _scratch(git: Git) -> Path:
    return Path(git.variables["GIT_OBJECT_DIRECTORY"])
