"""Making good whatever was lost: wake-ups, the stream's end, and plans that everyone has forgotten."""

import structlog
from sqlalchemy import select

from planyard import processes
from planyard.errors import PlanyardError
from planyard.events.requests import PlanCancelled
from planyard.plans import assignment, log, records, reviving
from planyard.plans.submit import Submission, submit
from planyard.plans.tables import now, plans
from planyard.plans.transitions import postpone_expiry
from planyard.plans.yard import Yard
from planyard.workers import locks

# A plan that waits in a long queue is woken again only this often.
_REWAKE_SECONDS = 2

logger = structlog.get_logger(__name__)


def sweep(yard: Yard) -> None:
    """Safe from any process at any time."""
    log.mirror(yard.database, yard.streams)
    with yard.database.reading() as connection:
        due = assignment.due_plans(connection)
        idle = select(plans).where(plans.c.state == "open", plans.c.expires_at <= now()).limit(100)
        expired = records.load(connection, idle)
    redis = yard.broker.redis
    # With no worker taking them, more wake-ups would only pile up.
    if due and yard.broker.backlog() < 4 * len(due):
        for plan in due:
            if not redis.exists(locks.key(plan)) and redis.set(
                f"planyard:swept:{plan}", 1, nx=True, ex=_REWAKE_SECONDS
            ):
                yard.broker.wake(plan)
    for each in expired:
        if not processes.running(yard.home.commands(each.id)):
            data = {"keep": True, "reason": "expired"}
            submit(yard, Submission(f"expired-{each.expires_at.isoformat()}", PlanCancelled.event_type, each.id, data))
        # Also after a cancel that was rejected, so that the next one is a new request.
        postpone_expiry(yard.database, each)


def revive_mounts(yard: Yard) -> None:
    for plan in reviving.with_mounts(yard):
        try:
            reviving.revive(yard, plan)
        except PlanyardError as error:
            logger.warning("a sandbox is not mounted", plan=plan.id, error=str(error))
