"""Notices that a host has gone silent, and acts for its plans while it is down.

An open journal goes to another host if the store has its attempt. Any other leaves its plan stuck.
"""

import time
from contextlib import suppress

import structlog
from sqlalchemy import select

from planyard.errors import Abandoned, PlanyardError, Stuck
from planyard.events.outcomes import PlanStuck
from planyard.events.requests import ResolveRequested
from planyard.events.values import Error
from planyard.handlers.resolve import resolution
from planyard.handlers.table import HANDLERS
from planyard.plans.fleet import hosts
from planyard.plans.queue import assignment, line
from planyard.plans.queue.assignment import Assignment, Superseded
from planyard.plans.store import tables
from planyard.plans.store.tables import journals, plans, requests
from planyard.plans.yard import Yard
from planyard.service import takeovers

SILENT_SECONDS = 12
# A longer gap between two looks means that the server, the database or Redis was away, which says nothing of the hosts.
_LONGEST_GAP_SECONDS = 3

log = structlog.get_logger(__name__)


class Watch:
    """A watch times the hosts' heartbeats by its own clock, so their clocks need not agree with it."""

    def __init__(self, yard: Yard) -> None:
        self._yard = yard
        self._seen: dict[tuple[str, int], float] = {}
        self._looked_at = 0.0

    def look(self) -> None:
        """Mark the hosts that have been silent for too long as down, and act for their plans."""
        self._yard.broker.redis.ping()
        with self._yard.database.reading() as connection:
            live = connection.execute(
                select(tables.hosts.c.name, tables.hosts.c.beats).where(tables.hosts.c.live)
            ).all()
        moment = time.monotonic()
        earlier = self._seen if moment - self._looked_at < _LONGEST_GAP_SECONDS else {}
        self._seen = {(name, beats): earlier.get((name, beats), moment) for name, beats in live}
        self._looked_at = moment
        for (name, beats), since in self._seen.items():
            if moment - since >= SILENT_SECONDS:
                log.warning("a host is down", lost=name)
                with self._yard.database.writing() as connection:
                    hosts.mark_down(connection, name, beats)
        _act_for_lost_hosts(self._yard)


def _act_for_lost_hosts(yard: Yard) -> None:
    """Give the journals on lost hosts to other hosts. Mark the rest as stuck, and handle their `resolve` requests."""
    obstacles = takeovers.give_away(yard)
    lost = select(plans.c.id).join(tables.hosts, tables.hosts.c.name == plans.c.host).where(~tables.hosts.c.live)
    asked = select(requests.c.subject).where(
        requests.c.type == ResolveRequested.event_type, requests.c.outcome.is_(None)
    )
    with yard.database.reading() as connection:
        resolving = connection.scalars(lost.where(plans.c.id.in_(asked))).all()
        with_journal = lost.join(journals).where(journals.c.leader.is_(None), plans.c.id.in_(obstacles))
        leaders = connection.scalars(with_journal if resolving else with_journal.where(plans.c.state != "stuck")).all()
    with suppress(Superseded):  # the host is back, and has taken the plan up
        for plan in leaders:
            if work := assignment.take(yard.database, plan):
                _mark_stuck_or_abandon(work, obstacles[plan])
        for plan in resolving:
            _resolve_if_next(yard, plan)
    if leaders or resolving:
        yard.announce()


def _resolve_if_next(yard: Yard, plan: str) -> None:
    with yard.database.reading() as connection:
        oldest = line.oldest_request(connection, plan)
    if not oldest or oldest.type != ResolveRequested.event_type:
        return
    work = assignment.take(yard.database, plan)
    if work and isinstance(work.request, ResolveRequested):
        work.finish(resolution(work, work.request))


def _mark_stuck_or_abandon(work: Assignment, obstacle: str) -> None:
    """Log that the plan is stuck or, if a `resolve` has given it up, end its request as abandoned."""
    plan, handling = work.plan, HANDLERS[type(work.request)]
    if not (work.journal() and handling.failure):
        return
    error: PlanyardError
    if work.is_given_up():
        error = Abandoned(
            f"it was given up while its host {plan.host!r} was down, and any of its resources may be partly changed",
            hint="look at each, and mend it by hand; if that host was only paused, it may yet finish its step",
        )
        work.finish(
            handling.failure(error=Error.of(error).about(plan.id, handling.ending(error))), leaving_its_attempt=True
        )
    else:
        error = Stuck(
            f"its host {plan.host!r} went down after the journal was written, and {obstacle}",
            hint=f"it goes on when that host is back; if the host is gone for good, run `planyard resolve {plan.id}`",
        )
        work.notify(PlanStuck(error=Error.of(error).about(plan.id, "is stuck")))
