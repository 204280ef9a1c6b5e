"""Records how far the work of each waiting apply is on its way to the store, where a leader on any host can read it.

The column `requests.frozen` goes from DUE to BEGUN to SENT. It is null if only the plan's own host can land the work,
as in a yard with no store. A worker that takes the apply up sets it back to DUE, since it freezes the work anew.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, exists, select, update

from planyard.plans import parcels, records
from planyard.plans.queue.line import Waiting
from planyard.plans.store import tables
from planyard.plans.store.tables import journals, plans, requests

DUE, BEGUN, SENT = "due", "begun", "sent"

_is_waiting = (
    requests.c.outcome.is_(None)
    & (plans.c.state == "applying")
    & ~exists().where(journals.c.plan_id == requests.c.subject).correlate(requests)
)
# A row of `requests`, joined with its plan, waits for its host to freeze it.
IS_OWED = requests.c.frozen.in_((DUE, BEGUN)) & _is_waiting

_OWED = (
    select(plans.c.id).join(requests, requests.c.subject == plans.c.id).where(plans.c.id == bindparam("plan"), IS_OWED)
)
_parcel = tables.parcels.c
_STANDINGS = (
    select(
        requests.c.sequence, requests.c.frozen, _parcel.digest, plans.c.host, records.IS_UNREACHABLE.label("is_down")
    )
    .join(plans, plans.c.id == requests.c.subject)
    .outerjoin(tables.parcels, (_parcel.plan_id == plans.c.id) & (_parcel.kind == "frozen"))
    .where(requests.c.sequence.in_(bindparam("sequences")), _is_waiting)
)


@dataclass(frozen=True)
class Standing:
    """The standing of an apply that waits in line: its step, its parcel once that is sent, and its plan's host."""

    step: str | None
    parcel: str | None
    host: str
    host_is_down: bool


def is_owed(connection: Connection, plan: str) -> bool:
    """Say whether the plan has an apply that waits for its host to freeze it."""
    return connection.execute(_OWED, {"plan": plan}).first() is not None


def standings(connection: Connection, sequences: Collection[int]) -> dict[int, Standing]:
    """Return the standing of each of these applies that still waits: it has no outcome, cancel or journal."""
    return {
        row.sequence: Standing(row.frozen, row.digest if row.frozen == SENT else None, row.host, bool(row.is_down))
        for row in connection.execute(_STANDINGS, {"sequences": list(sequences)})
    }


def are_as_taken(connection: Connection, members: Collection[Waiting]) -> bool:
    """Say whether these plans still wait with the work that a leader has taken from them.

    That is the same parcel or, for a plan whose lock the leader holds in place of one, the same host.
    """
    now = standings(connection, [member.sequence for member in members]) if members else {}
    return all(
        (found := now.get(member.sequence))
        and (found.parcel == member.parcel if member.parcel else found.host == member.plan.host)
        for member in members
    )


def mark(connection: Connection, sequence: int, step: str | None) -> None:
    connection.execute(update(requests).where(requests.c.sequence == sequence).values(frozen=step))


def offer(connection: Connection, plan: str, sequence: int, digests: Mapping[parcels.Kind, str]) -> None:
    """Note the parcels of a plan that waits, which any leader may then take along. Without any, none may."""
    record(connection, plan, digests)
    mark(connection, sequence, SENT if digests else None)


def record(connection: Connection, plan: str, digests: Mapping[parcels.Kind, str]) -> None:
    """Note the parcels that a freeze has sent. Without any, an earlier freeze's work no longer counts."""
    parcels.forget(connection, plan, "frozen")
    for kind, digest in digests.items():
        parcels.record(connection, plan, kind, digest)
