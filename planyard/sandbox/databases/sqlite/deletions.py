"""Notes which of a plan's deletions the source had made too, by their places in the order of each table's key."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from planyard.sandbox.databases.names import listed, matching
from planyard.sandbox.databases.sqlite.changeset import Changeset
from planyard.sandbox.databases.sqlite.connections import attach, connect
from planyard.sandbox.databases.sqlite.differing import Merged, count

_PLACE = '"planyard place"'


def left_out(changeset: Changeset, frozen: Path, fitted: Path) -> dict[str, list[int]]:
    """Return, by table, the places of the old rows that one file of changes has and its fitted copy lacks."""
    places = {}
    with connect(frozen, "ro&immutable=1") as connection:
        attach(connection, changes=fitted)
        for table, merged in changeset.merged.items():
            if count(connection, _own(merged)) != count(connection, merged.rows("old")):
                kept = f"SELECT 1 FROM {merged.rows('old')} k WHERE {matching(merged.shape.key, 'k', 'r')}"
                found = connection.execute(f"SELECT {_PLACE} FROM ({_numbered(merged)}) r WHERE NOT EXISTS ({kept})")
                places[table] = [place for (place,) in found]
    return places


def leave_out(changeset: Changeset, changes: Path, places: Mapping[str, Sequence[int]]) -> None:
    """Take the old rows at these places out of a copy of the frozen file of changes."""
    with connect(changes) as connection:
        for table, gone in places.items():
            merged = changeset.merged[table]
            key = listed(merged.shape.key)
            keys = f"SELECT {key} FROM ({_numbered(merged)}) WHERE {_PLACE} IN (SELECT value FROM json_each(?))"
            connection.execute(f"DELETE FROM {_own(merged)} WHERE ({key}) IN ({keys})", [json.dumps(gone)])


def _own(merged: Merged) -> str:
    return f"main.old_{merged.number}"


def _numbered(merged: Merged) -> str:
    key = listed(merged.shape.key)
    return f"SELECT {key}, row_number() OVER (ORDER BY {key}) AS {_PLACE} FROM {_own(merged)}"
