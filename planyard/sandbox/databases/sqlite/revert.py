"""Keeps and reverts what an apply changed in SQLite. `old.db` and `new.db` hold only the tables that landed whole."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from planyard.events.values import Difference
from planyard.sandbox.databases.names import listed, quoted
from planyard.sandbox.databases.revert import CHANGESET, LandedChanges
from planyard.sandbox.databases.sandbox import ORIGIN, START
from planyard.sandbox.databases.sqlite import deletions, preferring, schema
from planyard.sandbox.databases.sqlite.changeset import Changeset, comparing
from planyard.sandbox.databases.sqlite.connections import attach, connect, encoding
from planyard.sandbox.databases.sqlite.differing import Merged
from planyard.sandbox.databases.sqlite.id_ranges import IdRanges
from planyard.sandbox.databases.sqlite.merge import Merge, writing
from planyard.sandbox.databases.sqlite.snapshots import Snapshots
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN


@dataclass(frozen=True)
class SqliteLanded(LandedChanges):
    """The kept changes of an apply to SQLite. They are merged into the sandbox of the plan that reverts it."""

    snapshots: Snapshots

    def keep(self) -> None:
        super().keep()
        # A leader gives its ranges up with its marker, but the plans behind it have none.
        IdRanges(self.snapshots.sandbox).release()

    def _fit_as_landed(self, frozen: Path, attempt: Path, left_out: Mapping[str, Sequence[int]]) -> None:
        for name in (CHANGESET, "changes.db"):
            shutil.copyfile(frozen / name, attempt / name)
        deletions.leave_out(disk.load(frozen / CHANGESET, Changeset), attempt / "changes.db", left_out)

    def _keep_changes(self, attempt: Path) -> None:
        for name in (CHANGESET, "changes.db"):
            shutil.copyfile(attempt / name, self.folder / name)
        changeset = disk.load(attempt / CHANGESET, Changeset)
        for side, snapshot in (("old", self.snapshots.sandbox.current_start), ("new", FROZEN)):
            extract_whole_tables(changeset, side, self.snapshots.saved(snapshot), self.folder / f"{side}.db")

    def _differences(self, scratch: Path) -> list[Difference]:
        self._changes_in(scratch)
        with comparing(scratch, self.folder / "old.db", self.folder / "new.db", ()) as comparison:
            return comparison.differences(disk.load(self.folder / CHANGESET, Changeset))

    def _force_rows(self, scratch: Path) -> None:
        landed, origin = disk.load(self.folder / CHANGESET, Changeset), self.snapshots.saved(ORIGIN)
        if landed.merged:
            merged = {table: Merged(each.number, landed.shape(table, "new")) for table, each in landed.merged.items()}
            rows = Changeset(dict.fromkeys(("old", "new"), landed.schemas["new"]), merged)
            with writing(self.snapshots.file, self._changes_in(scratch), old=origin, new=origin) as connection:
                preferring.forget_rows_only_filled(connection, landed)
                preferring.refuse_keys_moved_on(connection, rows, self.sandbox.name)
                preferring.settle(connection, rows, "plan")
                Merge(connection, rows, self.sandbox.name, "old", "new").run()
                connection.commit()
            self.snapshots.take(ORIGIN)

    def _merge_backwards(self, scratch: Path) -> None:
        landed = disk.load(self.folder / CHANGESET, Changeset)
        saved = {"old": self.folder / "old.db", "new": self.folder / "new.db", "start": self.snapshots.saved(START)}
        with writing(self.snapshots.file, self._changes_in(scratch), **saved) as connection:
            Merge(connection, landed, self.sandbox.name, "new", "old", earlier="start").run()
            connection.commit()
        added = {table: list(each.defaults.values) for table, each in landed.altered.items() if each.wide == "new"}
        disk.save(self.snapshots.reverted_columns, added)

    def _changes_in(self, scratch: Path) -> Path:
        return shutil.copyfile(self.folder / "changes.db", scratch / "changes.db")


def extract_whole_tables(changeset: Changeset, side: str, snapshot: Path, target: Path) -> None:
    """Make a database with just the tables that land whole, from the snapshot that is one side of the changeset."""
    tables = schema.tables(changeset.schemas[side])
    with connect(target, "rwc") as connection:
        connection.execute(f"PRAGMA encoding = '{encoding(snapshot)}'")
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = 1")
        connection.executescript("PRAGMA foreign_keys = OFF; PRAGMA ignore_check_constraints = ON")
        attach(connection, saved=snapshot)
        for table in (tables[name] for name in changeset.whole if name in tables):
            shape = schema.shape(connection, table.name, "saved")
            columns = listed([shape.rowid, *shape.columns] if shape.rowid else shape.columns)
            connection.execute(table.sql)
            rows = f"SELECT {columns} FROM {quoted('saved', table.name)}"
            connection.execute(f"INSERT INTO {quoted('main', table.name)} ({columns}) {rows}")
        if connection.execute("SELECT 1 FROM main.sqlite_master WHERE name = 'sqlite_sequence'").fetchone():
            connection.execute("DELETE FROM main.sqlite_sequence")
            connection.execute("INSERT INTO main.sqlite_sequence SELECT * FROM saved.sqlite_sequence")
