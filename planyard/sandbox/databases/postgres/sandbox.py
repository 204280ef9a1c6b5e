"""Gives a plan its own database on the source's PostgreSQL server, and merges the changes back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from psycopg import errors

from planyard import sources, urls
from planyard.errors import Unsupported
from planyard.events.values import Applied, Difference, SandboxRef
from planyard.sandbox.capabilities import Landed, Stack
from planyard.sandbox.databases import additions, changed_keys, source_rows
from planyard.sandbox.databases.postgres import (
    added_columns,
    admission,
    catalog,
    changeset,
    deletions,
    dumping,
    enums,
    event_triggers,
    extension_versions,
    filling,
    lines,
    looking_up,
    migration,
    nesting,
    preferring,
    sequences,
    templates,
)
from planyard.sandbox.databases.postgres.archive import Archive, Items, differing
from planyard.sandbox.databases.postgres.changeset import Changeset
from planyard.sandbox.databases.postgres.cloning import Cloning
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.merge import Merge
from planyard.sandbox.databases.postgres.portable import ON_SERVER, STAYING, PortablePostgres
from planyard.sandbox.databases.postgres.refresh_copy import PostgresRefreshCopy
from planyard.sandbox.databases.postgres.revert import PostgresLanded
from planyard.sandbox.databases.postgres.server import Connection, Server, ask
from planyard.sandbox.databases.postgres.snapshots import Snapshots
from planyard.sandbox.databases.postgres.stack import PostgresStack
from planyard.sandbox.databases.revert import CHANGESET
from planyard.sandbox.databases.sandbox import ORIGIN, START
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.migrating import Migratable, Migration


class PostgresSandbox(PortablePostgres, Migratable):
    """A copy of a PostgreSQL database. The source is dumped, never used as a template, which would stall its users."""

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
        origin, copied = self._snapshots.saved(ORIGIN).folder, self.records / "copied"
        if (warnings := self._clone_shared_copy(origin, copied)) is None:
            warnings = self._copy_source(self._copies.name, origin, copied)
            with self._server.connect(self._copies.name) as sandbox:
                ask(sandbox, "ANALYZE")
                disk.save(origin / "facts", catalog.facts(sandbox))
            if self._copying and self._copying.tables is not None:
                self._snapshots.take(ORIGIN, self._copies, counted=False)  # the source's dump lacks the empty tables
        disk.save(self.origin_schema(START), Archive(copied).schema)
        unknown = self._snapshots.excluded - Archive(origin).tables.keys()
        return [*(f"`exclude` names {table!r}, which is no table" for table in unknown), *warnings]

    def _create_as(self, original: Self, snapshot: str) -> None:
        self.inherit(original, "copied")
        for listing in self.records.glob("*/restored.list"):
            listing.unlink()  # each restore writes it in place, so it cannot be shared
        self._make_from(original, snapshot)

    def create_under(self, snapshot: str) -> None:
        assert self.into  # noqa: S101 - `children.nest` has aimed it
        nesting.inherit(self._snapshots, Snapshots(self.into, self._server), snapshot)
        self._make_from(self.into, ORIGIN)
        self.snapshot(START)
        self._note_origin(START, self.into)

    def _note_origin(self, start: str, ancestor: Self) -> None:
        nesting.note_origin(self._snapshots, start, ancestor._snapshots)

    def _make_from(self, original: Self, snapshot: str) -> None:
        """Make the database from a snapshot that came from the original, with ranges of ids of its own."""
        saved, name = self._snapshots.saved(snapshot), self._copies.name
        disk.write(self.records / ON_SERVER, b"")
        self._copies.make(name, saved.archive, saved.facts.settings)
        # The original's ranges of ids stay held, as the inherited rows have ids from them.
        self._spread_ids(original)

    def _spread_ids(self, after: Self | None = None) -> None:
        name, earlier = self._copies.name, ((after or self).records / "ranges").read_text()
        with self._server.locking_source() as source, self._server.connect(name) as copy:
            disk.write(self.records / "ranges", sequences.spread(source, copy, name, earlier).encode())

    def mark_start(self) -> None:
        # The start shares with the origin the tables that setup left alone; a refresh finds setup's rows in the others.
        self.snapshot(START)

    def exists(self) -> bool:
        return self._copies.exists()

    def remember_place(self) -> None:
        if self.was_replaced():
            self._copies.comment((self.records / "ranges").read_text())

    def was_replaced(self) -> bool:
        return not self._copies.has_comment()

    def snapshot(self, name: str) -> None:
        self._snapshots.take(name, self._copies, counted=name not in {START, FROZEN})

    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        snapshot, note = self._snapshots.saved(name), (self.records / "ranges").read_text()
        self._copies.replace_sandbox(snapshot.archive, snapshot.facts.settings, note, point_of_no_return)

    def source_side(self, attempt: Path, listed: Sequence[Mapping[str, Any]]) -> list[Difference]:  # noqa: ARG002
        with self._target_server.connect(self._target_server.source) as source:
            return source_rows.describe(listed, looking_up.rows_in(source))

    def discard(self, start: str) -> None:
        disk.remove(self._snapshots.saved(start).folder)
        disk.remove(self._snapshots.origin_of(start).folder)

    def has_work_since(self, name: str) -> bool:
        if not self._copies.exists():
            return False
        return not self._snapshots.compare_with_present(name, self.scratch()).is_empty

    def differs_from(self, name: str | None) -> bool:
        old, scratch = self._snapshots.saved(name or START), self.scratch()
        try:
            new = self._snapshots.present(scratch / "present")
            if old.facts.settings != new.facts.settings or differing(old.archive.schema, new.archive.schema):
                return True
            # No table is excluded, since a rollback restores them all.
            found = changeset.compare(
                old, new, Changeset(dict.fromkeys(("old", "new"), old.archive.schema), []), (), scratch
            )
        except Unsupported:  # what cannot be compared can still be saved
            return True
        finally:
            disk.remove(scratch)
        if self.is_inherited(name or START):  # its sequences were moved to this plan's ranges, which is no work
            found.sequences["new"] = {}
        return not found.is_empty

    def are_alike(self, name: str, later: str) -> bool:
        old, new, scratch = self._snapshots.saved(name), self._snapshots.saved(later), self.scratch()
        try:
            # By a round trip, as a rollback to that very snapshot can change how its schema is spelt.
            found = self._snapshots.schema_change(old.archive, new.archive, scratch)
        except Unsupported:
            return False
        changes = changeset.compare(old, new, found, self._snapshots.excluded, scratch)
        if self.is_inherited(name):  # its sequences were moved to this plan's ranges, which is no work
            changes.sequences["new"] = {}
        return changes.is_empty

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return PostgresLanded(self, folder, applied, self._snapshots)

    def stack(self) -> Stack:
        return PostgresStack(self, self._copies)

    def migrating_copy(self, *, atomic: bool) -> AbstractContextManager[Migration]:
        return migration.of_copy(self, self._copies, atomic=atomic)

    def migrating_source(self, *, atomic: bool) -> AbstractContextManager[Migration]:
        return migration.of_source(self, self.records / STAYING, atomic=atomic)

    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        found = disk.load(attempt / CHANGESET, Changeset)
        if self.into:
            nesting.hand_over_ranges(self._snapshots, Snapshots(self.into, self._server))
        if values := found.enum_values:
            with self._changing(self._target_server) as connection:
                enums.add(connection, values, found.schemas["old"])
            disk.write(self.records / STAYING, enums.stays(values).encode())
        super().merge(attempt, point_of_no_return)

    def irreversible_changes(self) -> str | None:
        return (self.records / STAYING).read_text() if (self.records / STAYING).exists() else None

    def drop_marker(self, sandbox: str | None) -> None:
        database = Server(sandbox or self.resource.source).source
        if not sandbox or Copies(self._server, database).exists():
            with self._server.connect(database) as connection:
                self._unmake_marker(connection)

    def has_landed(self, trace: str) -> bool:
        landed = super().has_landed(trace)
        disk.write(self.records / ON_SERVER, b"")
        return landed

    def clean_up(self) -> None:
        super().clean_up()
        if (self.records / ON_SERVER).exists():
            self._copies.drop(self._copies.name)

    @cached_property
    def _server(self) -> Server:
        return Server(self.resource.source)

    @cached_property
    def _target_server(self) -> Server:
        return Server(self.target) if self.into else self._server

    @property
    def _target(self) -> Copies:
        """`_copies`, with the database that the work is to land in as their source."""
        return Copies(self._target_server, self._copies.name)

    @property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self, self._server)

    @property
    def _copies(self) -> Copies:
        return self._snapshots.copies

    def _save_before_replacing(self, present: str) -> None:
        # A sandbox that was dropped can still go back; its present is an empty database.
        if not self.exists():
            self._copies.make_empty(self._copies.name)
        self.snapshot(present)

    def _copy_source(self, database: str, dump: Path, schema: Path) -> list[str]:
        """Copy the source to `database`, keeping its dump and the copy's schema. Returns warnings."""
        warnings = filling.fill(self._target, database, dump, self._admit_source(), self._copying)
        self._spread_sequences(database)
        copied = self._copies.dump(database, schema, rows=False)
        if any(item.kind == "EXTENSION" for item in copied.schema.values()):
            warnings += extension_versions.warnings(self._target.server, database)
        return warnings + templates.warnings(Archive(dump).schema, copied.schema)

    def _clone_shared_copy(self, dump: Path, schema: Path) -> list[str] | None:
        """Do the same for the sandbox from a shared copy. Returns None if none is wanted, or none could be had."""
        if not (copying := self._copying) or not copying.seconds:
            return None
        site, source = self.site, self.resource.source
        cloning = Cloning(site.home, source, copying, self._admit_source(), self._copies, dump, site.host)
        if (warnings := cloning.run()) is not None:
            self._spread_sequences(self._copies.name)
            dumping.link(self._snapshots.saved(ORIGIN), schema)
        return warnings

    def _admit_source(self) -> dict[str, str]:
        """Check that the source can be copied, and note that a copy may follow. Returns the source's settings."""
        with self._target_server.connect(self._target_server.source) as source:
            admission.check(source, applying=self.resource.apply and not self.into)
            settings = catalog.settings(source)
        disk.write(self.records / ON_SERVER, b"")
        return settings

    def _spread_sequences(self, database: str) -> None:
        ranges = self.records / "ranges"
        earlier = ranges.read_text() if ranges.exists() else None
        with self._server.locking_source() as source, self._server.connect(database) as copy:
            disk.write(ranges, sequences.spread(source, copy, self._copies.name, earlier).encode())

    def _differences(self, scratch: Path) -> list[Difference]:
        return changeset.differences(self._snapshots.compare_with_present(self.current_start, scratch), scratch)

    def _find_changes(self, folder: Path) -> bool:
        start = self.current_start
        by_setup = differing(disk.load(self.origin_schema(start), Items), self._snapshots.saved(start).archive.schema)
        found = self._snapshots.carried(self._snapshots.saved(FROZEN), folder, () if self.into else by_setup)
        if not found.is_empty:
            disk.flush([*folder.glob("*rows"), self.records])
            disk.save(folder / CHANGESET, found)
        return not found.is_empty

    def _rehearse(self, changes: Path, attempt: Path) -> list[Difference]:
        found = deletions.copy_to_fit(changes, attempt)
        if self.into and (found.merged or found.whole):
            with self._target_server.connect(self._target_server.source) as connection:
                admission.check(connection, applying=True)  # which the open of a scratch copy has not asked
        with self._transaction(attempt) as connection:
            self._merger(connection, found, attempt, "old", "new").run(rehearsal=True)
        of_the_plan = disk.load(changes / CHANGESET, Changeset).merged
        if suspect := {
            table: sides
            for table, sides in of_the_plan.items()
            if changed_keys.holds_a_version(sides["old"].shape.columns)
            or not lines.identical(Path(sides["old"].file), Path(found.merged[table]["old"].file))
        }:
            # Writers need not wait for this. What the source deletes from here on, the commit notices.
            with self._target_server.locking_source() as connection:
                preferring.refuse_changed_keys(
                    connection, suspect, self._snapshots.saved(self.current_start), self.name
                )
        disk.flush(list(attempt.glob("*rows")))
        disk.save(attempt / CHANGESET, found)
        return changeset.differences(found, attempt)

    def _left_out(self, changes: Path, attempt: Path) -> dict[str, list[int]]:
        return deletions.left_out(*(disk.load(folder / CHANGESET, Changeset) for folder in (changes, attempt)))

    def _merge_warnings(self, attempt: Path) -> list[str]:
        start, warnings = self._snapshots.saved(self.current_start), []
        for change in disk.load(attempt / CHANGESET, Changeset).alterations("old", "new").values():
            table, columns = change.item.label, [column.name for column in added_columns.stored(change.added)]
            if columns:
                with self._target_server.locking_source() as connection:
                    rows = added_columns.count_newer(
                        connection, start.facts.tables[table], start.archive.rows(table), attempt
                    )
                warnings += additions.defaulted(table, columns, rows)
        return warnings

    @contextmanager
    def _refresh_copy(self, attempt: Path) -> Iterator[PostgresRefreshCopy]:
        copy = self._snapshots.aimed_at_copy("_stage")
        try:
            self._copy_source(copy.name, attempt / "source", attempt / "copied")
            yield PostgresRefreshCopy(self._snapshots, copy, attempt)
        finally:
            self._copies.drop(copy.name)

    @contextmanager
    def _transaction(self, attempt: Path) -> Iterator[Connection]:  # noqa: ARG002
        with self._changing(self._target_server) as connection:
            ask(connection, "BEGIN")
            yield connection

    def _has_marker(self) -> bool:
        with self._transaction(self.records) as connection:
            return not self._make_marker(connection)

    def _make_marker(self, connection: Connection) -> bool:
        """Make the marker. This waits for any other transaction that has made it, and so learns how that ended."""
        ask(connection, "SAVEPOINT marking")
        try:
            ask(connection, event_triggers.unseen(f"CREATE SCHEMA {self.marker}"))
        except (errors.DuplicateSchema, errors.UniqueViolation):
            ask(connection, "ROLLBACK TO marking")
            return False
        return True

    def _unmake_marker(self, connection: Connection) -> None:
        ask(connection, event_triggers.unseen(f"DROP SCHEMA IF EXISTS {self.marker}"))

    def _merge(self, connection: Connection, attempt: Path, before: str, after: str) -> None:
        self._merger(connection, disk.load(attempt / CHANGESET, Changeset), attempt, before, after).run()

    def _merger(self, connection: Connection, found: Changeset, attempt: Path, before: str, after: str) -> Merge:
        copied = self._snapshots.origin_of(self.current_start)
        origin = copied.archive.schema if self.into else nesting.source_schema(self._snapshots)
        undoing = self._snapshots.saved(self.current_start) if before == "new" else None
        return Merge(connection, self._target, found, origin, attempt, self.name, before, after, undoing)
