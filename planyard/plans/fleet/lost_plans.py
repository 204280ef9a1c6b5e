"""Decides when the plans of a lost host are given to another, and does that."""

from contextlib import suppress

from sqlalchemy import Connection, exists, select

from planyard.errors import BadRequest, Unavailable, WrongState
from planyard.events.requests import MoveRequested
from planyard.plans import parcels, records
from planyard.plans.fleet import hosts, left_sites, moves
from planyard.plans.records import Plan
from planyard.plans.store import tables
from planyard.plans.store.database import Database
from planyard.plans.store.tables import plans, requests

_WANTED = (
    select(plans.c.id, tables.hosts.c.lost_at)
    .join(tables.hosts, tables.hosts.c.name == plans.c.host)
    .where(~tables.hosts.c.live, records.IS_UNFINISHED)
    .where(exists().where(requests.c.subject == plans.c.id, requests.c.outcome.is_(None)))
    .order_by(plans.c.number)
)


def move_those_wanted(database: Database) -> list[str]:
    """Give each plan that has a request pending on a lost host to another host. Returns the plans to wake."""
    with database.reading() as connection:
        wanted = [
            plan
            for plan, lost_at in connection.execute(_WANTED).all()
            if (hosts.is_lost(lost_at) or moves.pending_move(connection, plan))
            and new_host(connection, records.get(connection, plan))
        ]
    given = []
    for each in wanted:
        with database.writing() as connection:
            plan = records.get(connection, each)
            if not (host := new_host(connection, plan)):  # it has gone with a relative, or its host is back
                continue
            group = moves.together_with(connection, plan)
            if plan.move and plan.move.from_host == host and (sites := moves.way_back(connection, group)):
                moves.take_back(connection, group, sites)
            else:
                moves.give(connection, plan, host)
            given += [member.id for member in group]
    return given


def give_back_to_new_home(connection: Connection, host: str, key: str) -> None:
    """Have a host that is back with another home, as with an empty disk, make its plans again from the store.

    Call it before the heartbeat that stores the new key.
    """
    if left_sites.key_of(connection, host) in {"", key}:
        return
    given = set[str]()
    for plan in records.load(connection, select(plans).where(plans.c.host == host, records.IS_UNFINISHED)):
        group = moves.together_with(connection, plan)
        if plan.id not in given and all(is_in_store(connection, each) for each in group):
            given |= {each.id for each in moves.give(connection, plan, host)}


def is_in_store(connection: Connection, plan: Plan) -> bool:
    """Say whether another host could carry the plan on. One that is opening has nothing to carry."""
    return plan.state == "opening" or parcels.find(connection, plan.id, "saved") is not None


def check_movable(connection: Connection, plan: Plan) -> None:
    """Raise unless the plan and its family can be moved without their host."""
    for each in moves.together_with(connection, plan):
        name = f"plan {each.id}" if each.id == plan.id else f"its relative {each.id}"
        if not is_in_store(connection, each):
            raise BadRequest(
                f"the host {plan.host!r} is down, and the store has nothing of {name}, which was opened before there"
                " was a store or has a sandbox that cannot be moved",
                hint=f"bring that host back, or give the plan up with `planyard cancel {each.id}`",
            )
        if moves.changes_sources(connection, each):
            hint = f"wait for it with `planyard wait {each.id}`"
            raise WrongState(f"{name} is in the middle of an apply, which must end first", hint=hint)


def new_host(connection: Connection, plan: Plan) -> str | None:
    """Return the host that is to have a plan whose own is down, or None if it must stay for now."""
    if not plan.unreachable:
        return None
    try:
        check_movable(connection, plan)
    except (BadRequest, WrongState):
        return None
    asked = select(requests.c.data).where(requests.c.sequence == moves.pending_move(connection, plan.id))
    preferred = MoveRequested.model_validate(connection.scalar(asked) or {}).host
    # The host that it was leaving is the last resort.
    for demanded in (preferred, None, plan.move.from_host if plan.move and plan.arriving else None):
        with suppress(BadRequest, Unavailable):
            return moves.choose(connection, plan, demanded)
    return None
