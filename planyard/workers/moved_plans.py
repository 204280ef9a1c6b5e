"""Does what a worker may do for a plan that is not its host's, and passes the news of a move on."""

from collections.abc import Callable
from contextlib import suppress

import structlog
from sqlalchemy import bindparam, select

from planyard.errors import PlanyardError
from planyard.events.requests import CleanupRequested
from planyard.fleet import own_key
from planyard.jobs import departures
from planyard.jobs.job import Job
from planyard.plans import records
from planyard.plans.broker import AWAY
from planyard.plans.fleet import left_sites, moves
from planyard.plans.queue import assignment
from planyard.plans.queue.assignment import Assignment
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import hosts, plans
from planyard.plans.yard import Yard
from planyard.sandbox.host import locks

_RETRY_SECONDS = 30
_WHERE = (
    select(plans.c.host, hosts.c.key).join(hosts, hosts.c.name == plans.c.host).where(plans.c.id == bindparam("plan"))
)

log = structlog.get_logger(__name__)


def is_elsewhere(yard: Yard, plan: str) -> bool:
    """Say whether a plan belongs to another host than this worker's, or to another home under this host's name."""
    if not yard.host:
        return False
    with yard.database.reading() as connection:
        found = connection.execute(_WHERE, {"plan": plan}).first()
    return found is not None and (found.host != yard.host or found.key != own_key(yard.home))


def clear_left_site(yard: Yard, plan: str, job_of: Callable[[Assignment], Job]) -> None:
    """Clear away the site that another host's plan has left here, if that is due.

    It takes only this host's lock on the plan, as the one in Redis is for the worker that has the plan now.
    """
    host = str(yard.host)
    try:
        with suppress(locks.Busy), locks.hold(yard.home.plan_lock(plan)):
            with yard.database.reading() as connection:
                found, site = records.get(connection, plan), departures.due(connection, plan, host)
            if site and site.key == own_key(yard.home):
                # It answers no request, so nothing is recorded through it.
                work = Assignment(yard.database, found, 0, Asked(""), CleanupRequested(), attempts=1)
                departures.clear_away(job_of(work), host)
            if not (yard.home.plans / plan).exists():
                yard.home.plan_lock(plan).unlink()
    except (PlanyardError, OSError) as error:
        log.warning("a moved plan's old sandboxes are not removed yet", plan=plan, error=str(error))
        yard.broker.redis.set(left_sites.postponed_key(host, plan), 1, ex=_RETRY_SECONDS)


def wake_after_move(yard: Yard, plan: str) -> None:
    """Wake a plan's family on its present host, and the hosts that it has left. Call it once the lock is let go."""
    with yard.database.reading() as connection:
        found = records.find(connection, plan)
        group = [each.id for each in moves.together_with(connection, found)] if found and found.moves else []
        due = [each for each in dict.fromkeys((plan, *group)) if assignment.has_due_work(connection, each)]
        left = [(each, site.host) for each in group for site in left_sites.of(connection, each)]
        left = [(each, host) for each, host in left if departures.due(connection, each, host)]
    yard.announce(*due)
    with suppress(*AWAY):  # each host looks for itself too
        for each, host in left:
            yard.broker.wake(each, host)
