"""Schedules the chores that need a host's own files and processes: expiring idle plans, mounts, and the trash."""

from datetime import datetime, timedelta

import structlog
from sqlalchemy import ColumnElement, select, true, update

from planyard import processes
from planyard.errors import PlanyardError
from planyard.events.requests import PlanCancelled
from planyard.events.values import SandboxRef
from planyard.plans import family, records
from planyard.plans.accept.submit import Submission, submit
from planyard.plans.fleet import tokens
from planyard.plans.queue import reviving
from planyard.plans.records import Plan
from planyard.plans.store import clock
from planyard.plans.store.tables import now, plans
from planyard.plans.transitions import postpone_expiry
from planyard.plans.yard import Yard
from planyard.workers.upkeep import moving, purging, watching
from planyard.workers.upkeep.chores import repeat

_SMALLEST_CLOCK_STEP = timedelta(seconds=2)

logger = structlog.get_logger(__name__)


def begin(yard: Yard) -> None:
    """Start this host's chores, each in a thread of its own."""
    repeat("expiry", Expiry(yard).look, pause=1)
    repeat("mounts", lambda: revive_mounts(yard), pause=10)
    repeat("trash", lambda: purging.ask_if_forgotten(yard), pause=5)
    repeat("endings", lambda: watching.notice_endings(yard), pause=1)
    repeat("old figures", lambda: watching.enqueue_old_figures(yard), pause=10)
    repeat("measuring", lambda: watching.measure_next(yard), pause=0)
    if host := yard.host:
        repeat("arrivals", lambda: moving.ask_for_sandboxes(yard, host), pause=2)
        repeat("left sites", lambda: moving.wake_for_left_sites(yard, host), pause=2)
        repeat(
            "abandoned",
            lambda: yard.announce(*(plan.id for plan in _own_plans(yard, plans.c.abandoned.is_not(None)))),
            5,
        )


class Expiry:
    """An expiry cancels the plans that have been idle for their `ttl`. Setting the clock does not age them."""

    def __init__(self, yard: Yard) -> None:
        self._yard = yard
        self._offset: float | None = None

    def look(self) -> None:
        # The moment is read first, so a setting of the clock is noticed before any time from after it is used.
        moment, offset = now(), clock.offset()
        step = timedelta(seconds=0 if self._offset is None else offset - self._offset)
        # The clock may also have been set back while this process did not run.
        if self._offset is None or abs(step) > _SMALLEST_CLOCK_STEP:
            _move_expiries(self._yard, max(step, timedelta()))
        self._offset = offset
        _expire(self._yard, moment)


def _move_expiries(yard: Yard, forward: timedelta) -> None:
    """Put off each open plan's expiry, and leave none more than its `ttl` from now."""
    own = select(plans.c.id, plans.c.ttl, plans.c.expires_at).where(plans.c.state == "open", _is_own(yard))
    with yard.database.writing() as connection:
        for plan, ttl, expires_at in connection.execute(own).all():
            if (moved := min(expires_at + forward, now() + timedelta(seconds=ttl))) != expires_at:
                connection.execute(update(plans).where(plans.c.id == plan).values(expires_at=moved))


def _expire(yard: Yard, moment: datetime) -> None:
    for each in _own_plans(yard, (plans.c.state == "open") & (plans.c.expires_at <= moment)):
        if not _is_in_use(yard, each, moment):
            key, data = f"expired-{each.expires_at.isoformat()}", {"keep": True, "reason": "expired"}
            submit(yard, Submission(key, PlanCancelled.event_type, each.id, data, caller=tokens.YARD))
        # This is done after a rejected cancel too, so that the next one is a new request.
        postpone_expiry(yard.database, each)


def _is_in_use(yard: Yard, plan: Plan, moment: datetime) -> bool:
    """Say whether a command runs in the plan or below it, or a descendant was active within the plan's `ttl`."""
    with yard.database.reading() as connection:
        below = records.by_id(connection, family.descendants(connection, plan.id)).values()
    if any(each.expires_at + timedelta(seconds=plan.ttl - each.ttl) > moment for each in below):
        return True
    return any(processes.running(yard.home.commands(each.id)) for each in (plan, *below))


def revive_mounts(yard: Yard) -> None:
    """Have a worker mount again any sandbox in use on this host whose mount is gone."""
    in_use = (plans.c.state == "open") | (plans.c.cleanup == "retained")
    # Only this column is read at first, as most plans have no mount.
    with yard.database.reading() as connection:
        found = connection.execute(select(plans.c.id, plans.c.sandboxes).where(in_use, _is_own(yard))).all()
    mounted = [plan for plan, refs in found if reviving.may_need_it(map(SandboxRef.model_validate, refs.values()))]
    for plan in _own_plans(yard, plans.c.id.in_(mounted)) if mounted else ():
        try:
            reviving.revive(yard, plan)
        except PlanyardError as error:
            logger.warning("a sandbox is not mounted", plan=plan.id, error=str(error))


def _own_plans(yard: Yard, wanted: ColumnElement[bool]) -> list[Plan]:
    with yard.database.reading() as connection:
        return records.load(connection, select(plans).where(wanted, _is_own(yard)))


def _is_own(yard: Yard) -> ColumnElement[bool]:
    return plans.c.host == yard.host if yard.host else true()
