"""The chores that need a host's own files and processes: expiring its idle plans, its mounts, its trash."""

import structlog
from sqlalchemy import ColumnElement, Text, cast, select, true

from planyard import processes
from planyard.errors import PlanyardError
from planyard.events.requests import PlanCancelled
from planyard.plans import records, reviving, tokens
from planyard.plans.records import Plan
from planyard.plans.submit import Submission, submit
from planyard.plans.tables import now, plans
from planyard.plans.transitions import postpone_expiry
from planyard.plans.yard import Yard
from planyard.workers import tidying
from planyard.workers.chores import repeat

logger = structlog.get_logger(__name__)


def begin(yard: Yard) -> None:
    repeat("expiry", lambda: expire(yard), pause=1)
    repeat("mounts", lambda: revive_mounts(yard), pause=10)
    repeat("trash", lambda: tidying.ask_if_forgotten(yard), pause=5)
    if yard.host:
        repeat("abandoned", lambda: yard.announce(*(plan.id for plan in _own(yard, plans.c.abandoned.is_not(None)))), 5)


def expire(yard: Yard) -> None:
    for each in _own(yard, (plans.c.state == "open") & (plans.c.expires_at <= now())):
        if not processes.running(yard.home.commands(each.id)):
            key, data = f"expired-{each.expires_at.isoformat()}", {"keep": True, "reason": "expired"}
            submit(yard, Submission(key, PlanCancelled.event_type, each.id, data, caller=tokens.YARD))
        # Also after a cancel that was rejected, so that the next one is a new request.
        postpone_expiry(yard.database, each)


def revive_mounts(yard: Yard) -> None:
    in_use = (plans.c.state == "open") | (plans.c.cleanup == "retained")
    for plan in _own(yard, in_use & cast(plans.c.sandboxes, Text).contains('"overlay"')):
        try:
            reviving.revive(yard, plan)
        except PlanyardError as error:
            logger.warning("a sandbox is not mounted", plan=plan.id, error=str(error))


def _own(yard: Yard, wanted: ColumnElement[bool]) -> list[Plan]:
    with yard.database.reading() as connection:
        return records.load(connection, select(plans).where(wanted, plans.c.host == yard.host if yard.host else true()))
