"""A SQLite sandbox: a copy of the file, and a copy for each snapshot."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from planyard import sources
from planyard.errors import BadSource
from planyard.events.values import Applied, Diff, SandboxRef
from planyard.sandbox import disk
from planyard.sandbox.databases import findings
from planyard.sandbox.databases.names import matching, quoted
from planyard.sandbox.databases.sandbox import START, DatabaseSandbox
from planyard.sandbox.databases.sqlite import connections, schema
from planyard.sandbox.databases.sqlite.changeset import Changeset, Comparison
from planyard.sandbox.databases.sqlite.connections import attach, connect
from planyard.sandbox.databases.sqlite.merge import Merge
from planyard.sandbox.strategy import FROZEN


class SqliteSandbox(DatabaseSandbox):
    """The files are only ever opened through SQLite, since any other close would drop this process's locks."""

    @property
    def file(self) -> Path:
        return self.site.database_file(self.name)

    def ref(self) -> SandboxRef:
        return SandboxRef(strategy=self.resource.strategy, source=self.resource.source, url=f"sqlite:///{self.file}")

    def create(self) -> list[str]:
        connections.copy(self._source, self.file)
        with connect(self.file) as connection:
            origin = schema.read(connection, "main")
            if self.resource.apply and (custom := schema.custom_collations(connection, "main")):
                raise BadSource(
                    f"it uses the custom collation {custom[0]}, so planyard cannot compare its rows",
                    hint="for a scratch copy that is never applied, set `apply = false` in the config",
                )
        disk.save(self.records / "origin.schema", origin)
        known = {item.table for item in origin.values()}
        return [f"`exclude` names {table!r}, which is no table" for table in self._excluded - known]

    def mark_start(self) -> None:
        self.snapshot(START)

    def snapshot(self, name: str) -> None:
        path = self._snapshot(name)
        with connect(self.file) as connection:
            # Waits for a transaction that is open, whose work would otherwise be left out in silence.
            connection.execute("BEGIN IMMEDIATE")
            if name not in {START, FROZEN}:
                # Not the file's size, which lacks what is still in the write-ahead log.
                pages, size = (schema.setting(connection, "main", each) for each in ("page_count", "page_size"))
                connections.remove(path)
                self.site.check_room(self.site.stored() + pages * size, "the database")
            os.utime(self.records)
            stamps, now = self._stamps(), self.records.stat().st_ctime_ns
            connections.copy(self.file, path)
        if name == FROZEN:
            disk.save(self.records / "frozen.stamps", stamps if all(stamp[1] < now for stamp in stamps) else [])

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        # A sandbox whose file was deleted can still go back; its present is an empty database.
        with connect(self.file, "rwc"):
            super().prepare_restore(attempt, present, target)

    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        with connect(self.file, "rwc") as sandbox, connect(self._snapshot(name), "ro&immutable=1") as saved:
            sandbox.executescript("BEGIN EXCLUSIVE; ROLLBACK")
            point_of_no_return()
            connections.back_up(saved, sandbox, self.file)

    def has_work_since(self, name: str) -> bool:
        if not self.file.exists() or self._stamps() == disk.load(self.records / "frozen.stamps", list[tuple[int, int]]):
            return False
        scratch = self.scratch()
        with self._comparing(scratch, self._snapshot(name), self._copy_in(scratch)) as comparison:
            return not comparison.changeset().is_empty

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        with self._comparing(attempt, self._snapshot(START), self._copy_in(attempt)) as comparison:
            shown = comparison.differences(comparison.changeset())
        disk.remove(attempt)
        return Diff(changes=shown if patch else [each.model_copy(update={"patch": None}) for each in shown])

    def prepare_apply(self, attempt: Path, message: str) -> Applied:  # noqa: ARG002
        origin = disk.load(self.records / "origin.schema", schema.Schema)
        with self._comparing(attempt, self._snapshot(START), self._snapshot(FROZEN)) as comparison:
            changeset = comparison.changeset()
            start = changeset.schemas["old"]
            by_setup = {name: item for name, item in (origin | start).items() if origin.get(name) != start.get(name)}
            comparison.check_carried(changeset, by_setup)
            with connections.explained(self._source):
                self._forget_rows_deleted_on_both_sides(comparison.connection, changeset)
            shown = comparison.differences(changeset)
        disk.flush([attempt / "changes.db"])
        disk.save(attempt / ("nothing" if changeset.is_empty else "changeset"), changeset)
        if not changeset.is_empty:
            # A rehearsal, which is rolled back: only the source itself can tell whether its constraints hold.
            with self._merging(attempt) as connection:
                Merge(connection, changeset, self.name, "old", "new").run()
        return findings.applied(shown)

    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        with self._merging(attempt) as connection:
            if not self._is_marked(connection):
                Merge(connection, disk.load(attempt / "changeset", Changeset), self.name, "old", "new").run()
                connection.execute(f"CREATE VIEW main.{self.marker} AS SELECT 1")
                point_of_no_return()
                connection.execute("COMMIT")

    def unmerge(self, attempt: Path) -> None:
        with self._merging(attempt) as connection:
            if self._is_marked(connection):
                Merge(connection, disk.load(attempt / "changeset", Changeset), self.name, "new", "old").run()
                connection.execute(f"DROP VIEW main.{self.marker}")
                connection.execute("COMMIT")

    def drop_marker(self) -> None:
        if self._source.exists():
            with connect(self._source) as connection:
                connection.execute(f"DROP VIEW IF EXISTS {self.marker}")

    @property
    def _source(self) -> Path:
        return Path(self.resource.source.removeprefix(sources.SQLITE))

    @property
    def _excluded(self) -> set[str]:
        return {schema.folded(table) for table in self.resource.exclude}

    def _snapshot(self, name: str) -> Path:
        return self.records / f"{name}.db"

    def _copy_in(self, folder: Path) -> Path:
        connections.copy(self.file, folder / "present.db")
        return folder / "present.db"

    def _stamps(self) -> list[tuple[int, int]]:
        files = [self.file, self.file.with_name(self.file.name + "-wal")]
        return [
            (found.st_size, found.st_ctime_ns) for file in files if file.exists() and (found := file.stat()).st_size
        ]

    @contextmanager
    def _comparing(self, folder: Path, old: Path, new: Path) -> Iterator[Comparison]:
        with connect(old, "ro&immutable=1") as connection:
            encoding = connection.execute("PRAGMA encoding").fetchone()[0]
        with connect(folder / "scratch.db", "rwc") as connection:
            connection.execute(f"PRAGMA encoding = '{encoding}'")
            connection.execute("ATTACH ? AS changes", [f"{(folder / 'changes.db').as_uri()}?mode=rwc"])
            connection.executescript("PRAGMA changes.journal_mode = OFF; PRAGMA changes.synchronous = OFF")
            connection.execute("PRAGMA changes.user_version = 1")
            attach(connection, old=old, new=new)
            yield Comparison(connection, self._excluded)

    def _forget_rows_deleted_on_both_sides(self, connection: sqlite3.Connection, changeset: Changeset) -> None:
        """They are no conflict, and an undo must not bring them back."""
        if not changeset.merged:
            return
        connection.execute("ATTACH ? AS source", [f"{self._source.as_uri()}?mode=rw"])
        source = schema.read(connection, "source")
        for table, merged in changeset.merged.items():
            if source.get(f"table {table}") == changeset.schemas["old"][f"table {table}"]:
                elsewhere = [
                    f"NOT EXISTS (SELECT 1 FROM {rows} x WHERE {matching(merged.shape.key, 'x', 'r')})"
                    for rows in (merged.rows("new"), quoted("source", table))
                ]
                connection.execute(f"DELETE FROM {merged.rows('old')} AS r WHERE {' AND '.join(elsewhere)}")
        connection.execute("DETACH source")

    @contextmanager
    def _merging(self, attempt: Path) -> Iterator[sqlite3.Connection]:
        with connect(self._source) as connection:
            connection.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            attach(connection, old=self._snapshot(START), new=self._snapshot(FROZEN), changes=attempt / "changes.db")
            connection.execute("BEGIN EXCLUSIVE")
            yield connection

    def _is_marked(self, connection: sqlite3.Connection) -> bool:
        return bool(connection.execute("SELECT 1 FROM main.sqlite_master WHERE name = ?", [self.marker]).fetchone())
