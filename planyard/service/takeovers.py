"""Gives the open journal of a lost host's apply to another host, which ends it from the attempt in the store."""

import structlog
from sqlalchemy import Connection, select

from planyard.errors import PlanyardError
from planyard.plans import records
from planyard.plans.fleet import lost_plans, moves
from planyard.plans.queue import waits
from planyard.plans.store.tables import hosts, journals, plans
from planyard.plans.yard import Yard
from planyard.sandbox.journal import Entry

log = structlog.get_logger(__name__)

_LOST = (
    select(journals.c.plan_id, journals.c.entry)
    .join(plans)
    .join(hosts, hosts.c.name == plans.c.host)
    .where(~hosts.c.live, journals.c.leader.is_(None))
)


class _Obstacle(Exception):
    """A journal must stay with its lost host, for the reason in the message."""


def give_away(yard: Yard) -> dict[str, str]:
    """Give away each such journal that another host can end. Returns, by plan, why each of the others stays."""
    with yard.database.reading() as connection:
        lost = connection.execute(_LOST).all()
    obstacles = {}
    for plan, entry in lost:
        try:
            # Most looks find the same obstacle again, and so need not hold up the writers.
            with yard.database.reading() as connection:
                if lost_plans.new_host(connection, records.get(connection, plan)):
                    continue  # it changes only sandboxes, and begins again once the plan is moved
                _taker(connection, plan, Entry.model_validate(entry))
            _give(yard, plan)
        except _Obstacle as obstacle:
            obstacles[plan] = str(obstacle)
    return obstacles


def _give(yard: Yard, plan: str) -> None:
    with yard.database.writing() as connection:
        if not (row := connection.execute(_LOST.where(plans.c.id == plan)).first()):
            return  # its host is back, or has ended the journal
        host = _taker(connection, plan, Entry.model_validate(row.entry))
        moves.give(connection, records.get(connection, plan), host)
    log.warning("a lost host's journal is taken over", plan=plan, by=host)
    # A worker that outlives its host's heartbeat would go on renewing the lock.
    yard.broker.redis.delete(waits.lock_key(plan))
    yard.announce(plan, urgent=True)


def _taker(connection: Connection, plan: str, entry: Entry) -> str:
    """Choose the host that is to end a journal. Raises _Obstacle if none can."""
    if not entry.parcel:
        raise _Obstacle("another host can end only an apply to git remotes and PostgreSQL, with a `[store]`")
    if name := entry.unfinished_migration:
        raise _Obstacle(f"its code has landed, and {name!r} may be partly migrated, outside a transaction")
    try:
        return moves.choose(connection, records.get(connection, plan))
    except PlanyardError as error:
        raise _Obstacle(f"it waits for another host to end it, since {error.message}") from error
