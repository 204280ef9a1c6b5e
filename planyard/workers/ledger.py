"""Keeps the ledger of ranges of ids in the state database."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import delete, insert, or_, select

from planyard.plans import states
from planyard.plans.store.database import Database
from planyard.plans.store.tables import id_ranges, plans
from planyard.sandbox.host.ledger import Page


@dataclass(frozen=True)
class SqlLedger:
    """A ledger that all hosts share. A plan holds its ranges wherever it moves, until it is cleaned up."""

    database: Database

    @contextmanager
    def page(self, plan: str, source: str) -> Iterator[Page]:
        is_open, page = plans.c.state.in_(states.UNFINISHED), Page()
        holders = select(id_ranges.c.plan_id, id_ranges.c.ranges, is_open).join(plans)
        holders = holders.where(id_ranges.c.source == source, or_(is_open, plans.c.cleanup == "pending"))
        with self.database.writing() as connection:
            for holder, ranges, is_unfinished in connection.execute(holders):
                (page.own if holder == plan else page.taken).update((table, start) for table, start in ranges)
                page.has_other_open_plans |= holder != plan and bool(is_unfinished)
            yield page
            connection.execute(delete(id_ranges).where(id_ranges.c.plan_id == plan, id_ranges.c.source == source))
            connection.execute(insert(id_ranges).values(plan_id=plan, source=source, ranges=sorted(page.own)))
