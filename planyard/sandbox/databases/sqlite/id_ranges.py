"""Gives a sandbox's AUTOINCREMENT counters a range of their own, so that plans do not hand out the same ids."""

import sqlite3
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from planyard.drivers.sqlite import PREFIX
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.sandbox import DEADLINE_SECONDS, DatabaseSandbox
from planyard.sandbox.databases.sqlite import definitions, schema
from planyard.sandbox.databases.sqlite.connections import connect
from planyard.sandbox.host import disk, locks
from planyard.sandbox.host.ledger import Page

GAP = 100_000
NOTE = "id-ranges"
_LARGEST = 2**63 - 1

# For each table, the first value of each of its ranges, with the counter that it took the place of.
Starts = dict[str, dict[int, int]]


class _Note(msgspec.Struct):
    source: str
    starts: Starts


@dataclass(frozen=True)
class IdRanges:
    """The ranges of one sandbox. A note in its records holds them, and shows other plans that it is open."""

    sandbox: DatabaseSandbox[sqlite3.Connection]

    @property
    def starts(self) -> Starts:
        return disk.load(self._note, _Note).starts if self._note.exists() else {}

    def spread(
        self, copy: Path, excluded: Collection[str], inherited: Starts | None = None, *, is_of_plan: bool = False
    ) -> None:
        """Move a new copy's counters ahead, if that is called for. Earlier ranges stay held, as rows have their ids.

        A copy of another plan's sandbox (`is_of_plan`) lacks what has landed meanwhile, so it also passes the source's.
        """
        resource, site = self.sandbox.resource, self.sandbox.site
        if site.is_for_gate or not resource.apply:
            return
        landed = self._source_counters() if is_of_plan and resource.id_ranges is not False else {}
        # In a fleet they are read beforehand, as all hosts wait while the ledger is held.
        counters = _counters(copy, excluded) if site.ledger else None
        with locks.hold(site.home.locks / NOTE, patience=DEADLINE_SECONDS, inherit=False), self._page() as page:
            others, own, moves = self._others(), inherited or self.starts, {}
            # One that has committed is as good as ended, and needs no room.
            is_shared = any(not (folder / self.sandbox.committing.name).exists() for folder in others)
            is_shared = is_shared or page.has_other_open_plans or bool(self.sandbox.into)
            if (own or is_shared) if resource.id_ranges is None else resource.id_ranges:
                for table, (counter, highest) in (counters or _counters(copy, excluded)).items():
                    taken = {start for starts in others.values() for start in starts.get(table, ())}
                    used = max(counter, highest, landed.get(table) or 0)
                    start = max((used // GAP + 2) * GAP, *own.get(table, ()), 0)
                    while start in taken or (table, start) in page.taken:
                        start += GAP
                    if start + GAP < _LARGEST:
                        held = own.setdefault(table, {})
                        held[start] = held.get(start, held.get(counter, counter))
                        moves[table] = start
            disk.save(self._note, _Note(resource.source, own))
            page.hold(own)
        if moves:
            with connect(copy) as connection:
                connection.execute("BEGIN IMMEDIATE")
                for table, start in moves.items():
                    schema.set_sequence(connection, table, start)
                connection.commit()

    def take_over(self, ranges: Starts) -> None:
        """Hold a child's ranges too, as its rows are about to come here with ids from them."""
        with locks.hold(self.sandbox.site.home.locks / NOTE, patience=DEADLINE_SECONDS, inherit=False):
            if self._note.exists():  # a scratch copy has none, and its rows meet no other plan's
                note = disk.load(self._note, _Note)
                note.starts |= {table: held | note.starts.get(table, {}) for table, held in ranges.items()}
                disk.save(self._note, note)
                with self._page() as page:
                    page.hold(note.starts)

    def restore(self, starts: Starts, *, is_open: bool) -> None:
        """Note the ranges that the plan has had on another host. They are held here only if it `is_open` here."""
        if self.sandbox.resource.apply or starts:
            name = NOTE if is_open else f"{NOTE}.released"
            disk.save(self.sandbox.records / name, _Note(self.sandbox.resource.source, starts))

    def release(self) -> None:
        """Give the ranges up, once the source's counters have passed the ids that were used."""
        # A gate's copy is merged into with these same records, under another source.
        if self._note.exists() and disk.load(self._note, _Note).source == self.sandbox.resource.source:
            self._note.replace(self._note.with_suffix(".released"))

    @property
    def _note(self) -> Path:
        released = self.sandbox.records / f"{NOTE}.released"
        return released if released.exists() else self.sandbox.records / NOTE

    def _page(self) -> AbstractContextManager[Page]:
        """Give the ranges of the plans on other hosts, which only a fleet with a store keeps track of."""
        site = self.sandbox.site
        return site.ledger.page(site.plan, self.sandbox.resource.source) if site.ledger else nullcontext(Page())

    def _source_counters(self) -> dict[str, int]:
        if not (source := Path(self.sandbox.resource.source.removeprefix(PREFIX))).exists():
            return {}  # an apply will say that it is gone
        with connect(source) as connection:
            return schema.sequences(connection, "main")

    def _others(self) -> dict[Path, Starts]:
        found = {}
        for path in self.sandbox.site.home.plans.glob(f"*/records/*/{NOTE}"):
            with suppress(FileNotFoundError):  # that plan has just ended
                if path != self._note and (note := disk.load(path, _Note)).source == self.sandbox.resource.source:
                    found[path.parent] = note.starts
        return found


def _counters(copy: Path, excluded: Collection[str]) -> dict[str, tuple[int, int]]:
    """Return the counter and the highest id of each AUTOINCREMENT table."""
    found = {}
    with connect(copy) as connection:
        counters = schema.sequences(connection, "main")
        for table, item in schema.tables(schema.read(connection, "main")).items():
            if item.table not in excluded and definitions.counts_ids(item.sql):
                [key] = schema.shape(connection, table, "main").key
                [(highest,)] = connection.execute(f"SELECT coalesce(max({quoted(key)}), 0) FROM {quoted(table)}")
                found[table] = counters.get(table) or 0, highest
    return found
