"""Stacks plans on SQLite by merging them one by one into a copy of the source, which is made once for the batch.

The batch's change is then the difference between that copy before and after, so writers wait for only one merge.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planyard.drivers.sqlite import PREFIX
from planyard.events.values import Applied
from planyard.sandbox.databases.revert import CHANGESET
from planyard.sandbox.databases.sandbox import NOTHING, DatabaseSandbox
from planyard.sandbox.databases.sqlite import connections, preferring, watchdog
from planyard.sandbox.databases.sqlite.changeset import Changeset, comparing
from planyard.sandbox.databases.sqlite.connections import attach, connect
from planyard.sandbox.databases.sqlite.merge import Merge, locking
from planyard.sandbox.databases.sqlite.revert import extract_whole_tables
from planyard.sandbox.databases.sqlite.snapshots import Snapshots
from planyard.sandbox.databases.stack import Part, RowStack
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN


def sides_of(sandbox: DatabaseSandbox[Any], attempt: Path) -> dict[str, Path]:
    """Return the databases "old" and "new" of an attempt: a batch's own, or else the plan's snapshots."""
    if (attempt / "old.db").exists():
        return {side: attempt / f"{side}.db" for side in ("old", "new")}
    saved = Snapshots(sandbox, sandbox.place).saved
    return {"old": saved(sandbox.current_start), "new": saved(FROZEN)}


class SqliteStack(RowStack):
    """A stack on a SQLite file. Any change can follow any other."""

    def __init__(self, leader: DatabaseSandbox[Any]) -> None:
        super().__init__(leader)
        # The parts that the stage holds, or None if it must be made anew.
        self._staged: list[Part] | None = None

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        if any(disk.load(part.folder / CHANGESET, Changeset).altered for part in self._parts):
            self._forget_source()  # since a warning counts the rows that get a new column's default
        return super().prepare(count, attempt)

    def _fit(self, ahead: Sequence[Part], plan: DatabaseSandbox[Any], folder: Path) -> Applied:
        # The plan's own merge is rolled back, as another of its resources may yet keep it out of the batch.
        return plan.aimed_at(f"{PREFIX}{self._stage(ahead)}").prepare_apply(folder, "")

    def _combine(self, parts: Sequence[Part], aimed: DatabaseSandbox[Any], attempt: Path) -> None:
        stage = self._stage(parts)
        with comparing(attempt, self._base, stage, ()) as comparison:
            changeset = comparison.changeset()
        if changeset.is_empty:
            disk.write(attempt / NOTHING, b"")
            return
        os.link(self._base, attempt / "old.db")
        extract_whole_tables(changeset, "new", stage, attempt / "new.db")
        source = Path(aimed.target.removeprefix(PREFIX))
        with locking(source, changes=attempt / "changes.db", **sides_of(aimed, attempt)) as connection:
            preferring.refuse_changed_keys(connection, changeset, "main", aimed.name)
            Merge(connection, changeset, aimed.name, "old", "new").run()
        disk.flush([attempt / "changes.db", attempt / "new.db"])
        disk.save(attempt / CHANGESET, changeset)

    def _forget_source(self) -> None:
        super()._forget_source()
        self._staged = None
        connections.remove(self._base)

    @property
    def _base(self) -> Path:
        """The copy of the source that the plans are fitted to. Attempts link to it, so it is never written to."""
        return self._folder / "base.db"

    def _stage(self, parts: Sequence[Part]) -> Path:
        """Return a database that holds the base with just these parts merged in."""
        stage, staged, self._staged = self._folder / "stage.db", self._staged, None
        if not self._base.exists():
            with watchdog.watching():
                connections.copy(Path(self._leader.target.removeprefix(PREFIX)), self._base)
        if staged is None or staged != list(parts[: len(staged)]):
            connections.remove(stage)
            shutil.copyfile(self._base, stage)
            staged = []
        for part in parts[len(staged) :]:
            with connect(stage) as connection:
                connection.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF")
                attach(connection, changes=part.folder / "changes.db", **sides_of(part.sandbox, part.folder))
                connection.execute("BEGIN")
                Merge(connection, disk.load(part.folder / CHANGESET, Changeset), part.sandbox.name, "old", "new").run()
                connection.commit()
        self._staged = list(parts)
        return stage
