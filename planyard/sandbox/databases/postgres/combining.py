"""Combines the changesets of several plans, which change rows and add things of their own, into one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from planyard.sandbox.databases import changed_keys
from planyard.sandbox.databases.postgres.archive import Item, Items
from planyard.sandbox.databases.postgres.changeset import Changeset, Rows, Sides

# A batch's rows are combined in memory, and each plan that joins is tried behind all of them.
MOST_BYTES = 4 << 20
_SIDES = ("old", "new")


def obstacle(changesets: Sequence[Changeset]) -> str | None:
    """Say why these changesets cannot be combined, if they cannot."""
    if not all(map(_only_adds, changesets)):
        return "a change to the schema that is there, to a whole table or to a materialized view lands by itself"
    tables = [(table, sides) for each in changesets for table, sides in each.merged.items()]
    shapes = {table: sides["old"].shape for table, sides in tables}
    if any(sides["old"].shape != shapes[table] for table, sides in tables):
        return "the plans know one table with different columns"
    if any(changed_keys.holds_a_version(shape.columns) for shape in shapes.values()):
        return "a migration tool's version must be checked just before it lands"
    files = [
        rows.file for each in changesets for sides in (each.merged | each.whole).values() for rows in sides.values()
    ]
    if sum(Path(file).stat().st_size for file in files) > MOST_BYTES:
        return "the plans have too many rows for one transaction"
    return None


def combine(changesets: Sequence[Changeset], schema: Items, folder: Path) -> Changeset:
    """Return the change that these make one after another, to a source with this schema. Its rows go to the folder."""
    tables: dict[str, list[Sides]] = {}
    for each in changesets:
        for table, sides in each.merged.items():
            tables.setdefault(table, []).append(sides)
    added = {name: each.schemas["new"][name] for each in changesets for name in each.renewed}
    filled = [(table, sides["new"]) for each in changesets for table, sides in each.whole.items()]
    return Changeset(
        {"old": schema, "new": schema | added},
        renewed=list(added),
        whole={
            table: {"new": Rows(rows.shape, str(shutil.copyfile(rows.file, folder / f"{number}-added.rows")))}
            for number, (table, rows) in enumerate(filled)
        },
        merged={table: _rows(steps, folder, number) for number, (table, steps) in enumerate(tables.items())},
        sequences={"old": {}, "new": _furthest(changesets, schema | added)},
        refreshed={side: [] for side in _SIDES},
    )


def _only_adds(found: Changeset) -> bool:
    """Say whether a changeset leaves the definitions that are there alone, and replaces no table's rows.

    Any other DDL would be run again for each plan behind it, while it keeps the application from a table in use.
    """
    old, new = (found.schemas[side] for side in _SIDES)

    def stands_apart(item: Item) -> bool:
        of_a_new_table = item.kind == "FK CONSTRAINT" and item.label.startswith(tuple(f"{t} " for t in found.whole))
        on_a_table = any(name in old and old[name].kind == "TABLE" for name in item.needs)
        return item.kind == "VIEW" or of_a_new_table or not on_a_table

    replaces = found.altered or any("old" in sides for sides in found.whole.values()) or any(found.refreshed.values())
    return not replaces and all(name not in old and stands_apart(new[name]) for name in found.renewed)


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
