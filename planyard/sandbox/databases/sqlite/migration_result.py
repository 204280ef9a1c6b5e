"""Finds what a `migrate` command changed in a SQLite database."""

import sqlite3
from pathlib import Path

from planyard.events.values import Difference
from planyard.sandbox.databases import findings
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.sqlite import definitions, schema
from planyard.sandbox.databases.sqlite.connections import connect, is_about_the_sql
from planyard.sandbox.databases.sqlite.differing import differs
from planyard.sandbox.migrating import Migrated

_SIDES = ("old", "main")


def between(old: Path, new: Path) -> Migrated:
    """Compare two databases. Content counts, not writes: a tool with nothing to do may still set and clear a lock."""
    with connect(new) as connection:
        connection.execute("ATTACH ? AS old", [f"{old.as_uri()}?mode=rw"])
        before, after = (schema.read(connection, side) for side in _SIDES)
        settings = [
            (name, str(schema.setting(connection, "old", name)), str(schema.setting(connection, "main", name)))
            for name in schema.SETTINGS
        ]
        shown = redefined(before, after) + findings.schema_differences([one for one in settings if one[1] != one[2]])
        return Migrated(changed=bool(shown) or _rows_differ(connection, list(schema.tables(after))), differences=shown)


def redefined(old: schema.Schema, new: schema.Schema) -> list[Difference]:
    """Describe the tables, indexes, views and triggers that were made, changed or dropped."""
    before, after = ({name: item.sql for name, item in side.items()} for side in (old, new))
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return findings.schema_differences([(name, _shown(name, before), _shown(name, after)) for name in names])


def _shown(name: str, statements: dict[str, str]) -> str | None:
    sql = statements.get(name)
    return definitions.in_lines(sql) if sql and name.startswith("table ") else sql


def _rows_differ(connection: sqlite3.Connection, tables: list[str]) -> bool:
    def counts(side: str) -> list[int]:
        # NOT INDEXED, as an index may need a collation that only the application has.
        return [connection.execute(f"SELECT count(*) FROM {quoted(side, t)} NOT INDEXED").fetchone() for t in tables]

    if schema.sequences(connection, "old") != schema.sequences(connection, "main"):
        return True
    try:
        # Counts first, as writers may be waiting, and most tools add a row to their history.
        return counts("old") != counts("main") or any(differs(connection, table, *_SIDES) for table in tables)
    except sqlite3.OperationalError as error:
        if not is_about_the_sql(error):
            raise
    # The rows cannot be compared without the application's own collations or functions.
    return any(_rows_as_stored_differ(connection, table) for table in tables)


def _rows_as_stored_differ(connection: sqlite3.Connection, table: str) -> bool:
    stored = connection.execute("SELECT name FROM pragma_table_xinfo(?, 'main') WHERE hidden != 2", [table])
    values = ", ".join(f"quote({quoted(name)})" for (name,) in stored.fetchall())
    try:
        old, new = (connection.execute(f"SELECT {values} FROM {quoted(side, table)} NOT INDEXED") for side in _SIDES)
        return any(row != new.fetchone() for row in old) or new.fetchone() is not None
    except sqlite3.OperationalError as error:
        if not is_about_the_sql(error):
            raise
        return True  # it cannot even be read, and to assume a change loses no migration
