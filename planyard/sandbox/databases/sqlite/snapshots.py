"""Takes the snapshots of a SQLite sandbox, each of which is a copy of its file."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from planyard.sandbox.databases.sandbox import ORIGIN, START, DatabaseSandbox
from planyard.sandbox.databases.sqlite import connections, schema
from planyard.sandbox.databases.sqlite.connections import connect
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN

_Stamps = list[tuple[int, int]]
# The record of which snapshot was taken last, and of the stamps that the sandbox had then.
_NEWEST = "newest.stamps"


@dataclass(frozen=True)
class Snapshots:
    """The saved copies of one SQLite sandbox, whose database is `file`."""

    sandbox: DatabaseSandbox[sqlite3.Connection]
    file: Path

    @property
    def excluded(self) -> set[str]:
        """The tables that are left out when snapshots are compared."""
        return {schema.folded(table) for table in self.sandbox.resource.exclude}

    @property
    def reverted_columns(self) -> Path:
        """The file in which a plan that reverts another notes the columns that the other added."""
        return self.sandbox.records / "reverted-columns"

    def saved(self, name: str) -> Path:
        """Return the file of the snapshot with this name."""
        return self.sandbox.records / f"{name}.db"

    def take(self, name: str) -> None:
        """Save the sandbox as it is now under this name."""
        path, records = self.saved(name), self.sandbox.records
        with connect(self.file) as connection:
            # Waits for a transaction that is open, whose work would otherwise be left out in silence.
            connection.execute("BEGIN IMMEDIATE")
            stamps, same = self._stamps(), self._same_as_now(but=name)
            disk.remove(records / _NEWEST)
            if name not in {ORIGIN, START, FROZEN} and not same:
                # Not the file's size, which lacks what is still in the write-ahead log.
                pages, size = (schema.setting(connection, "main", each) for each in ("page_count", "page_size"))
                connections.remove(path)
                self.sandbox.check_room(pages * size)
            if same:
                connections.remove(path)
                os.link(same, path)
                disk.flush([records])
            else:
                connections.copy(self.file, path)
            # Nobody can write before the lock is let go, so the clock need only have moved on by then.
            os.utime(records)
            now = records.stat().st_ctime_ns
        stamps = stamps if all(stamp[1] < now for stamp in stamps) else [(0, 0)]
        if name in {ORIGIN, FROZEN}:
            disk.save(records / f"{name}.stamps", stamps)
        disk.save(records / _NEWEST, (name, stamps))

    def is_untouched_since(self, name: str) -> bool:
        """Say whether sizes and times prove that nothing was written since `ORIGIN` or `FROZEN` was taken."""
        return self._stamps() == disk.load(self.sandbox.records / f"{name}.stamps", _Stamps)

    def forget_stamps(self, name: str) -> None:
        """Note that sizes and times prove nothing about this snapshot, as it was taken on another host."""
        disk.save(self.sandbox.records / f"{name}.stamps", [(0, 0)])

    def is_proven_same(self, name: str) -> bool:
        """Say whether sizes and times prove that the sandbox holds just what this snapshot does."""
        return bool((same := self._same_as_now(but=FROZEN)) and same.samefile(self.saved(name)))

    def _same_as_now(self, but: str) -> Path | None:
        """Return the newest snapshot's file, if sizes and times prove that nothing was written since it was taken."""
        if not (self.sandbox.records / _NEWEST).exists():
            return None
        name, stamps = disk.load(self.sandbox.records / _NEWEST, tuple[str, _Stamps])
        # The origin becomes the start, if setup has left it alone.
        file = self.saved(START if name == ORIGIN and not self.saved(ORIGIN).exists() else name)
        return file if stamps == self._stamps() and file != self.saved(but) and file.exists() else None

    def _stamps(self) -> _Stamps:
        files = [self.file, self.file.with_name(self.file.name + "-wal")]
        return [
            (found.st_size, found.st_ctime_ns) for file in files if file.exists() and (found := file.stat()).st_size
        ]
