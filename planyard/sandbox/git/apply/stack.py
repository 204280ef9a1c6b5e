"""Builds plans' commits one on another, on the tip of their branch. They stay in quarantine until they land."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

from planyard.events.values import Applied, LeftOut, SandboxRef
from planyard.sandbox.files.tree import kind_of_change
from planyard.sandbox.git.apply import dirty_checkouts, gate_checkout
from planyard.sandbox.git.apply.branch_move import BranchMove, Target
from planyard.sandbox.git.capture import merged_pushes
from planyard.sandbox.git.capture.change import Ahead, PlanChange, warnings_of
from planyard.sandbox.git.capture.proposal import propose, refuse_stranded_commits, with_trailer
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.dirty import arrivals
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.plumbing import history, trees
from planyard.sandbox.git.plumbing.committer import Committer
from planyard.sandbox.git.plumbing.differences import changes_along, tree_changes
from planyard.sandbox.git.plumbing.memory import Memory
from planyard.sandbox.git.plumbing.objects import quarantine
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.review import diffs
from planyard.sandbox.git.worktree.shared_directory import SharedState
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.parallel import both


class GitStack:
    """A `Stack` of commits on the target branch, whose `source_version` is that branch's tip."""

    def __init__(self, first: CapturingSandbox, target: Target) -> None:
        self._first, self._target = first, target
        self.source_version = tip = first.tip()
        self._objects = first.records / "stack"
        disk.remove(self._objects)
        self._stores = [self._target.repository.objects]
        self._objects.mkdir()
        self._committer = Committer(first.source)
        self._plans: list[CapturingSandbox] = []
        self._warnings: list[list[str]] = []
        # The uncommitted work that each plan takes over from a checkout.
        self._dirty: list[DirtyWork | None] = []
        # The tip, and then what it becomes with each plan.
        self._commits = [tip]
        self._memory = Memory()
        self._ahead = Ahead(tip, on_branch=frozenset([tip]), touched=frozenset())
        # The last plan's change and commit. They are added to `_ahead` only if another plan follows.
        self._unnoted: tuple[PlanChange, str] | None = None

    def add(self, count: int, sandbox: Sandbox, message: str) -> None:
        plan = cast("CapturingSandbox", sandbox)
        frozen, below = plan.frozen, self._commits[count]
        self._stores += [frozen.objects, *filter(Path.exists, [Pushes(plan.records).objects])]
        self._memory.learn(frozen.git.memory)
        git = replace(quarantine(frozen.git, self._objects, *self._stores), memory=self._memory)
        if self._unnoted:
            self._note(git, *self._unnoted)
        assessor = replace(plan.assessor, ahead=self._ahead)
        if finder := assessor.arrivals:
            assessor = replace(assessor, arrivals=replace(finder, landings={**finder.landings, **self._taken(count)}))
        refuse_stranded_commits(git, frozen.state, plan.own_ref, plan.baseline.origin, self.source_version)
        change = assessor.assess(git, frozen.state.head, frozen.tree, below)
        merged_pushes.refuse_if_behind(git, plan, frozen, assessor.pushes, self.source_version, change.merged)
        tree = assessor.merge(git, change)
        commit = propose(git, self._committer, change, tree, with_trailer(message, plan.site.plan))
        assessor.tracer.note_offered(change.lineage.own if change.keeps_commits else [])
        unsigned = self._committer.warnings if commit not in {below, change.head} else []
        self._commits[count + 1 :] = [commit]
        self._plans[count:] = [plan]
        # A plan that lands nothing takes nothing. Nor does it take a file that it keeps out of git.
        self._dirty[count:] = [finder.work.without(frozen.left_out) if finder and commit != below else None]
        self._warnings[count:] = [warnings_of(git, change, plan.link.branch) + unsigned]
        self._unnoted = change, commit

    def _note(self, git: Git, change: PlanChange, commit: str) -> None:
        """Add what a stacked plan has shown to what is known of the tip."""
        ahead, touched = self._ahead, trees.differing(git, change.tip, commit)
        if change.keeps_commits or change.copies_commits:
            touched |= history.paths_touched(git, commit, but=[change.tip])
        on_branch = change.lineage.on_branch if change.tip == ahead.tip else frozenset()
        self._ahead, self._unnoted = Ahead(ahead.tip, ahead.on_branch | on_branch, ahead.touched | touched), None

    def has_moved(self) -> bool:
        return self._target.repository.tip(self._target.ref) != self.source_version

    def changes_anything(self, count: int) -> bool:
        return self._commits[count] != self.source_version

    def changed_paths(self, count: int) -> list[bytes]:
        git = self._first.frozen.git.using(GIT_OBJECT_DIRECTORY=self._objects)
        return list(tree_changes(git, self.source_version, self._commits[count]))

    def lay_out(self, count: int, gate_sandbox: Sandbox, /) -> SandboxRef:
        for_gate, link = cast("CapturingSandbox", gate_sandbox), self._first.link
        git = gate_checkout.check_out(
            link, for_gate.source, for_gate.path, self._commits[count], [self._objects, *self._stores]
        )
        for_gate.furnish(git)
        return SandboxRef(strategy=for_gate.resource.strategy, source=for_gate.resource.source, path=str(for_gate.path))

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        git, plans = self._first.frozen.git.using(GIT_OBJECT_DIRECTORY=self._objects), self._plans[:count]
        steps = list(zip(plans, self._commits, self._commits[1:], strict=False))
        committing = [plan.site.plan for plan, before, after in steps if before != after]
        read = cache(SharedState.read)
        move, taken = BranchMove(self._target, attempt), self._taken(count)
        whole, of_the_repository = both(
            lambda: move.prepare(git, self.source_version, self._commits[count], committing, dirty=[*taken.values()]),
            lambda: {plan.site.plan: plan.shared_warnings(read) for plan in plans},
        )
        arrivals.announce(self._first.site, [plan.site.plan for plan in plans], taken)
        applied = []
        of_each = [whole] if count == 1 else changes_along(git, self._commits[: count + 1])
        for (plan, before, after), changed, warnings in zip(steps, of_each, self._warnings, strict=False):
            counts = Counter(kind_of_change(*sides) for sides in changed.values())
            moved = {"branch": plan.link.branch, "before": before, "after": after}
            beside = diffs.links_out(git, changed, plan.path) + of_the_repository[plan.site.plan]
            beside += dirty_checkouts.warnings(taken[after], whole, move.takeovers) if before != after in taken else []
            said = {"warnings": warnings + beside}
            applied.append(Applied.model_validate({**counts, **moved, **said, **LeftOut.listing(plan.frozen.left_out)}))
        return applied

    def _taken(self, count: int) -> arrivals.Landings:
        """Return the uncommitted work that the first `count` plans take over, by the commit of each."""
        return {commit: work for commit, work in zip(self._commits[1:], self._dirty[:count], strict=False) if work}
