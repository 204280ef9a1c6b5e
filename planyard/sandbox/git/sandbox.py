"""Puts together the `git_worktree` strategy from the folders of this package."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from planyard.errors import Conflict
from planyard.events import extent
from planyard.events.values import Applied, Diff, Difference, LeftOut, Pushed, Side
from planyard.parts import Part
from planyard.sandbox import conflicts
from planyard.sandbox.capabilities import (
    Contested,
    Landed,
    Pushable,
    PushCheck,
    Refreshable,
    Revertible,
    Stack,
    Trailing,
)
from planyard.sandbox.git.apply.branch_move import BranchMove, Target
from planyard.sandbox.git.apply.revert import LandedCommits
from planyard.sandbox.git.apply.stack import GitStack
from planyard.sandbox.git.capture.change import PlanChange, warnings_of
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.children import merging
from planyard.sandbox.git.children.handover import Handover
from planyard.sandbox.git.children.landed import LandedInParent
from planyard.sandbox.git.children.parent_work import ParentWork, refuse_unfinished
from planyard.sandbox.git.children.stack import ParentStack
from planyard.sandbox.git.dirty import arrivals
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.moving.sandbox import MovableWorktree
from planyard.sandbox.git.plumbing import history
from planyard.sandbox.git.plumbing.objects import quarantine
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.refresh.from_parent import FromParent
from planyard.sandbox.git.refresh.prepare import Refresh
from planyard.sandbox.git.review import blobs, diffs, push
from planyard.sandbox.git.sending.sandbox import SendingSandbox
from planyard.sandbox.git.worktree.baseline import GitBaseline
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Change


class GitSandbox(SendingSandbox, MovableWorktree, Contested, Refreshable, Revertible, Pushable, Trailing):
    """A sandbox of a local repository, whose work can be shown, refreshed, pushed, applied and reverted.

    It inherits the worktree and its checkpoints from `WorktreeSandbox`, and freezing from `CapturingSandbox`.
    """

    trails_by = "commits"

    @property
    def target(self) -> Target:
        """The branch that the plan lands on, with all that is needed to move it."""
        repository = self.worktree.repository
        return Target(repository, self.target_ref, self.source, self.path, self.store, self.site.plan, self.name)

    def create_from(self, original: Self, snapshot: str) -> None:
        super().create_from(original, snapshot)
        if dirty := DirtyWork.read(original.records):
            dirty.save(self.records)
            arrivals.listen(self.records, dirty)
            self.inherit(original, arrivals.FOLDER)

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        if self.into:
            return merging.diff(self, self.into, attempt, patch=patch)
        git, change, left_out, warnings = self._assessed(attempt)
        diff = diffs.of_change(git, self.assessor, change, patch=patch)
        warnings += warnings_of(git, change, self.link.branch) + diff.warnings
        return diff.model_copy(update={"warnings": warnings, **LeftOut.listing(left_out)})

    def source_side(self, attempt: Path, listed: Sequence[Mapping[str, Any]]) -> list[Difference]:
        with extent.using(replace(extent.current(), only=Part(conflicts.paths_of(listed)))):
            if self.into:
                return merging.parent_side(self, self.into, attempt)
            git, change, _, _ = self._assessed(attempt)
            return blobs.describe(git, change.since, change.tip, patch=True)

    def _assessed(self, attempt: Path) -> tuple[Git, PlanChange, list[bytes], list[str]]:
        """Return a git that can read the present work, its change to the branch, the paths left out, and warnings."""
        head = self.worktree.read({}, self.baseline.origin).head
        git = self.work_reader.git(attempt)
        tree, left_out = self.work_reader.work(git, self.files.present())
        git = quarantine(git, attempt / "merged", attempt / "objects", Pushes(self.records).objects)
        tip, warnings = self.newest_tip()
        return git, self.assessor.assess(git, head, tree, tip), list(left_out), warnings

    def behind(self) -> int:
        """Count the commits of the branch, or of the ancestor's HEAD, that neither the origin nor HEAD has."""
        baseline = self.baseline
        tip = self.into.worktree.read({}, self.into.baseline.origin).head if self.into else self.newest_tip()[0]
        known = filter(None, (baseline.origin, baseline.inherited, self.worktree.read({}, baseline.origin).head))
        return history.count((self.into or self).worktree.git, tip, but=list(known)) if tip else 0

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        if not reset:
            self.work_reader.refuse_unfinished()
        self.save_present(present)
        return Refresh(self, attempt, present, reset=reset, parent=self._from_parent()).prepare(prefer)

    def _from_parent(self) -> FromParent | None:
        if not self.into:
            return None
        refuse_unfinished(self.into)
        work = ParentWork.read(self.into, scratch := self.scratch())
        baseline = self.into.baseline
        of_the_branch = self.into.link.origin if baseline.inherited else baseline.origin
        return FromParent(work.commit(scratch), work.head, work.beyond_files, of_the_branch)

    def refresh_warnings(self, present: str) -> list[str]:
        return disk.load(self.baseline_file(present), GitBaseline).warnings + super().refresh_warnings(present)

    def push(self, remote: str | None, branch: str | None, message: str, check: PushCheck) -> Pushed:
        return push.push(self, remote, branch, message, check)

    def stack(self) -> Stack:
        return ParentStack(self, self.into) if self.into else GitStack(self, self.target)

    def prepared_apply(self, attempt: Path) -> Change:
        if self.into:
            self.into.revive()
            return Handover(self, self.into, attempt)
        return BranchMove(self.target, attempt)

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return LandedCommits(self, folder, applied) if applied.branch else LandedInParent(self, folder)
