"""Keeps and reverts what an apply changed in PostgreSQL: its changeset, with the files of rows that lie beside it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from planyard.events.values import Difference
from planyard.sandbox.databases.names import listed
from planyard.sandbox.databases.postgres import catalog, deletions, enums, lines, preferring
from planyard.sandbox.databases.postgres.changeset import Changeset, differences
from planyard.sandbox.databases.postgres.snapshots import Snapshots
from planyard.sandbox.databases.revert import CHANGESET, LandedChanges
from planyard.sandbox.databases.sandbox import ORIGIN
from planyard.sandbox.host import disk


@dataclass(frozen=True)
class PostgresLanded(LandedChanges):
    """The kept changes of an apply to PostgreSQL. They are merged into the sandbox of the plan that reverts it."""

    snapshots: Snapshots

    def create(self) -> list[str]:
        warnings = super().create()
        if self._is_empty:
            return warnings
        landed = self._changeset()
        added = {
            change.item.label: {column.name: change.fills.get(column.name) for column in change.added}
            for change in landed.alterations("old", "new").values()
        }
        disk.save(self.snapshots.removable_columns, added)
        return [*warnings, enums.stays(landed.enum_values)] if landed.enum_values else warnings

    def _fit_as_landed(self, frozen: Path, attempt: Path, left_out: Mapping[str, Sequence[int]]) -> None:
        disk.save(attempt / CHANGESET, deletions.leave_out(frozen, attempt, left_out))

    def _keep_changes(self, attempt: Path) -> None:
        found = disk.load(attempt / CHANGESET, Changeset)
        for number, sides in enumerate((found.merged | found.whole).values()):
            for side, rows in sides.items():
                os.link(rows.file, self.folder / (name := f"{number}-{side}.rows"))
                rows.file = name
        disk.save(self.folder / CHANGESET, found)

    def _differences(self, scratch: Path) -> list[Difference]:
        return differences(self._changeset(), scratch)

    def _force_rows(self, scratch: Path) -> None:
        landed, copy = self._changeset(), self.snapshots.aimed_at_copy()
        if not landed.merged:
            return
        sides = ("old", "new")
        rows = Changeset(
            dict.fromkeys(sides, landed.schemas["new"]),
            renewed=[],
            merged=landed.merged,
            sequences={side: {} for side in sides},
            refreshed={side: [] for side in sides},
        )
        with copy.server.connect(copy.name) as connection:
            preferring.refuse_keys_moved_on(connection, rows.merged, self.sandbox.name)
        preferring.settle(copy, rows, scratch, "plan")
        preferring.merge(copy, rows, scratch, self.sandbox.name, *sides)
        origin = self.snapshots.saved(ORIGIN).archive
        with copy.server.connect(copy.name) as connection:
            shapes = catalog.shapes(connection)
            for table in rows.merged:
                shape = shapes[table]
                lines.unload(connection, f"SELECT {listed(shape.columns)} FROM ONLY {shape.name}", origin.rows(table))

    def _merge_backwards(self, scratch: Path) -> None:
        preferring.merge(self.snapshots.aimed_at_copy(), self._changeset(), scratch, self.sandbox.name, "new", "old")

    def _changeset(self) -> Changeset:
        found = disk.load(self.folder / CHANGESET, Changeset)
        for sides in (found.merged | found.whole).values():
            for rows in sides.values():
                rows.file = str(self.folder / rows.file)
        return found
