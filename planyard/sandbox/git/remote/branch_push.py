"""Moves a remote's branch by one push that names its old value, and takes that back with a new commit.

A push that has had no answer cannot be stopped, but it lands only while the branch is at that old value. So an undo
never ends with the branch still there.
"""

from planyard.errors import SourceMoved
from planyard.sandbox import fence
from planyard.sandbox.git.plumbing.committer import Committer
from planyard.sandbox.git.plumbing.history import has_trailer
from planyard.sandbox.git.plumbing.network import RemoteFailed
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.remote.repeated_push import RepeatedPush
from planyard.sandbox.git.remote.unanswered_pushes import UnansweredPushes

# How many times an undo is tried on a branch that keeps moving.
_REVERSALS = 6


class BranchPush(RepeatedPush):
    """A `Change` that moves a remote's branch. Any host can commit or undo it."""

    def commit(self) -> None:
        if self._intent.before == self._intent.after or self._landed.exists():
            return
        try:
            with self._mirror.using():
                self.push()
        except (RemoteFailed, SourceMoved):
            if not self._pushes.may_have_arrived():
                fence.note_sent(self._target.resource, is_sent=False)
            raise

    def undo(self) -> None:
        """See to it that no push can still land. If the commit has landed, push another that reverts it."""
        self._pushes.call_off()
        if not (self._landed.exists() or self._pushes.may_have_arrived()):
            return
        with self._mirror.using():
            for _ in range(_REVERSALS):
                try:
                    self._take_back(self._mirror.fetch(self._branch))
                except SourceMoved:
                    continue
                except RemoteFailed as error:
                    error.hint = f"make {self._mirror.url} take a push to {self._branch}"
                    raise
                return
        raise self._moved()

    def abandon(self) -> None:
        for folder in (self._folder, self._folder / "undo"):
            UnansweredPushes(self._mirror, folder).call_off()

    def _take_back(self, tip: str | None) -> None:
        """Undo the push on a branch that is at `tip`. Raises SourceMoved if it moves meanwhile."""
        intent = self._intent
        if tip == intent.before:
            if self._pushes.may_yet_arrive() and not self._landed.exists():
                self._forestall()
        elif tip and (self._landed.exists() or self._is_below(tip)):
            # An earlier worker's undo may be there already, and others may have built on that.
            trailer = f"Planyard-Undo: {intent.plans[0]}"
            if not has_trailer(self._mirror.git, trailer, tip, but=intent.after):
                self._push_reversal(tip, of=tip)

    def _forestall(self) -> None:
        """Move the branch but change no file, so that a push which arrives late finds it moved."""
        intent = self._intent
        self._import_objects()
        try:
            self._push_reversal(intent.before, of=intent.after)
        except RemoteFailed:
            # It may be that commit which the remote will not have.
            git = self._quarantine(self._folder / "undo")
            message = f"Call off plan {self._target.plan}\n\nIts push had no answer, and must not land later.\n"
            empty = Committer(self._target.source).commit(
                git, f"{intent.before}^{{tree}}", intent.before, message=message
            )
            try:
                self._push_undo(git, intent.before, empty)
            except RemoteFailed as error:
                raise RemoteFailed(
                    f"a push to {self._mirror.url} has had no answer, and may yet arrive until {self._branch} moves"
                    f" ({error.message})"
                ) from error

    def _push_reversal(self, tip: str, *, of: str) -> None:
        """Move the branch from `tip` to a commit on top of `of` that lacks the plan's changes."""
        git = self._quarantine(self._folder / "undo")
        tree, message = self._reverted(git, of)
        self._push_undo(git, tip, Committer(self._target.source).on_top(git, tree, of, message))

    def _push_undo(self, git: Git, tip: str, goal: str) -> None:
        if goal != tip:
            reversal = RepeatedPush(self._remote, self._folder / "undo")
            reversal.prepare(git, tip, goal, self._intent.plans)
            reversal.skip_large_files()  # it brings back only files that the remote has had
            reversal.push()
