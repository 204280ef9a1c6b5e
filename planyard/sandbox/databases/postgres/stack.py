"""Stacks plans' rows on PostgreSQL. Each is tried on the source itself, as a copy would cost a dump and a restore."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planyard.events.values import Applied
from planyard.sandbox.capabilities import CannotFollow
from planyard.sandbox.databases.findings import Clashes, Outdated
from planyard.sandbox.databases.postgres import changeset, combining, deletions, nesting, schema_conflicts
from planyard.sandbox.databases.postgres.archive import Items
from planyard.sandbox.databases.postgres.changeset import Changeset
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.merge import Merge
from planyard.sandbox.databases.postgres.server import Server, ask
from planyard.sandbox.databases.postgres.snapshots import Snapshots
from planyard.sandbox.databases.postgres.trial import Trial
from planyard.sandbox.databases.revert import CHANGESET, FROZEN_CHANGES
from planyard.sandbox.databases.sandbox import DatabaseSandbox, as_applied
from planyard.sandbox.databases.stack import Part, RowStack
from planyard.sandbox.host import disk


class PostgresStack(RowStack):
    """A stack on a PostgreSQL database, which `copies` has as its source."""

    def __init__(self, leader: DatabaseSandbox[Any], copies: Copies) -> None:
        super().__init__(leader)
        self._copies = copies
        # The source's schema, which is dumped once for all the plans.
        self._schema: Items | None = None
        # The changesets that have been read, by their folders.
        self._loaded: dict[Path, Changeset] = {}

    def _check_can_follow(self, ahead: Sequence[DatabaseSandbox[Any]], plan: DatabaseSandbox[Any]) -> None:
        if plan.resource.source != self._leader.resource.source:  # its role may have other rights than the leader's
            raise CannotFollow("it reaches the database by another URL than the leader does")
        if reason := combining.obstacle([self._load(each.records / FROZEN_CHANGES) for each in (*ahead, plan)]):
            raise CannotFollow(reason)

    def _fit(self, ahead: Sequence[Part], plan: DatabaseSandbox[Any], folder: Path) -> Applied:
        if self._schema is None:
            self._schema = self._dump_schema(self._copies)
        schema, server, frozen = self._schema, self._copies.server, self._load(plan.records / FROZEN_CHANGES)
        # Whether one must fire for a plan's DDL depends on that plan's sandbox.
        if frozen.renewed and any(item.kind == "EVENT TRIGGER" for item in schema.values()):
            raise CannotFollow("the source has an event trigger, so a change of its schema lands by itself")
        others = combining.combine([self._load(part.folder) for part in ahead], schema, self._folder)
        self._check_schema(plan, others.schemas["new"])
        found = self._loaded[folder] = deletions.copy_to_fit(plan.records / FROZEN_CHANGES, folder)
        with server.locking_source() as connection:
            trial = Trial(connection, self._copies, found, schema, folder, plan.name, "old", "new", ahead=others)
            trial.fit()
            if gone := deletions.left_out(frozen, found):
                start = Snapshots(plan, server).saved(plan.current_start)
                trial.refuse_changed_keys({table: frozen.merged[table] for table in gone}, start)
        return as_applied(changeset.differences(found, folder), [], gone)

    def _combine(self, parts: Sequence[Part], aimed: DatabaseSandbox[Any], attempt: Path) -> None:
        copies = self._copies if aimed is self._leader else Copies(Server(aimed.target), self._copies.name)
        schema = self._dump_schema(copies)
        for part in parts:
            self._check_schema(part.sandbox, schema)
        found = combining.combine([self._load(part.folder) for part in parts], schema, attempt)
        sizes = _sizes(found)
        with copies.server.locking_source() as connection:
            ask(connection, "BEGIN")
            Merge(connection, copies, found, schema, attempt, aimed.name, "old", "new").run(rehearsal=True)
        # A gate's copy is thrown away, so there it does not matter whose deletion a row was.
        if aimed is self._leader and _sizes(found) != sizes:
            raise Outdated("the source has meanwhile deleted rows that a plan deletes too", hint="apply again")
        disk.flush(list(attempt.glob("*rows")))
        disk.save(attempt / CHANGESET, found)

    def _forget_source(self) -> None:
        super()._forget_source()
        self._schema = None

    def _check_schema(self, plan: DatabaseSandbox[Any], schema: Items) -> None:
        """Raise Conflict unless all that the plan changes or adds is in this schema as it was in the plan's start."""
        clashes, origin = Clashes(plan.name), nesting.source_schema(Snapshots(plan, self._copies.server))
        schema_conflicts.find(self._load(plan.records / FROZEN_CHANGES), "old", origin, schema, (), clashes)
        clashes.refuse()

    def _dump_schema(self, copies: Copies) -> Items:
        return copies.dump(copies.server.source, self._folder / "source", rows=False).schema

    def _load(self, folder: Path) -> Changeset:
        if folder not in self._loaded:
            self._loaded[folder] = disk.load(folder / CHANGESET, Changeset)
        return self._loaded[folder]


def _sizes(found: Changeset) -> list[int]:
    return [Path(sides["old"].file).stat().st_size for sides in found.merged.values()]
