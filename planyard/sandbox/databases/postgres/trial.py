"""Tries a plan's rows on the source behind those of other plans, in a transaction that is rolled back.

Only the writers of those very rows wait, and those of a table that a new one refers to. A write that slips in between
is met by the rehearsal of the whole batch, which locks the tables.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs
from psycopg import errors

from planyard.errors import Conflict
from planyard.sandbox.capabilities import CannotFollow
from planyard.sandbox.databases import changed_keys
from planyard.sandbox.databases.findings import Clashes
from planyard.sandbox.databases.postgres import catalog, patience, row_writing
from planyard.sandbox.databases.postgres.archive import Items
from planyard.sandbox.databases.postgres.changeset import Changeset, Sides, Snapshot
from planyard.sandbox.databases.postgres.merge import Merge
from planyard.sandbox.databases.postgres.rows import RowMerge
from planyard.sandbox.databases.postgres.server import ask


@dataclass(frozen=True, kw_only=True)
class Trial(Merge):
    """A rehearsal of a changeset behind the changeset `ahead`, whose old side has the source's present schema."""

    ahead: Changeset

    def fit(self) -> None:
        """Take the rows that are deleted already out of the changeset's files. Raises Conflict."""
        self._behind_the_others(partial(self._attempt, rehearsal=True))

    def refuse_changed_keys(self, frozen: dict[str, Sides], start: Snapshot) -> None:
        """Raise Conflict if a row of these tables only seems deleted on both sides, and has another key on one."""

        def look() -> None:
            clashes = Clashes(self.resource)
            for number, (table, sides) in enumerate(frozen.items()):
                rows = RowMerge.load(self.connection, number, sides["old"], sides["new"])
                rows.find_changed_keys(table, start.archive.rows(table), clashes)
            changed_keys.refuse(clashes)

        self._behind_the_others(look)

    def _lock(self) -> Items:
        return self.ahead.schemas["old"]

    def _behind_the_others(self, step: Callable[[], None]) -> None:
        def attempt() -> None:
            ask(self.connection, "BEGIN")
            try:
                self._write_those_ahead()
                step()
            finally:
                if not self.connection.broken:
                    ask(self.connection, "ROLLBACK")

        patience.retrying(self.copies.server.source, attempt)

    def _write_those_ahead(self) -> None:
        patience.wait_briefly(self.connection)
        ask(self.connection, "SET LOCAL session_replication_role = replica")
        catalog.see_extensions(self.connection)
        try:
            # Their temporary tables are numbered after the plan's own.
            for number, sides in enumerate(self.ahead.merged.values(), len(self.changeset.merged)):
                row_writing.write(RowMerge.load(self.connection, number, sides["old"], sides["new"]))
            if self.ahead.renewed:
                replace(self, changeset=structs.replace(self.ahead, merged={}))._attempt(rehearsal=True)  # noqa: SLF001
        except (errors.IntegrityError, Conflict) as error:
            raise CannotFollow("the plans ahead of it no longer fit the source") from error
