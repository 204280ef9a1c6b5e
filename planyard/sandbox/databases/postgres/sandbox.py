"""A PostgreSQL sandbox: a database of its own on the source's server, and a dump for each snapshot."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from psycopg import errors

from planyard import sources, urls
from planyard.errors import BadSource
from planyard.events.values import Applied, Diff, SandboxRef
from planyard.sandbox import disk
from planyard.sandbox.databases import findings
from planyard.sandbox.databases.postgres import catalog, changeset, ddl, lines, sequences
from planyard.sandbox.databases.postgres.archive import Archive, Items, differing
from planyard.sandbox.databases.postgres.changeset import Changeset, Snapshot
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.merge import Merge
from planyard.sandbox.databases.postgres.server import Connection, Server, ask
from planyard.sandbox.databases.sandbox import START, DatabaseSandbox
from planyard.sandbox.strategy import FROZEN

_ORIGIN = "origin"


class PostgresSandbox(DatabaseSandbox):
    """The source is dumped, never used as a template, which would stall its users."""

    @property
    def identity(self) -> str:
        return sources.identity(self.resource.source)

    def ref(self) -> SandboxRef:
        source = self.resource.source
        url = urls.with_database(urls.without_driver(source), self._copies.name)
        return SandboxRef(
            strategy=self.resource.strategy, source=urls.hide_password(source), url=urls.hide_password(url)
        )

    def create(self) -> list[str]:
        with self._server.connect(self._server.source) as source:
            self._check_usable(source)
            settings = catalog.settings(source)
        origin = self._copies.dump(self._server.source, self._snapshot(_ORIGIN).folder)
        self._copies.make(self._copies.name, origin, settings)
        with self._server.connect(self._server.source) as source, self._server.connect(self._copies.name) as sandbox:
            disk.write(self.records / "ranges", sequences.spread(source, sandbox, self._copies.name).encode())
            ask(sandbox, "ANALYZE")
        disk.save(
            self.records / "origin.schema",
            self._copies.dump(self._copies.name, self.records / "copied", rows=False).schema,
        )
        return [f"`exclude` names {table!r}, which is no table" for table in self._excluded - origin.tables.keys()]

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
        self.snapshot(FROZEN)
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
        if (self.records / "token").exists():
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
        facts = self._copies.quiet_facts()
        self._copies.dump(self._copies.name, folder)
        disk.save(folder / "facts", facts)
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

    def _check_usable(self, source: Connection) -> None:
        [(user, may_create)] = ask(
            source, "SELECT quote_ident(rolname), rolcreatedb OR rolsuper FROM pg_roles WHERE rolname = current_user"
        )
        if not may_create:
            raise BadSource(
                f"the role {user} may not make databases", hint=f"as a superuser: ALTER ROLE {user} CREATEDB"
            )
        if unhandled := catalog.unhandled(source):
            raise BadSource(f"it has {unhandled}, which a sandbox cannot hold", hint="use a database without it")
        try:
            ask(source, "SET session_replication_role = replica" if self.resource.apply else "SELECT")
        except errors.InsufficientPrivilege as error:
            raise BadSource(
                f"the role {user} may not turn triggers off, which an apply must",
                hint=f"as a superuser: GRANT SET ON PARAMETER session_replication_role TO {user}",
            ) from error

    def _compare(self, old: Snapshot, new: Snapshot, folder: Path, *, carrying: bool = False) -> Changeset:
        schemas = {"old": old.archive.schema, "new": new.archive.schema}
        renewed = differing(*schemas.values())
        if renewed and carrying:
            ddl.renewed(*schemas.values())  # refuses what must not even be tried
            schemas, renewed = self._rehearse_schema(old.archive, new.archive, folder)
        return changeset.compare(old, new, Changeset(schemas, renewed), self._excluded, folder)

    def _rehearse_schema(self, old: Archive, new: Archive, folder: Path) -> tuple[dict[str, Items], list[str]]:
        """Both schemas after a round trip, which spells them alike. Refuses unless the DDL turns one into the other."""
        trial, schemas = f"{self._copies.name}_trial", {}
        try:
            for side, archive in (("new", new), ("old", old)):
                self._copies.make(trial, archive, {}, rows=False)
                schemas[side] = self._copies.dump(trial, folder / side, rows=False).schema
            renewed = ddl.renewed(schemas["old"], schemas["new"])
            dropped, made = (
                {name: schemas[side][name] for name in schemas[side] if name in renewed} for side in ("old", "new")
            )
            with self._server.connect(trial) as connection, connection.transaction():
                ddl.drop(connection, dropped.values())
                ddl.make(connection, made, {}, late=False)
                ddl.make(connection, made, {}, late=True)
            missed = differing(self._copies.dump(trial, folder / "result", rows=False).schema, schemas["new"])
        finally:
            self._copies.drop(trial)
        # What a restore leaves out cannot show in the trial.
        missed += [name for name in differing(old.schema, new.schema) if name not in schemas["old"] | schemas["new"]]
        if missed:
            raise findings.unsupported(f"the plan changed {missed[0]}")
        return schemas, renewed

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
