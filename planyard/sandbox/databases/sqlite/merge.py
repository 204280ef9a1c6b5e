"""Takes the source from one side of a changeset to the other, inside the caller's transaction."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from planyard.errors import Conflict
from planyard.sandbox.databases import findings
from planyard.sandbox.databases.findings import Clashes
from planyard.sandbox.databases.names import listed, quoted
from planyard.sandbox.databases.sqlite import alterations, definitions, functions, references, schema, watchdog
from planyard.sandbox.databases.sqlite.changeset import Changeset
from planyard.sandbox.databases.sqlite.connections import attach, connect, is_about_the_sql
from planyard.sandbox.databases.sqlite.differing import differs
from planyard.sandbox.databases.sqlite.schema import Item, Schema
from planyard.sandbox.databases.sqlite.table_merge import TableMerge


@dataclass(frozen=True)
class Merge:
    """A merge of a changeset into the main database of `connection`, on which foreign keys are off.

    `before` and `after` are "old" and "new", or the reverse for an undo.
    """

    connection: sqlite3.Connection
    changeset: Changeset
    resource: str
    before: str
    after: str
    # References that are broken in this attached database too are no conflict.
    earlier: str = "old"
    # Settling may have dropped some of the plan's changes, so its own views and triggers are in doubt too.
    is_settled: bool = False

    def run(self) -> None:
        """Merge. Raises Outdated if the source has changed what the plan did, and Conflict if a constraint breaks."""
        self._check()
        counters = schema.sequences(self.connection, "main")
        dropped, made = self._drop_and_make()
        for item in reversed(dropped):
            self.connection.execute(f"DROP {item.kind} IF EXISTS {quoted('main', item.name)}")
        for item in made:
            if item.kind == "table":
                self.connection.execute(item.sql)
        for table in self.changeset.whole:
            if f"table {table}" in self.changeset.schemas[self.after]:
                with self._constrained(table):
                    self._replace(table)
        for table, merge in self._in_place.items():
            with self._constrained(table):
                merge.write()
        # Triggers come back only now: their effects are already among the plan's rows.
        for item in sorted(made, key=lambda item: item.kind == "trigger"):
            if item.kind != "table":
                self._make(item)
        self._carry_counters(counters)
        for name, values in self.changeset.settings.items():
            self.connection.execute(f"PRAGMA main.{name} = {values[self.after]}")
        self._check_result()

    @cached_property
    def _source(self) -> Schema:
        return schema.read(self.connection, "main")

    @cached_property
    def _in_place(self) -> dict[str, TableMerge]:
        return {
            table: TableMerge(self.connection, self.changeset, table, self._source, self.before, self.after)
            for table in self.changeset.in_place
        }

    @cached_property
    def _rebuilt(self) -> set[str]:
        """The folded names of the tables and views that are dropped or made anew for a change of their definition."""
        items = [
            side[name] for name in self.changeset.redefined for side in self.changeset.schemas.values() if name in side
        ]
        altered = {schema.folded(table) for table in self.changeset.altered}
        return {item.table for item in items if item.kind in {"table", "view"}} - altered

    def _is_renewed(self, name: str, item: Item) -> bool:
        if item.kind == "table" and item.name in self._in_place:
            return False
        written = item.kind == "trigger" and item.table in self._written
        return (
            written
            or item.table in self._rebuilt
            or self.changeset.schemas["old"].get(name) != self.changeset.schemas["new"].get(name)
        )

    @cached_property
    def _written(self) -> set[str]:
        return {schema.folded(table) for table in (*self.changeset.merged, *self.changeset.whole)}

    def _drop_and_make(self) -> tuple[list[Item], list[Item]]:
        before, after = (self.changeset.schemas[side] for side in (self.before, self.after))
        return (
            [item for name, item in before.items() if self._is_renewed(name, item)],
            [item for name, item in after.items() if self._is_renewed(name, item)],
        )

    def _check(self) -> None:
        clashes, before = Clashes(self.resource), self.changeset.schemas[self.before]
        after, moved = self.changeset.schemas[self.after], set()
        for name, item in (after | before | self._source).items():
            if item.kind == "table" and item.name in self._in_place:
                has_moved = not alterations.fits(self._source.get(name), before[name], after[name])
            else:
                relied_on = self._is_renewed(name, item) or (item.kind == "table" and item.table in self._written)
                has_moved = relied_on and self._source.get(name) != before.get(name)
            if has_moved:
                clashes.add(
                    item.name if item.kind == "table" else item.table,
                    "schema_changed",
                    detail=None if item.kind == "table" else name,
                )
                moved.add(name)
        for table in self.changeset.whole:
            must_match = f"table {table}" in before.keys() - moved and table not in self.changeset.overwritten
            if must_match and differs(self.connection, table, "main", self.before):
                clashes.add(table, "table_changed")
        for table in self.changeset.emptied if self.before == "new" else ():
            if (
                f"table {table}" not in moved
                and self.connection.execute(f"SELECT 1 FROM {quoted('main', table)}").fetchone()
            ):
                clashes.add(table, "table_changed")
        for table, merge in self._in_place.items():
            if f"table {table}" not in moved:
                merge.check_columns(clashes)
                merge.check_rows(clashes)
        for name, values in self.changeset.settings.items():
            if schema.setting(self.connection, "main", name) != values[self.before]:
                clashes.add(name, "schema_changed")
        clashes.refuse()

    def _make(self, item: Item) -> None:
        try:
            with self._constrained(item.table):
                self.connection.execute(item.sql)
        except sqlite3.OperationalError as error:
            if not str(error).startswith(("no such table", "no such column")):
                raise
            clashes = Clashes(self.resource)
            clashes.add(item.table, "schema_changed", detail=f"{item.kind} {item.name}")
            raise clashes.error() from error

    def _replace(self, table: str) -> None:
        shape = schema.shape(self.connection, table, self.after)
        columns = listed([shape.rowid, *shape.columns] if shape.rowid else shape.columns)
        self.connection.execute(f"DELETE FROM {quoted('main', table)}")
        rows = f"SELECT {columns} FROM {quoted(self.after, table)}"
        # OR ABORT overrides a table's own ON CONFLICT, which could drop rows in silence.
        self.connection.execute(f"INSERT OR ABORT INTO {quoted('main', table)} ({columns}) {rows}")

    @contextmanager
    def _constrained(self, table: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise findings.broken_constraint(self.resource, table, str(error)) from error

    def _carry_counters(self, earlier: dict[str, int]) -> None:
        """Never set a counter back. A table that was dropped and made again has lost its own."""
        wanted = self.changeset.sequences if self.after == "new" else schema.sequences(self.connection, "old") | earlier
        now, tables = schema.sequences(self.connection, "main"), schema.tables(schema.read(self.connection, "main"))
        for table in {*self.changeset.sequences, *self.changeset.whole, *self.changeset.altered} & tables.keys():
            value = max(side.get(table, 0) for side in (earlier, wanted, now))
            if value != now.get(table, 0) and definitions.counts_ids(tables[table].sql):
                schema.set_sequence(self.connection, table, value)

    def _check_result(self) -> None:
        result, after = schema.read(self.connection, "main"), self.changeset.schemas[self.after]
        altered = {f"table {table}" for table in self.changeset.altered}
        for name in self.changeset.redefined:
            is_altered = name in altered and alterations.fits(result.get(name), after[name], after[name])
            if result.get(name) != after.get(name) and not is_altered:
                raise findings.unsupported(f"{name} does not come out as it is in the sandbox")
        clashes = Clashes(self.resource)
        for name, item in result.items():
            is_own = item == after.get(name)
            in_doubt = self.is_settled and name in self.changeset.redefined if is_own else self._rebuilt or altered
            for statement in self._uses(item, result) if in_doubt else ():
                try:
                    self.connection.execute(f"EXPLAIN {statement}").fetchall()
                except sqlite3.OperationalError as error:
                    if not is_about_the_sql(error):
                        raise
                    # The application brings its own functions.
                    if not str(error).startswith(functions.MISSING):
                        clashes.add(item.name, "schema_changed", detail=str(error))
                    break
        references.check(self.connection, self.changeset, self.before, self.after, self.earlier, clashes)
        clashes.refuse(Conflict)

    def _uses(self, item: Item, result: Schema) -> list[str]:
        """Return statements that compile only if the view or trigger still finds all that it names."""
        target = quoted("main", item.table)
        if item.kind == "view":
            return [f"SELECT * FROM {target}"]
        if item.kind == "trigger" and any(table.table == item.table for table in schema.tables(result).values()):
            columns = listed(schema.shape(self.connection, item.table, "main").columns)
            update = f"UPDATE {target} SET ({columns}) = ({columns})"
            return [f"INSERT INTO {target} DEFAULT VALUES", update, f"DELETE FROM {target}"]
        return []


@contextmanager
def locking(source: Path, **attached: Path) -> Iterator[sqlite3.Connection]:
    """Begin a transaction for a merge into a user's database, which is rolled back unless it is committed."""
    with watchdog.watching(), connect(source) as connection:
        connection.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
        attach(connection, **attached)
        connection.execute("BEGIN EXCLUSIVE")
        yield connection


@contextmanager
def writing(copy: Path, changes: Path, **snapshots: Path) -> Iterator[sqlite3.Connection]:
    """Begin a transaction for a merge into a database of the plan's own. It may alter `changes` too."""
    with connect(copy) as connection:
        connection.execute("PRAGMA foreign_keys = OFF")
        connection.execute("ATTACH ? AS changes", [f"{changes.as_uri()}?mode=rw"])
        attach(connection, **snapshots)
        connection.execute("BEGIN IMMEDIATE")
        yield connection
