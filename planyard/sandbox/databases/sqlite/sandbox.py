"""Gives a plan its own copy of a SQLite file, and merges the changes back."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

from planyard.drivers.sqlite import PREFIX
from planyard.errors import PlanyardError
from planyard.events.values import Applied, Difference, SandboxRef
from planyard.sandbox.capabilities import AS_MADE, Landed, Stack
from planyard.sandbox.databases import source_rows
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.nesting import ROOT_ORIGIN, ROOT_START, in_source
from planyard.sandbox.databases.revert import CHANGESET
from planyard.sandbox.databases.sandbox import ORIGIN, START
from planyard.sandbox.databases.sqlite import (
    admission,
    connections,
    deletions,
    migration,
    partial_copy,
    preferring,
    schema,
    watchdog,
)
from planyard.sandbox.databases.sqlite.changeset import Changeset, Comparison, comparing
from planyard.sandbox.databases.sqlite.connections import connect
from planyard.sandbox.databases.sqlite.id_ranges import IdRanges
from planyard.sandbox.databases.sqlite.merge import Merge, locking
from planyard.sandbox.databases.sqlite.portable import PortableSqlite
from planyard.sandbox.databases.sqlite.refresh_copy import SqliteRefreshCopy
from planyard.sandbox.databases.sqlite.revert import SqliteLanded
from planyard.sandbox.databases.sqlite.snapshots import Snapshots
from planyard.sandbox.databases.sqlite.stack import SqliteStack, sides_of
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.migrating import Migratable, Migration

_WARNINGS = "warnings"


class SqliteSandbox(PortableSqlite, Migratable):
    """A copy of a SQLite database.

    The files are only ever opened through SQLite, since any other close would drop this process's locks.
    """

    @property
    def file(self) -> Path:
        return self.site.database_file(self.name)

    @property
    def place(self) -> Path:
        return self.file

    def was_replaced(self) -> bool:
        # SQLite reads a file that was cut to nothing as a database without tables.
        return super().was_replaced() or not self.file.stat().st_size

    def ref(self) -> SandboxRef:
        return SandboxRef(strategy=self.resource.strategy, source=self.resource.source, url=f"sqlite:///{self.file}")

    def create(self) -> list[str]:
        origin, warnings = self._copy_source(self.file)
        disk.save(self.origin_schema(START), origin)
        if not self.site.is_for_gate:
            warnings += admission.check_functions(origin, self._snapshots.excluded) if self.resource.apply else []
            self.snapshot(ORIGIN)  # a refresh finds what setup did by comparing the start with it
        known = {item.table for item in origin.values()}
        unknown = self._snapshots.excluded - known
        return [*(f"`exclude` names {table!r}, which is no table" for table in unknown), *warnings]

    def _create_as(self, original: Self, snapshot: str) -> None:
        super()._create_as(original, snapshot)
        IdRanges(self).spread(self.file, self._snapshots.excluded, inherited=IdRanges(original).starts, is_of_plan=True)

    def create_under(self, snapshot: str) -> None:
        parent = self.into
        assert parent  # noqa: S101 - `children.nest` has aimed it
        before, after = parent.around_setup
        taken = {START: snapshot}
        if parent._snapshots.saved(before).exists():  # noqa: SLF001 - else setup has changed nothing
            taken |= {ROOT_ORIGIN: before, ROOT_START: after}
        for own, theirs in taken.items():
            os.link(parent._snapshots.saved(theirs), self._snapshots.saved(own))  # noqa: SLF001
        self._note_origin(START, parent)
        self.note_inherited(taken)
        self._create_as(parent, START)

    def before_setup(self) -> None:
        # No origin is kept unless setup has changed it.
        origin = self.around_setup[0]
        self.go_to(AS_MADE, origin if self._snapshots.saved(origin).exists() else None)

    def _spread_ids(self) -> None:
        IdRanges(self).spread(self.file, self._snapshots.excluded)

    def _note_origin(self, start: str, ancestor: Self) -> None:
        theirs = ancestor.current_start
        then, now = ancestor._schema_at(theirs), self._schema_at(start)
        changed = {name for name in then | now if then.get(name) != now.get(name)}
        origin = disk.load(ancestor.origin_schema(theirs), schema.Schema)
        disk.save(self.origin_schema(start), in_source(now, changed, origin))

    def _schema_at(self, snapshot: str) -> schema.Schema:
        with connect(self._snapshots.saved(snapshot), "ro&immutable=1") as connection:
            return schema.read(connection, "main")

    def mark_start(self) -> None:
        if self._snapshots.saved(ORIGIN).exists() and self._snapshots.is_untouched_since(ORIGIN):
            self._snapshots.saved(ORIGIN).replace(self._snapshots.saved(START))
            disk.flush([self.records])
        else:
            self.snapshot(START)

    def snapshot(self, name: str) -> None:
        self._snapshots.take(name)

    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        with connect(self.file, "rwc") as sandbox, connect(self._snapshots.saved(name), "ro&immutable=1") as saved:
            sandbox.executescript("BEGIN EXCLUSIVE; ROLLBACK")
            point_of_no_return()
            connections.back_up(saved, sandbox, self.file)

    def source_side(self, attempt: Path, listed: Sequence[Mapping[str, Any]]) -> list[Difference]:  # noqa: ARG002
        with connect(self._source) as source:

            def look_up(table: str, key: Mapping[str, Any]) -> dict[str, Any] | None:
                equal = " AND ".join(f"{quoted(column)} IS ?" for column in key)
                found = source.execute(f"SELECT * FROM {quoted(table)} WHERE {equal}", [*key.values()])
                row = next(iter(found.fetchall()), None)
                return row and {column[0]: value for column, value in zip(found.description, row, strict=True)}

            return source_rows.describe(listed, look_up)

    def discard(self, start: str) -> None:
        connections.remove(self._snapshots.saved(start))

    def has_work_since(self, name: str) -> bool:
        if not self.file.exists() or (name == FROZEN and self._snapshots.is_untouched_since(FROZEN)):
            return False
        scratch = self.scratch()
        return self._differ(name, self._copy_in(scratch), scratch)

    def differs_from(self, name: str | None) -> bool:
        if self._snapshots.is_proven_same(name or START):
            return False
        old, scratch = self._snapshots.saved(name or START), self.scratch()
        try:
            # No table is excluded, since a rollback restores them all.
            with comparing(scratch, old, self._copy_in(scratch), (), IdRanges(self).starts) as comparison:
                return not comparison.changeset().is_empty
        except PlanyardError:  # what cannot be compared can still be saved
            return True
        finally:
            disk.remove(scratch)

    def are_alike(self, name: str, later: str) -> bool:
        return not self._differ(name, self._snapshots.saved(later), self.scratch())

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return SqliteLanded(self, folder, applied, self._snapshots)

    def stack(self) -> Stack:
        return SqliteStack(self)

    def migrating_copy(self, *, atomic: bool) -> AbstractContextManager[Migration]:  # noqa: ARG002
        migrating = migration.of_gate_sandbox if self.site.is_for_gate else migration.of_sandbox
        return migrating(self.file, self._source, self.records / "migrating")

    def migrating_source(self, *, atomic: bool) -> AbstractContextManager[Migration]:
        if not atomic:
            return migration.of_live_source(self._source)
        return migration.of_source(self._source, self.marker, self.records / "migrating")

    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        if self.into:
            used, own = disk.load(attempt / CHANGESET, Changeset).sequences, IdRanges(self).starts
            IdRanges(self.into).take_over({table: own[table] for table in own.keys() & used.keys()})
        super().merge(attempt, point_of_no_return)

    def drop_marker(self, sandbox: str | None) -> None:
        IdRanges(self).release()
        if (marked := Path((sandbox or self.resource.source).removeprefix(PREFIX))).exists():
            with watchdog.watching(), connect(marked) as connection:
                self._unmake_marker(connection)

    @property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self, self.file)

    @property
    def _source(self) -> Path:
        return Path(self.target.removeprefix(PREFIX))

    def _copy_source(self, target: Path) -> tuple[schema.Schema, list[str]]:
        """Copy the source, and return its schema and any warnings. A shared copy would be no quicker to copy."""
        copying, warnings = self._copying, []
        with watchdog.watching():
            if copying and copying.tables is not None:
                warnings = partial_copy.copy(self._source, target, copying.tables)
            else:
                connections.copy(self._source, target)
        with connect(target) as connection:
            if self.resource.apply:
                admission.check_collations(connection)
            origin = schema.read(connection, "main")
        IdRanges(self).spread(target, self._snapshots.excluded, is_of_plan=bool(self.into))
        return origin, warnings

    def _copy_in(self, folder: Path) -> Path:
        connections.copy(self.file, folder / "present.db")
        return folder / "present.db"

    def _save_before_replacing(self, present: str) -> None:
        # A sandbox whose file was deleted can still go back; its present is an empty database.
        with connect(self.file, "rwc"):
            self.snapshot(present)

    def _comparing(self, scratch: Path, snapshot: str, new: Path) -> AbstractContextManager[Comparison]:
        old, excluded, reverted = (
            self._snapshots.saved(snapshot),
            self._snapshots.excluded,
            self._snapshots.reverted_columns,
        )
        return comparing(scratch, old, new, excluded, IdRanges(self).starts, reverted=reverted)

    def _differ(self, snapshot: str, new: Path, scratch: Path) -> bool:
        with self._comparing(scratch, snapshot, new) as comparison:
            return not comparison.changeset().is_empty

    def _differences(self, scratch: Path) -> list[Difference]:
        with self._comparing(scratch, self.current_start, self._copy_in(scratch)) as comparison:
            return comparison.differences(comparison.changeset())

    def _find_changes(self, folder: Path) -> bool:
        origin = disk.load(self.origin_schema(self.current_start), schema.Schema)
        with self._comparing(folder, self.current_start, self._snapshots.saved(FROZEN)) as comparison:
            comparison.check_collations()
            changeset = comparison.changeset()
            start = changeset.schemas["old"]
            by_setup = {name: item for name, item in (origin | start).items() if origin.get(name) != start.get(name)}
            comparison.check_carried(changeset, {} if self.into else by_setup)
        if not changeset.is_empty:
            disk.save(folder / CHANGESET, changeset)
        return not changeset.is_empty

    def _rehearse(self, changes: Path, attempt: Path) -> list[Difference]:
        changeset = disk.load(changes / CHANGESET, Changeset)
        shutil.copyfile(changes / "changes.db", attempt / "changes.db")
        with self._comparing(attempt, self.current_start, self._snapshots.saved(FROZEN)) as comparison:
            warnings = self._fit_to_source(comparison.connection, changeset) if changeset.in_place else []
            shown = comparison.differences(changeset)
        disk.flush([attempt / "changes.db"])
        if warnings:
            disk.save(attempt / _WARNINGS, warnings)
        disk.save(attempt / CHANGESET, changeset)
        with self._transaction(attempt) as connection:
            self._merge(connection, attempt, "old", "new")
        return shown

    def _left_out(self, changes: Path, attempt: Path) -> dict[str, list[int]]:
        changeset = disk.load(changes / CHANGESET, Changeset)
        return deletions.left_out(changeset, changes / "changes.db", attempt / "changes.db")

    def _merge_warnings(self, attempt: Path) -> list[str]:
        return disk.load(attempt / _WARNINGS, list[str]) if (attempt / _WARNINGS).exists() else []

    def _fit_to_source(self, connection: sqlite3.Connection, changeset: Changeset) -> list[str]:
        with watchdog.watching(), connections.explained(self._source):
            connection.execute("ATTACH ? AS source", [f"{self._source.as_uri()}?mode=rw"])
            # In one transaction, so that no key can change between the two looks at the source.
            connection.execute("BEGIN")
            preferring.refuse_changed_keys(connection, changeset, "source", self.name)
            preferring.forget_rows_deleted_on_both_sides(connection, changeset, "source")
            warnings = preferring.warn_of_newer_rows(connection, changeset, "source")
            connection.commit()
            connection.execute("DETACH source")
        return warnings

    @contextmanager
    def _refresh_copy(self, attempt: Path) -> Iterator[SqliteRefreshCopy]:
        file = attempt / "stage.db"
        try:
            yield SqliteRefreshCopy(self._snapshots, file, self._copy_source(file)[0])
        finally:
            connections.remove(file)

    def _transaction(self, attempt: Path) -> AbstractContextManager[sqlite3.Connection]:
        return locking(self._source, changes=attempt / "changes.db", **sides_of(self, attempt))

    def _has_marker(self) -> bool:
        with watchdog.watching(), connect(self._source) as connection:
            connection.execute("BEGIN IMMEDIATE")
            return not self._make_marker(connection)

    def _make_marker(self, connection: sqlite3.Connection) -> bool:
        if connection.execute("SELECT 1 FROM main.sqlite_master WHERE name = ?", [self.marker]).fetchone():
            return False
        connection.execute(f"CREATE VIEW main.{self.marker} AS SELECT 1")
        return True

    def _unmake_marker(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"DROP VIEW IF EXISTS main.{self.marker}")

    def _merge(self, connection: sqlite3.Connection, attempt: Path, before: str, after: str) -> None:
        Merge(connection, disk.load(attempt / CHANGESET, Changeset), self.name, before, after).run()
