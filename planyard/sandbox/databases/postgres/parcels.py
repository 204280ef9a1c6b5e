"""Packs a PostgreSQL changeset for another host, with no more of the snapshots than a merge of it reads."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from planyard.sandbox.databases.packing import Packing
from planyard.sandbox.databases.postgres.changeset import Changeset, Rows, Snapshot
from planyard.sandbox.databases.revert import CHANGESET
from planyard.sandbox.host import disk


def add_changeset(packed: Packing, folder: Path, into: str) -> Changeset | None:
    """Add the changeset in a folder, if it has one, and return it. All its rows come to lie beside it."""
    if not (folder / CHANGESET).exists():
        return None
    found = disk.load(folder / CHANGESET, Changeset)
    for number, rows in enumerate(_rows(found)):
        file = Path(rows.file)
        # Two dumps can have files of the same name.
        rows.file = file.name if file.parent == folder else f"packed-{number}.rows"
        packed.add(f"{into}/{rows.file}", file)
    packed.add(f"{into}/{CHANGESET}", msgspec.msgpack.encode(found))
    return found


def settle_changeset(folder: Path) -> None:
    """Have a changeset that has just been unpacked name its rows by their paths on this host."""
    if (folder / CHANGESET).exists():
        found = disk.load(folder / CHANGESET, Changeset)
        for rows in _rows(found):
            rows.file = str(folder / rows.file)
        disk.save(folder / CHANGESET, found)


def add_snapshot(packed: Packing, snapshot: Snapshot, into: str, tables: Collection[str] = ()) -> None:
    """Add a snapshot's schema, and the rows of only these tables."""
    files = [item.file for table, item in snapshot.archive.tables.items() if table in tables]
    packed.add_matching(snapshot.folder, "toc.dat", "facts", *files, into=into)


def altered_tables(found: Changeset | None) -> list[str]:
    return [change.item.label for change in found.alterations("old", "new").values()] if found else []


def _rows(found: Changeset) -> list[Rows]:
    return [rows for tables in (found.merged, found.whole) for sides in tables.values() for rows in sides.values()]
