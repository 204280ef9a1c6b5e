"""Tracks the pushes of one apply whose outcome is not known.

A push outlives a killed worker, and holds none of its locks. git runs the pre-push hook once it has reached the remote
and before it sends anything. Our hook renames the push's `.permit` file to `.sent`, and stops the push if the permit
has gone. So a push that never connected is told from one whose answer was lost, and one that has yet to send can be
called off.

A push that was sent may arrive at any later time. `.over` marks one that may have arrived but can no longer do so.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import psutil

from planyard.sandbox.fence import SENT_ELSEWHERE
from planyard.sandbox.git.plumbing.network import Refused, RemoteFailed
from planyard.sandbox.git.plumbing.origin import Origin
from planyard.sandbox.git.remote import push_hook
from planyard.sandbox.git.remote.mirrors import Mirror
from planyard.sandbox.host import disk


class UnansweredPushes:
    """The pushes of one branch move, each tracked by marker files in that move's `folder`."""

    def __init__(self, mirror: Mirror, folder: Path) -> None:
        self._mirror, self._folder = mirror, folder

    def push(self, commit: str, branch: str, expected: str) -> None:
        """Push a commit if the branch is at `expected`, and leave markers that tell how far the push came."""
        hook, this = self._mirror.path / push_hook.PATH, self._folder / f"push-{secrets.token_hex(4)}"
        permit, sent = this.with_suffix(".permit"), this.with_suffix(".sent")
        # On a file system that runs no programs, git skips the hook.
        disk.write(permit if os.access(hook, os.X_OK) else sent, b"")
        git = self._mirror.routed_git.using(PLANYARD_PUSH=this)
        try:
            Origin(git, self._mirror.url).push(commit, branch, expected, hooks=hook.parent)
        except RemoteFailed as error:
            permit.unlink(missing_ok=True)
            if isinstance(error, Refused):
                sent.unlink(missing_ok=True)
            elif self._mirror.url.startswith("file:"):  # whose server is git's own child, and has ended with it
                with suppress(FileNotFoundError):
                    sent.rename(this.with_suffix(".over"))
            raise

    def may_have_arrived(self) -> bool:
        """Return whether any push was made that is not known to have failed."""
        return self.may_yet_arrive() or any(path.suffix in {".permit", ".over"} for path in self._folder.iterdir())

    def call_off(self) -> None:
        """Stop the pushes that have not yet begun to send."""
        for permit in self._folder.glob("*.permit"):
            with suppress(FileNotFoundError):
                # A power cut may have taken back the hook's rename.
                may_be_sent = permit.stat().st_mtime < psutil.boot_time()
                permit.rename(permit.with_suffix(".sent" if may_be_sent else ".over"))

    def may_yet_arrive(self) -> bool:
        """Return whether a push has begun to send, from this host or another, and has had no answer."""
        return (self._folder / SENT_ELSEWHERE).exists() or any(self._folder.glob("*.sent"))
