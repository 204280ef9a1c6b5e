"""A PostgreSQL sandbox: a database of its own on the source's server, and a dump for each snapshot."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from psycopg import errors

from planyard import sources, urls
from planyard.events.values import Applied, Diff, SandboxRef
from planyard.sandbox import disk
from planyard.sandbox.databases import findings
from planyard.sandbox.databases.postgres import admission, catalog, changeset, ddl, lines, sequences, trial
from planyard.sandbox.databases.postgres.archive import Items, differing
from planyard.sandbox.databases.postgres.changeset import Changeset, Snapshot
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.merge import Merge
from planyard.sandbox.databases.postgres.server import Connection, Server, ask
from planyard.sandbox.databases.sandbox import START, DatabaseSandbox
from planyard.sandbox.strategy import FROZEN

_ORIGIN = "origin"
# Without this file nothing was made there, and clean-up need not wait for a server that may never let it in.
_ON_SERVER = "on-server"


class PostgresSandbox(DatabaseSandbox):
    """The source is dumped, never used as a template, which would stall its users."""

    @property
    def identity(self) -> str:
        return sources.identity(self.resource.source)

    @property
    def address(self) -> str:
        return urls.with_database(self.resource.source, self._copies.name)

    def ref(self) -> SandboxRef:
        source = self.resource.source
        url = urls.with_database(urls.without_driver(source), self._copies.name)
        return SandboxRef(
            strategy=self.resource.strategy, source=urls.hide_password(source), url=urls.hide_password(url)
        )

    def create(self) -> list[str]:
        with self._server.connect(self._server.source) as source:
            admission.check(source, applying=self.resource.apply)
            settings = catalog.settings(source)
        origin = self._copies.dump(self._server.source, self._snapshot(_ORIGIN).folder)
        disk.write(self.records / _ON_SERVER, b"")
        denied = self._copies.make(self._copies.name, origin, settings)
        with self._server.connect(self._server.source) as source, self._server.connect(self._copies.name) as sandbox:
            disk.write(self.records / "ranges", sequences.spread(source, sandbox, self._copies.name).encode())
            ask(sandbox, "ANALYZE")
        disk.save(
            self.records / "origin.schema",
            self._copies.dump(self._copies.name, self.records / "copied", rows=False).schema,
        )
        return [
            *(f"`exclude` names {table!r}, which is no table" for table in self._excluded - origin.tables.keys()),
            *(f"the sandbox lacks the database's setting {name}, which only a superuser can give" for name in denied),
        ]

    def mark_start(self) -> None:
        self.snapshot(START)
        # From here on, only the origin's schema and sequences are needed.
        origin = self._snapshot(_ORIGIN).archive
        for table in origin.tables:
            origin.rows(table).unlink()

    def snapshot(self, name: str) -> None:
        snapshot = self._snapshot(name)
        self._save(snapshot.folder)
        if name != START:
            self._share_unchanged_tables(snapshot)
        if name not in {START, FROZEN}:
            try:
                self.site.check_room(self.site.stored(), "the database")
            except Exception:
                disk.remove(snapshot.folder)
                raise
        disk.flush([*snapshot.folder.iterdir(), snapshot.folder, self.records])

    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        snapshot, note = self._snapshot(name), (self.records / "ranges").read_text()
        self._copies.replace_sandbox(snapshot.archive, snapshot.facts.settings, note, point_of_no_return)

    def has_work_since(self, name: str) -> bool:
        if not self._copies.exists():
            return False
        scratch = self.scratch()
        return not self._compare(self._snapshot(name), self._save(scratch / "present"), scratch).is_empty

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        shown = changeset.differences(
            self._compare(self._snapshot(START), self._save(attempt / "present"), attempt), attempt
        )
        disk.remove(attempt)
        return Diff(changes=shown if patch else [each.model_copy(update={"patch": None}) for each in shown])

    def prepare_apply(self, attempt: Path, message: str) -> Applied:  # noqa: ARG002
        with self._server.connect(self._copies.name) as sandbox:
            if unhandled := catalog.unhandled(sandbox):
                raise findings.unsupported(f"the plan added {unhandled}")
        start, frozen = self._snapshot(START), self._snapshot(FROZEN)
        found = self._compare(start, frozen, attempt, carrying=True)
        by_setup = differing(disk.load(self.records / "origin.schema", Items), start.archive.schema)
        changeset.check_carried(self._snapshot(_ORIGIN).archive, start, frozen, found, self._excluded, by_setup)
        if not found.is_empty:
            # A rehearsal, which is rolled back: only the source itself can tell whether its constraints hold.
            with self._transaction() as connection:
                self._merge(connection, found, attempt, "old", "new").run(rehearsal=True)
        disk.flush(list(attempt.glob("*rows")))
        disk.save(attempt / ("nothing" if found.is_empty else "changeset"), found)
        return findings.applied(changeset.differences(found, attempt))

    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        with self._transaction() as connection:
            if self._make_marker(connection):
                self._merge(connection, disk.load(attempt / "changeset", Changeset), attempt, "old", "new").run()
                point_of_no_return()
                ask(connection, "COMMIT")

    def unmerge(self, attempt: Path) -> None:
        with self._transaction() as connection:
            if not self._make_marker(connection):
                ask(connection, f"DROP SCHEMA {self.marker}")
                self._merge(connection, disk.load(attempt / "changeset", Changeset), attempt, "new", "old").run()
                ask(connection, "COMMIT")

    def drop_marker(self) -> None:
        with self._server.connect(self._server.source) as connection:
            ask(connection, f"DROP SCHEMA IF EXISTS {self.marker}")

    def clean_up(self) -> None:
        if (self.records / _ON_SERVER).exists():
            self._copies.drop(self._copies.name)

    @cached_property
    def _server(self) -> Server:
        return Server(self.resource.source)

    @property
    def _copies(self) -> Copies:
        return Copies(self._server, f"planyard_{self.token}")

    @property
    def _excluded(self) -> set[str]:
        return {table.removeprefix("public.") for table in self.resource.exclude}

    def _snapshot(self, name: str) -> Snapshot:
        return Snapshot(self.records / f"{name}.dump")

    def _save(self, folder: Path) -> Snapshot:
        disk.save(folder / "facts", self._copies.dump_sandbox(folder))
        return Snapshot(folder)

    def _share_unchanged_tables(self, snapshot: Snapshot) -> None:
        others = [
            Snapshot(facts.parent) for facts in self.records.glob("*.dump/facts") if facts.parent != snapshot.folder
        ]
        latest = max(others, key=lambda other: (other.folder / "facts").stat().st_mtime_ns).archive
        for table in snapshot.archive.tables.keys() & latest.tables.keys():
            if lines.identical(file := snapshot.archive.rows(table), latest.rows(table)):
                file.unlink()
                os.link(latest.rows(table), file)

    def _compare(self, old: Snapshot, new: Snapshot, folder: Path, *, carrying: bool = False) -> Changeset:
        schemas = {"old": old.archive.schema, "new": new.archive.schema}
        renewed = differing(*schemas.values())
        if renewed and carrying:
            ddl.renewed(*schemas.values())  # refuses what must not even be tried
            schemas, renewed = trial.rehearse(self._copies, old.archive, new.archive, folder)
        return changeset.compare(old, new, Changeset(schemas, renewed), self._excluded, folder)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._server.connect(self._server.source) as connection:
            ask(connection, "BEGIN")
            yield connection

    def _make_marker(self, connection: Connection) -> bool:
        """False if it is there. Making it waits for a transaction that has made it too, and so learns its end."""
        ask(connection, "SAVEPOINT marking")
        try:
            ask(connection, f"CREATE SCHEMA {self.marker}")
        except (errors.DuplicateSchema, errors.UniqueViolation):
            ask(connection, "ROLLBACK TO marking")
            return False
        return True

    def _merge(self, connection: Connection, found: Changeset, attempt: Path, before: str, after: str) -> Merge:
        origin = self._snapshot(_ORIGIN).archive.schema
        return Merge(connection, self._copies, found, origin, attempt, self.name, before, after)
