"""Keeps the copies of PostgreSQL sources that scratch copies are cloned from, and removes them.

Each is a database on the source's server that nobody may enter, and a folder on this host with its dump. The folder's
`claim` is written before the database is made and removed after it is dropped. Its `label` is written last and removed
first, and only a copy with a label is used.
"""

import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import msgspec

from planyard import urls
from planyard.errors import PlanyardError
from planyard.home import Home
from planyard.sandbox.databases.postgres.changeset import Snapshot
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.server import Server
from planyard.sandbox.host import disk, locks

MOST = 8
_PREFIX = "planyard_shared_"


class Claim(msgspec.Struct):
    """Where a shared copy's database is, or is being made."""

    source: str
    database: str


class Label(msgspec.Struct):
    """What a finished copy holds. `began` is the time just before the source was read."""

    began: float
    seconds_kept: float
    fingerprint: str
    warnings: list[str]

    def is_younger_than(self, seconds: float) -> bool:
        # A copy from the future was made before the clock was set back, so its age is not known.
        return 0 <= time.time() - self.began < seconds


@dataclass(frozen=True)
class SharedCopy:
    """The place of one shared copy, which may be empty. Hold its lock to use it, and exclusively to change it."""

    home: Home
    folder: Path

    @property
    def dump(self) -> Snapshot:
        return Snapshot(self.folder / "dump")

    def locked(self, *, shared: bool = False, patience: float = 0) -> AbstractContextManager[None]:
        lock = locks.named(self.home.locks, f"shared copy {self.folder.name}")
        return locks.hold(lock, shared=shared, patience=patience)

    def claim(self) -> Claim | None:
        return disk.load(self.folder / "claim", Claim) if (self.folder / "claim").exists() else None

    def label(self) -> Label | None:
        return disk.load(self.folder / "label", Label) if (self.folder / "label").exists() else None

    def begin(self, claim: Claim) -> None:
        """Remove what is here, and note the database that is about to be made."""
        self.remove()
        disk.make_folder(self.folder)
        disk.save(self.folder / "claim", claim)

    def finish(self, label: Label) -> None:
        disk.save(self.folder / "label", label)

    def remove(self) -> None:
        if claim := self.claim():
            disk.remove(self.folder / "label")
            disk.flush([self.folder])
            for dump in self.folder.glob("*dump"):
                disk.remove(dump)
            Copies(Server(claim.source), claim.database).drop(claim.database)
        disk.remove(self.folder)


def new_name(host: str) -> str:
    """Name a new copy's database. It begins with the host's mark, if it has one, so that other hosts can find it."""
    return _PREFIX + host + secrets.token_hex(8)


def drop_of_hosts(source: str, fleet: str, spared: Collection[str], *, dry_run: bool) -> list[str]:
    """Drop the shared copies of a fleet's hosts, but for those with these marks. A host that returns makes more."""
    assert fleet  # noqa: S101 - or every yard's would go
    copies = Copies(Server(source), _PREFIX + fleet)
    return copies.drop(copies.name, but=[_PREFIX + mark for mark in spared], dry_run=dry_run)


def make_room(home: Home, new: SharedCopy) -> None:
    """Remove the oldest copies that nobody is using, until the host has room for a new one."""
    others = [SharedCopy(home, folder) for folder in _oldest_first(home) if folder != new.folder]
    excess = len(others) + 1 - MOST
    for other in others:
        # Another server's trouble must not fail this open. The copy stays claimed, and `gc` reports the error.
        with suppress(locks.Busy, PlanyardError):
            if excess > 0:
                with other.locked():
                    other.remove()
                excess -= 1


def collect(home: Home, age: timedelta, *, dry_run: bool) -> Iterator[str]:
    """Remove the copies that are half made, or too old to use or keep. Yields their sources, then raises any error."""
    errors = []
    for shared in (SharedCopy(home, folder) for folder in _oldest_first(home)):
        with suppress(locks.Busy), shared.locked():
            claim, label = shared.claim(), shared.label()
            if label and label.is_younger_than(min(label.seconds_kept, age.total_seconds())):
                continue
            try:
                if not dry_run:
                    shared.remove()
            except PlanyardError as error:
                error.message = f"the shared copy {claim and claim.database} was not dropped: {error.message}"
                error.hint = f"{error.hint}; if that server is gone for good, remove {shared.folder}"
                errors.append(error)
            else:
                yield from [urls.hide_password(claim.source)] if claim else []
    if errors:
        raise errors[0]


def _oldest_first(home: Home) -> list[Path]:
    times = {}
    for folder in home.copies.glob("*"):
        with suppress(FileNotFoundError):  # another worker has just removed it
            times[folder] = folder.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__)
