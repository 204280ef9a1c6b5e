"""Making good whatever was lost: wake-ups, and the stream's end."""

from planyard.plans import assignment, log
from planyard.plans.yard import Yard
from planyard.workers import locks

# A plan that waits in a long queue is woken again only this often.
_REWAKE_SECONDS = 2


def sweep(yard: Yard) -> None:
    """Safe from any process at any time."""
    log.mirror(yard.database, yard.streams)
    with yard.database.reading() as connection:
        due = assignment.due_plans(connection)
    redis = yard.broker.redis
    for host, plans in due.items():
        # With no worker taking them, more wake-ups would only pile up.
        for plan in plans if yard.broker.backlog(host) < 4 * len(plans) else ():
            if not redis.exists(locks.key(plan)) and redis.set(
                f"planyard:swept:{plan}", 1, nx=True, ex=_REWAKE_SECONDS
            ):
                yard.broker.wake(plan, host)
