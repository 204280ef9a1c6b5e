"""Combines the changesets of several plans, which change only rows and sequences, into one."""

from collections.abc import Sequence
from pathlib import Path

from planyard.sandbox.databases import changed_keys
from planyard.sandbox.databases.postgres.archive import Items
from planyard.sandbox.databases.postgres.changeset import Changeset, Rows, Sides

# A batch's rows are combined in memory, and each plan that joins is tried behind all of them.
MOST_BYTES = 4 << 20
_SIDES = ("old", "new")


def obstacle(changesets: Sequence[Changeset]) -> str | None:
    """Say why these changesets cannot be combined, if they cannot."""
    # A merge checks the source's schema by a dump, which cannot see DDL that is not committed.
    if any(each.redefined or each.whole or any(each.refreshed.values()) for each in changesets):
        return "a change of the schema, of a whole table or of a materialized view shares no transaction"
    tables = [(table, sides) for each in changesets for table, sides in each.merged.items()]
    shapes = {table: sides["old"].shape for table, sides in tables}
    if any(sides["old"].shape != shapes[table] for table, sides in tables):
        return "the plans know one table with different columns"
    if any(changed_keys.holds_a_version(shape.columns) for shape in shapes.values()):
        return "a migration tool's version must be checked just before it lands"
    if sum(Path(rows.file).stat().st_size for _, sides in tables for rows in sides.values()) > MOST_BYTES:
        return "the plans have too many rows for one transaction"
    return None


def combine(changesets: Sequence[Changeset], schema: Items, folder: Path) -> Changeset:
    """Return the change that these make one after another, to a source with this schema. Its rows go to the folder."""
    tables: dict[str, list[Sides]] = {}
    for each in changesets:
        for table, sides in each.merged.items():
            tables.setdefault(table, []).append(sides)
    return Changeset(
        dict.fromkeys(_SIDES, schema),
        renewed=[],
        merged={table: _rows(steps, folder, number) for number, (table, steps) in enumerate(tables.items())},
        sequences={"old": {}, "new": _furthest(changesets, schema)},
        refreshed={side: [] for side in _SIDES},
    )


def _rows(steps: Sequence[Sides], folder: Path, number: int) -> Sides:
    old: list[bytes] = []
    new: dict[bytes, None] = {}
    for sides in steps:
        with Path(sides["old"].file).open("rb") as gone, Path(sides["new"].file).open("rb") as come:
            for row in gone:
                if row in new:  # an earlier plan has written it, so the source never sees it
                    del new[row]
                else:
                    old.append(row)
            new |= dict.fromkeys(come)
    files = {side: folder / f"{number}-{side}.rows" for side in _SIDES}
    for side, rows in zip(_SIDES, (old, new), strict=True):
        files[side].write_bytes(b"".join(rows))
    return {side: Rows(steps[0][side].shape, str(file)) for side, file in files.items()}


def _furthest(changesets: Sequence[Changeset], schema: Items) -> dict[str, tuple[int, bool]]:
    falling = {item.in_sql for item in schema.values() if item.kind == "SEQUENCE" and "INCREMENT BY -" in item.create}
    reached: dict[str, tuple[int, bool]] = {}
    for each in changesets:
        for sequence, position in each.sequences["new"].items():
            other, sign = reached.get(sequence, position), -1 if sequence in falling else 1
            if (sign * position[0], position[1]) >= (sign * other[0], other[1]):
                reached[sequence] = position
    return reached
