"""Keeps applies in line, first come, first served. Each branch, folder, database and parent is a lane of it."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from planyard import sources
from planyard.events.requests import ApplyRequested
from planyard.plans import records
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import hosts, journals, line, plans, requests

_ahead, _theirs, _own = line.alias("ahead"), plans.alias("theirs"), plans.alias("own")
_has_journal = exists().where(journals.c.plan_id == requests.c.subject)

# A row of `requests` is held back if another plan's worker is landing it, or if its turn has not come.
# - A stuck plan holds nobody back, so that those behind it can be refused.
# - Nor does a plan whose host is down.
# - A plan with its own journal is never held back, since those ahead of it may be waiting for its claims.
HELD_BACK = _has_journal.where(journals.c.leader.is_not(None)) | (
    ~_has_journal
    & exists().where(
        line.c.sequence == requests.c.sequence,
        _own.c.id == line.c.plan_id,
        _own.c.state == "applying",
        _ahead.c.lane == line.c.lane,
        _ahead.c.sequence < line.c.sequence,
        _theirs.c.id == _ahead.c.plan_id,
        _theirs.c.state != "stuck",
        ~exists().where(hosts.c.name == _theirs.c.host, ~hosts.c.live),
    )
)

_OLDEST = (
    select(requests, HELD_BACK.label("held_back"))
    .where(requests.c.subject == bindparam("plan"), requests.c.outcome.is_(None))
    .order_by(requests.c.sequence)
    .limit(1)
)
_JOIN = insert(line)
_LEAVE = delete(line).where(line.c.sequence == bindparam("request"))
_CLEAR_BROKEN = (
    update(line)
    .where(line.c.lane.in_(select(_ahead.c.lane).where(_ahead.c.sequence == bindparam("request"))))
    .where(line.c.broken_at.is_not(None))
    .values(broken_at=None)
)
_firsts = select(func.min(_ahead.c.sequence)).group_by(_ahead.c.lane)
_HEADS = select(line.c.plan_id).where(line.c.sequence.in_(_firsts)).distinct()
_LANES = select(line.c.lane).where(line.c.plan_id == bindparam("plan"))
_BEHIND = (
    select(line.c.plan_id, line.c.sequence)
    .join(plans)
    .where(plans.c.state == "applying", line.c.lane.in_(bindparam("lanes")), line.c.sequence > bindparam("after"))
    .distinct()
    .order_by(line.c.sequence)
    .limit(bindparam("limit"))
)
_FIRST_AHEAD = (
    select(_ahead.c.plan_id)
    .join(line, (line.c.lane == _ahead.c.lane) & (line.c.sequence > _ahead.c.sequence))
    .join(plans, plans.c.id == _ahead.c.plan_id)
    .where(line.c.sequence == bindparam("request"), plans.c.state != "stuck", ~records.IS_UNREACHABLE)
    .order_by(_ahead.c.sequence)
    .limit(1)
)
_BROKEN_AT = select(func.max(line.c.broken_at)).where(line.c.plan_id == bindparam("plan"))


@dataclass(frozen=True)
class Waiting:
    """A waiting plan is one in line, with its request to be applied."""

    plan: Plan
    sequence: int
    asked: Asked
    request: ApplyRequested
    # The digest of its frozen work, once a leader has taken it along by way of the store.
    parcel: str | None = None


def lanes(plan: Plan) -> set[str]:
    """Return the lanes in which the plan's apply would wait. This reads the sources."""
    found = set()
    for resource in plan.resources:
        if resource.apply or resource.migrates:
            branch = plan.sandboxes[resource.name].branch
            found.add(
                f"{sources.repository(resource.source)} {branch}" if branch else sources.identity(resource.source)
            )
    return found


def lanes_into(plan: Plan) -> set[str]:
    """Return the lanes in which a child's apply waits to go into this plan. All its sandboxes are one lane."""
    return {f"plan {plan.id}"}


def move(connection: Connection, plan: Plan, sequence: int, wanted: set[str]) -> bool:
    """Put an apply in other lanes, at the place that its sequence gives it. Returns False if it is in those already."""
    if _lanes_in_line(connection, plan.id) == wanted:
        return False
    leave(connection, sequence, landed=False)
    join(connection, plan, sequence, wanted)
    return True


def join(connection: Connection, plan: Plan, sequence: int, wanted: set[str]) -> None:
    """Put an apply at the end of the `wanted` lanes, which are found beforehand as that reads the sources."""
    for lane in wanted:
        connection.execute(_JOIN, {"plan_id": plan.id, "lane": lane, "sequence": sequence})


def leave(connection: Connection, sequence: int, *, landed: bool) -> None:
    """Take an apply out of its lanes."""
    if landed:  # it may have mended a source on which the gate failed
        connection.execute(_CLEAR_BROKEN, {"request": sequence})
    connection.execute(_LEAVE, {"request": sequence})


def heads(connection: Connection) -> list[str]:
    """Return the plans that are first in some lane."""
    return list(connection.scalars(_HEADS))


def first_ahead(connection: Connection, sequence: int) -> str | None:
    """Return the foremost of the plans that hold back an apply."""
    return connection.execute(_FIRST_AHEAD, {"request": sequence}).scalar()


def behind(connection: Connection, leader: Plan, after: int, limit: int) -> list[Waiting]:
    """Return the next plans in line that could land with the leader.

    The list ends at the first that cannot, since a plan that others may pass could wait for ever.
    """
    wanted = _lanes_in_line(connection, leader.id)
    later = connection.execute(_BEHIND, {"lanes": list(wanted), "after": after, "limit": limit}).all()
    loaded = records.by_id(connection, [plan_id for plan_id, _ in later])
    found = []
    for plan_id, sequence in later:
        plan, request = loaded[plan_id], oldest_request(connection, plan_id)
        if (_lanes_in_line(connection, plan_id), request.sequence) != (wanted, sequence):
            break
        if plan.host != leader.host and not request.frozen:
            break
        found.append(Waiting(plan, sequence, asking(request), ApplyRequested.model_validate(request.data)))
    return found


def mark_broken(connection: Connection, waiting: list[str], source_version: str) -> None:
    """Note that a gate failed on the sources themselves, and with these plans together, so that each is tried alone."""
    connection.execute(update(line).where(line.c.plan_id.in_(waiting)).values(broken_at=source_version))


def broken_at(connection: Connection, plan: str) -> str | None:
    """Return the version of the sources for which `mark_broken` has marked the plan, if it has."""
    return connection.execute(_BROKEN_AT, {"plan": plan}).scalar()


def oldest_request(connection: Connection, plan: str) -> Any:  # noqa: ANN401 - a row
    """Return the row of the plan's oldest pending request, or None. Its `held_back` says whether it must wait."""
    return connection.execute(_OLDEST, {"plan": plan}).first()


def asking(request: Any) -> Asked:  # noqa: ANN401 - a row of `requests`
    """Return the id and the trace of a stored request, for the event that answers it."""
    return Asked(request.id, traceparent=request.traceparent)


def _lanes_in_line(connection: Connection, plan: str) -> set[str]:
    return set(connection.scalars(_LANES, {"plan": plan}))
