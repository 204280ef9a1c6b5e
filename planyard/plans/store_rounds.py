"""Counts the store's rounds, by which `gc` can remove objects while hosts upload.

Each `gc` begins a round, and notes which parcels are recorded at that moment. An upload belongs to one round, and
relies only on objects of that round and of those parcels. So what a closed round wrote is garbage, unless a recorded
parcel or an open round needs it. A parcel that was sent in a closed round is refused, and is sent again.
"""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from planyard.home import Home
from planyard.parcels.rounds import Round
from planyard.plans import records
from planyard.plans.queue import frozen
from planyard.plans.store.database import Database
from planyard.plans.store.tables import now, parcels, plans, requests, store_rounds

_rounds = store_rounds.c
_NEWEST = select(_rounds.fleet, _rounds.number).order_by(_rounds.number.desc()).limit(1)
_CURRENT = _NEWEST.where(_rounds.listed_at.is_not(None))
_OLDEST_ATTEMPT = (
    select(func.min(requests.c.started_at))
    .join(plans, plans.c.id == requests.c.subject)
    .where(requests.c.outcome.is_(None), ~requests.c.waiting, ~records.IS_UNREACHABLE)
)
# A plan that waits in line sends its frozen work outside any attempt. It is given this long for that.
_IS_FREEZING = select(exists().where(requests.c.outcome.is_(None), requests.c.frozen == frozen.BEGUN))
_FREEZING = timedelta(minutes=5)


@dataclass(frozen=True)
class Needs:
    """What must stay of the objects that were written before the `oldest_open` round: those of these parcels."""

    oldest_open: int
    digests: set[str]


def follow(database: Database, home: Home) -> Round:
    """Have this host send in the newest round."""
    with database.reading() as connection:
        current = Round(*connection.execute(_CURRENT).one())
    current.note(home)
    return current


def recorded(connection: Connection) -> dict[str, str]:
    """Return the digest of each recorded parcel, with a plan that has it."""
    return dict(connection.execute(select(parcels.c.digest, parcels.c.plan_id)).all())


def begin(connection: Connection) -> tuple[int, dict[str, str]]:
    """Add a round, which hosts do not use yet. Returns its number, and the parcels whose objects it may rely on."""
    fleet, last = connection.execute(_NEWEST).one()
    found = recorded(connection)
    connection.execute(insert(store_rounds), {"number": last + 1, "fleet": fleet, "digests": list(found)})
    return last + 1, found


def open_up(connection: Connection, number: int) -> None:
    """Let hosts send in a round, now that the store lists what it may rely on."""
    connection.execute(update(store_rounds).where(_rounds.number == number).values(listed_at=now()))


def close_unused(connection: Connection) -> Needs:
    """Close the rounds in which no running attempt can be sending. A wrong guess only costs an upload."""
    started = connection.scalar(_OLDEST_ATTEMPT)
    if connection.scalar(_IS_FREEZING):
        started = min(started or now(), now() - _FREEZING)
    listed = _rounds.listed_at < started if started else _rounds.listed_at.is_not(None)
    if oldest := connection.scalar(select(func.max(_rounds.number)).where(listed)):
        connection.execute(delete(store_rounds).where(_rounds.number < oldest))
    remaining = dict(connection.execute(select(_rounds.number, _rounds.digests)).all())
    return Needs(min(remaining), {*recorded(connection)}.union(*remaining.values()))
