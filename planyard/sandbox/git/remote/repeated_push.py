"""Pushes one prepared commit to a remote's branch, again and again until its fate is known or patience ends.

Each push names the branch's old value and has the very same commit, so at most one lands, whichever host makes it.
"""

import time
from dataclasses import dataclass
from pathlib import Path

from planyard.errors import SourceMoved
from planyard.sandbox import fence
from planyard.sandbox.git.apply.branch_move import BranchMove, Target
from planyard.sandbox.git.apply.owner_checkouts import Checkout
from planyard.sandbox.git.plumbing.history import is_ancestor
from planyard.sandbox.git.plumbing.network import Refused, RemoteFailed
from planyard.sandbox.git.remote.mirrors import Mirror
from planyard.sandbox.git.remote.unanswered_pushes import UnansweredPushes
from planyard.sandbox.host import disk
from planyard.sandbox.portable import Parcel

# How long to go on trying a remote that does not answer.
PATIENCE_SECONDS = 10.0
# This file is in an attempt that came from the store.
_UNPACKED = "unpacked"


@dataclass(frozen=True)
class RemoteTarget(Target):
    """A branch on a remote that a plan lands on. Its `ref` is the plan's own note of where `branch` was last seen."""

    mirror: Mirror
    branch: str

    def checkouts(self) -> list[Checkout]:
        return []


class RepeatedPush(BranchMove):
    """A move of a remote's branch, which is prepared like a local one and made by `push`."""

    def __init__(self, target: RemoteTarget, folder: Path) -> None:
        super().__init__(target, folder)
        self._remote, self._mirror, self._branch = target, target.mirror, target.branch
        self._pushes = UnansweredPushes(target.mirror, folder)
        self._landed = folder / "landed"
        self._uploaded = folder / "uploaded"

    def pack(self) -> Parcel:
        """Return the files with which another host can make this push. Git LFS files go to the remote instead."""
        if self._intent.before != self._intent.after:
            self._import_objects()
            self._upload_large_files()
        packed = [self._folder / "landing", *self._folder.glob(self._uploaded.name), *self._folder.glob("new-*.pack")]
        return {file.name: file for file in packed} | {_UNPACKED: b""}

    def push(self) -> None:
        """Make the move, unless it is made. Raises SourceMoved or RemoteFailed."""
        self._import_objects()
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.1
        while not self._landed.exists():
            try:
                self._send()
            except RemoteFailed as error:
                # Someone else's push holds the branch's lock for an instant.
                is_final = isinstance(error, Refused) and "cannot lock ref" not in error.message
                if is_final or time.monotonic() >= deadline:
                    error.hint = "your work is still in the plan; remove the cause, and apply again"
                    raise
                time.sleep(pause)
                pause = min(2, pause * 2)
            else:
                disk.write(self._landed, b"")

    def skip_large_files(self) -> None:
        """Note that the remote has all the Git LFS files that the push needs."""
        self._uploaded.touch()

    def _send(self) -> None:
        """Push once, unless an earlier push has arrived. Raises RemoteFailed or SourceMoved if it did not land."""
        intent = self._intent
        # Another host's mirror may lack the commit that this one builds on, which the look fetches.
        if (self._pushes.may_have_arrived() or (self._folder / _UNPACKED).exists()) and self._has_arrived():
            return
        self._upload_large_files()
        fence.note_sent(self._target.resource)
        try:
            self._pushes.push(intent.after, self._branch, intent.before)
        except RemoteFailed as error:
            try:
                if self._has_arrived():
                    return
            except RemoteFailed:
                if "stale info" in error.message and not self._pushes.may_have_arrived():
                    raise self._moved() from None
            raise
        self._mirror.note(self._branch, intent.after)

    def _upload_large_files(self) -> None:
        if not self._uploaded.exists():
            self._mirror.origin.upload_large_files(self._intent.after)
            self.skip_large_files()

    def _has_arrived(self) -> bool:
        """Return whether the remote's branch has the commit. Raises SourceMoved if it has moved on without it."""
        tip = self._mirror.fetch(self._branch)
        if tip == self._intent.before:
            return False
        if tip and self._is_below(tip):
            return True
        raise self._moved()

    def _is_below(self, tip: str) -> bool:
        """Return whether a tip that has been fetched has the commit in its history."""
        return self._mirror.holds(self._intent.after) and is_ancestor(self._mirror.git, self._intent.after, tip)

    def _moved(self) -> SourceMoved:
        return SourceMoved(f"{self._branch} keeps moving on {self._mirror.url}", hint="apply again when it is quieter")
