"""What database sandboxes have in common: going back to a snapshot, and knowing whether a merge has committed."""

import secrets
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from planyard.errors import Conflict, SourceMoved
from planyard.events.values import Applied, Side
from planyard.sandbox import disk
from planyard.sandbox.strategy import FROZEN, Change, Landed, Sandbox

# How long to wait for a lock or a server.
DEADLINE_SECONDS = 10
# Made inside the merge's transaction, so that it exists exactly if that committed.
MARKER = "planyard_marker_"
START = "start"


class Outdated(Conflict):
    """The source is not what a merge expects, as opposed to a constraint that the merge would break."""


class DatabaseSandbox(Sandbox):
    """A sandbox with a URL."""

    rank = 1

    @property
    def token(self) -> str:
        """Makes the plan's names on the server unique. Saved before any is used, so that clean-up finds them."""
        # Never cached: an open that starts over removes the file, and its new copies must be found too.
        if not (self.records / "token").exists():
            disk.write(self.records / "token", secrets.token_hex(8).encode())
        return (self.records / "token").read_text()

    @property
    def marker(self) -> str:
        return MARKER + self.token

    @property
    def committing(self) -> Path:
        """Written before a merge commits. Without it the source has no marker, and need not be asked."""
        return self.records / "committing"

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        self.snapshot(present)
        disk.save(attempt / "snapshots", (present, target or START))

    def prepared_restore(self, attempt: Path) -> Change:
        return _Restoration(self.load, attempt, *disk.load(attempt / "snapshots", tuple[str, str]))

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        raise NotImplementedError

    def landed(self, folder: Path, applied: Applied) -> Landed:
        raise NotImplementedError

    def freeze(self) -> bool:
        self.snapshot(FROZEN)
        return True

    def froze_as(self, name: str) -> bool:
        raise NotImplementedError

    def prepared_apply(self, attempt: Path) -> Change:
        return _Merge(self, attempt)

    def settle(self) -> None:
        if self.committing.exists():
            self.drop_marker()
            self.committing.unlink()

    @abstractmethod
    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        """Make the sandbox a snapshot. Until the callback is called, nothing has changed."""

    @abstractmethod
    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        """Commit the prepared changes with the marker, unless it is there. Calls back just before COMMIT."""

    @abstractmethod
    def unmerge(self, attempt: Path) -> None:
        """If the marker is there, commit the reverse changes and drop it. Waits out a transaction that is ending."""

    @abstractmethod
    def drop_marker(self) -> None: ...


@dataclass(frozen=True)
class _Merge:
    sandbox: DatabaseSandbox
    attempt: Path

    def commit(self) -> None:
        if (self.attempt / "nothing").exists():
            return
        try:
            self.sandbox.merge(self.attempt, lambda: disk.write(self.sandbox.committing, b""))
        except Outdated as error:
            raise SourceMoved("its rows keep changing", hint="apply again when the database is quieter") from error

    def undo(self) -> None:
        if self.sandbox.committing.exists():
            self.sandbox.unmerge(self.attempt)
            self.sandbox.committing.unlink()

    def abandon(self) -> None:
        self.sandbox.settle()


@dataclass(frozen=True)
class _Restoration:
    load: Callable[[str, Callable[[], None]], None]
    attempt: Path
    present: str
    target: str

    def commit(self) -> None:
        self.load(self.target, lambda: disk.write(self.attempt / "restoring", b""))

    def undo(self) -> None:
        if (self.attempt / "restoring").exists():
            self.load(self.present, lambda: None)
            (self.attempt / "restoring").unlink()

    def abandon(self) -> None:
        """It holds no lock and no temporary name."""
