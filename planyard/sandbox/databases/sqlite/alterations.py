"""Recognises a table that has only gained columns, or only lost some, whether by ALTER or by being rebuilt."""

import sqlite3
from collections.abc import Collection
from contextlib import closing

import msgspec

from planyard.sandbox.databases.names import matching, quoted
from planyard.sandbox.databases.sqlite import definitions, schema
from planyard.sandbox.databases.sqlite.connections import is_about_the_sql
from planyard.sandbox.databases.sqlite.schema import Item, Shape


class Defaults(msgspec.Struct):
    """What some stored columns hold in a row that was written without them, as SQL literals.

    A column that is `lacking` a default has NULL here. It is NOT NULL without one, or its default is not constant.
    """

    values: dict[str, str] = {}
    lacking: list[str] = []

    def held_by(self, row: str) -> str:
        """Return the condition that a row has just these values."""
        tests = [f"{row}.{quoted(name)} IS {value} COLLATE BINARY" for name, value in self.values.items()]
        return f"0 NOT IN ({', '.join(tests)})"


class Altered(msgspec.Struct):
    """A table whose definition changes in place. The side `wide`, "old" or "new", has columns that the other lacks."""

    wide: str
    defaults: Defaults
    # Columns that may have got their place, and their name, from another by renaming.
    doubtful: list[str]
    # For each added column that stands where one like it stood, the name of that one. It may be that one, renamed.
    displaced: dict[str, str] = {}
    # Pairs of a dropped column and a remaining one of the same definition. The first may have taken the second's name.
    twins: list[tuple[str, str]] = []

    @property
    def narrow(self) -> str:
        return "old" if self.wide == "new" else "new"

    def shape(self, connection: sqlite3.Connection, table: str) -> Shape:
        """Describe the table with the columns of its wide side, and a key that both sides have."""
        wide, narrow = (
            schema.shape(connection, table, self.wide),
            schema.shape(connection, table, self.narrow, self.wide),
        )
        return msgspec.structs.replace(narrow, columns=wide.columns, untyped=wide.untyped)

    def may_be_renamed(self, connection: sqlite3.Connection, table: str, key: list[str]) -> bool:
        """Say whether a column may be another under a new name, as the earlier rows do not rule that out."""
        if not all(_has_stayed(connection, table, key, dropped, kept) for dropped, kept in self.twins):
            return True
        is_earlier = f"EXISTS (SELECT 1 FROM {quoted('old', table)} o WHERE {matching(key, 'o', 'n')})" if key else "1"
        earlier = f"SELECT 1 FROM {quoted('new', table)} n WHERE {is_earlier}"
        return not all(
            connection.execute(f"{earlier} AND n.{quoted(added)} IS NOT n.{quoted(name)} LIMIT 1").fetchone()
            for added, name in self.displaced.items()
        )

    def padded(self, table: str, side: str, shape: Shape) -> str:
        """Return what to select from for one side's rows, with the defaults in the columns that it lacks."""
        if side == self.wide:
            return quoted(side, table)
        names = [shape.rowid, *shape.columns] if shape.rowid else shape.columns
        columns = [f"{self.defaults.values.get(name, f't.{quoted(name)}')} AS {quoted(name)}" for name in names]
        return f"(SELECT {', '.join(columns)} FROM {quoted(side, table)} t)"


def between(connection: sqlite3.Connection, old: Item, new: Item) -> Altered | None:
    """Describe the change between a table's two definitions, if it can be made in place."""
    sides = {"old": definitions.parse(old.sql), "new": definitions.parse(new.sql)}
    for narrow, wide in (("old", "new"), ("new", "old")):
        if (added := sides[narrow].added_in(sides[wide])) is not None:
            in_one_place = zip(sides[narrow].columns.items(), sides[wide].columns.items(), strict=False)
            alike = {other: name for (name, column), (other, its) in in_one_place if name != other and column == its}
            displaced = {other: name for other, name in alike.items() if other in added and wide == "new"}
            dropped = {name: sides["old"].columns[name] for name in added if wide == "old"}
            remaining = sides["new"].columns.items()
            twins = [(name, other) for name, column in dropped.items() for other, its in remaining if column == its]
            return Altered(wide, defaults(connection, wide, new, added), list(alike.values()), displaced, twins)
    return None


def fits(source: Item | None, before: Item, after: Item) -> bool:
    """Say whether the source's table is still as `before` has it, but for added columns that `after` has not too."""
    if source is None or source.is_virtual:
        return False
    if source == before:
        return True
    added = definitions.parse(before.sql).added_in(definitions.parse(source.sql))
    taken = {schema.folded(name) for name in definitions.parse(after.sql).columns}
    return added is not None and taken.isdisjoint(map(schema.folded, added))


def defaults(connection: sqlite3.Connection, database: str, table: Item, columns: Collection[str]) -> Defaults:
    """Find the defaults of those among these columns that are stored."""
    found = Defaults()
    described = connection.execute(
        'SELECT name, type, "notnull", dflt_value FROM pragma_table_xinfo(?, ?) WHERE NOT hidden',
        [table.name, database],
    ).fetchall()
    for name, declared, is_required, default in described:
        if name in columns:
            keeps_type = declared.upper() == "ANY" and "strict" in definitions.parse(table.sql).options.words
            value = _constant("" if keeps_type else declared, default or "NULL")
            found.values[name] = value or "NULL"
            found.lacking += [name] * (value is None or (value == "NULL" and is_required))
    return found


def _has_stayed(connection: sqlite3.Connection, table: str, key: list[str], dropped: str, kept: str) -> bool:
    """Say whether, of the rows that differed in the two columns, some still have `kept` and none has `dropped` in it.

    A table without a key changes in place only if its rows are as they were, so the old ones stand for the new.
    """
    rows, theirs, own = f"{quoted('old', table)} o", f"o.{quoted(dropped)}", f"o.{quoted(kept)}"
    if key:
        rows += f" JOIN {quoted('new', table)} n ON {matching(key, 'n', 'o')}"
    present = f"n.{quoted(kept)}" if key else own
    query = f"SELECT 1 FROM {rows} WHERE {own} IS NOT {theirs} COLLATE BINARY AND {present} IS"
    stayed, moved = (connection.execute(f"{query} {was} COLLATE BINARY LIMIT 1").fetchone() for was in (own, theirs))
    return bool(stayed and not moved)


def _constant(declared: str, default: str) -> str | None:
    """Have SQLite work a default out, with its column's affinity. It adds a column only if that is constant."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as probe:
        probe.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        # The pragma drops an expression's brackets, and a bare word is text only without them.
        for spelt in (f"({default}\n)", default):
            try:
                probe.execute(f"ALTER TABLE t ADD c {quoted(declared) if declared else ''} DEFAULT {spelt}")
            except sqlite3.OperationalError as error:
                if not is_about_the_sql(error):
                    raise
                continue
            value, literal = probe.execute("SELECT c, quote(c) FROM t").fetchone()
            # Older versions quote an infinity as a bare word.
            return literal.replace("Inf", "9e999") if isinstance(value, float) else str(literal)
    return None
