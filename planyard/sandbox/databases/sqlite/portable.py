"""Lets another host make a SQLite sandbox again, or land its frozen work.

No other host finishes an apply to SQLite, since only the host that holds the file's lock can free it.
"""

import sqlite3
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import msgspec

from planyard.drivers.sqlite import PREFIX
from planyard.events.values import SandboxRef
from planyard.sandbox.databases import tokens
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.packing import Packing
from planyard.sandbox.databases.portable import PortableDatabase
from planyard.sandbox.databases.sandbox import MARKER
from planyard.sandbox.databases.sqlite import watchdog
from planyard.sandbox.databases.sqlite.connections import connect
from planyard.sandbox.databases.sqlite.id_ranges import IdRanges, Starts
from planyard.sandbox.databases.sqlite.snapshots import Snapshots
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN

_RANGES = "packed-ranges"


class PortableSqlite(PortableDatabase[sqlite3.Connection]):
    """The part of a SQLite sandbox that a fleet with a store uses."""

    def drop_all_markers(self, ref: SandboxRef | None) -> None:  # noqa: ARG002
        source = Path(self.resource.source.removeprefix(PREFIX))
        if (self.resource.apply or self.resource.migrates) and source.exists():
            pattern = f"{MARKER}{tokens.stem(self.site, self.name)[: tokens.OF_PLAN]}*"
            with watchdog.watching(), connect(source) as connection:
                for (view,) in connection.execute(
                    "SELECT name FROM sqlite_master WHERE name GLOB ?", [pattern]
                ).fetchall():
                    connection.execute(f"DROP VIEW IF EXISTS {quoted(view)}")

    def _packing(self) -> Packing:
        packed = super()._packing()
        packed.add(_RANGES, msgspec.msgpack.encode(IdRanges(self).starts))
        return packed

    def _unpack(self, parcel: Path, *, is_open: bool) -> None:
        super()._unpack(parcel, is_open=is_open)
        IdRanges(self).restore(disk.load(self.records / _RANGES, Starts), is_open=is_open)
        self._snapshots.forget_stamps(FROZEN)

    def _pack_snapshots(self, packed: Packing, names: Sequence[str]) -> None:  # noqa: ARG002
        packed.add_matching(self.records, self._snapshots.reverted_columns.name)

    def _pack_changes(self, packed: Packing) -> None:
        if self.has_frozen_changes:
            files = [*map(self._snapshots.saved, (self.current_start, FROZEN)), self._snapshots.reverted_columns]
            packed.add_matching(self.records, f"{self._frozen_changes.name}/*", *(file.name for file in files))

    def _make_again(self, snapshot: str) -> None:
        self.load(snapshot, lambda: None)

    @property
    @abstractmethod
    def _snapshots(self) -> Snapshots: ...
