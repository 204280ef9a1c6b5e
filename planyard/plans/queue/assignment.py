"""Hands a request to a worker, and makes that worker's writes to the state database.

Every write checks the plan's fencing number, since a Redis lock can expire under a holder that still runs.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from planyard.errors import Cancelled
from planyard.events import outcomes
from planyard.events.envelope import Payload
from planyard.events.requests import REQUESTS, ApplyRequested, ResolveRequested
from planyard.events.values import Error, Resource
from planyard.plans import family, parcels, receipts, records, states
from planyard.plans.queue import frozen, holds, line
from planyard.plans.queue.line import Waiting
from planyard.plans.records import Plan
from planyard.plans.store import clock
from planyard.plans.store.database import Database
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import claims, journals, now, plans, requests
from planyard.plans.transitions import advance, enqueue, record_event

# PLAN_APPLIED counts as a request too, for the clean-up that follows it.
_WORK: dict[str, type[Payload]] = {**REQUESTS, outcomes.PlanApplied.event_type: outcomes.PlanApplied}
_LONGEST_BACK_OFF = 5
# A request that is due later than this was put off before the clock was set back, and is due now.
_LONGEST_WAIT = timedelta(seconds=_LONGEST_BACK_OFF + 1)
_pending = requests.c.outcome.is_(None)
_plan, _request = bindparam("plan", type_=plans.c.id.type), bindparam("request", type_=requests.c.sequence.type)

_CHANGE_REQUEST = update(requests).where(requests.c.sequence == _request)
_RAISE_FENCE = update(plans).where(plans.c.id == _plan).values(fence=plans.c.fence + 1)
_FENCE_AND_OUTCOME = (
    select(plans.c.fence, plans.c.version, requests.c.outcome)
    .join(requests, requests.c.subject == plans.c.id)
    .where(requests.c.sequence == _request)
)
_HOST = select(plans.c.host).where(plans.c.id == _plan)
_CANCELLED = select(plans.c.id).where(plans.c.id.in_(bindparam("plans")), plans.c.state == "cancelled")
_JOURNAL = select(journals.c.entry).where(journals.c.plan_id == _plan)
_ADD_JOURNAL, _ADD_CLAIM = insert(journals), insert(claims)
_DROP_JOURNAL = delete(journals).where((journals.c.plan_id == _plan) | (journals.c.leader == _plan))
_DROP_CLAIMS = delete(claims).where(claims.c.plan_id == _plan)
_CLAIMANTS = select(plans.c.id, plans.c.state).join(claims).where(claims.c.identity.in_(bindparam("identities")))
_MEMBER_ROWS = (
    select(journals, requests.c.sequence, requests.c.id, requests.c.traceparent)
    .join(requests, requests.c.subject == journals.c.plan_id)
    .where(journals.c.leader == _plan, requests.c.type == ApplyRequested.event_type, _pending)
    .order_by(requests.c.sequence)
)
_member_ids = select(journals.c.plan_id).where(journals.c.leader == _plan)
_RESOLVES = select(requests.c.sequence).where(
    (requests.c.subject == _plan) | requests.c.subject.in_(_member_ids),
    requests.c.type == ResolveRequested.event_type,
    _pending,
)
_DUE = (
    select(plans.c.host, plans.c.id)
    .join(requests, requests.c.subject == plans.c.id)
    .where(_pending, ~line.HELD_BACK | frozen.IS_OWED, ~records.IS_UNREACHABLE)
    .where((requests.c.due_at <= bindparam("now")) | (requests.c.due_at > bindparam("latest")))
    .order_by(requests.c.sequence)
)
_WAITING = (
    select(requests.c.subject)
    .where(_pending, requests.c.waiting)
    .order_by(requests.c.sequence)
    .limit(bindparam("limit"))
)


class Superseded(Exception):
    """Another worker has taken the plan up."""


class StartOver(Exception):
    """Nothing has changed, and the request should be taken up afresh, as when a plan in its batch is cancelled."""


@dataclass(frozen=True)
class Assignment:
    """An assignment is one worker's attempt at one request.

    `plan` is as it was when the request was taken up. `met` collects the other plans that the attempt has held up or
    landed, so that they can be woken. `members` always means a batch's plans other than this one, its leader.
    """

    database: Database
    plan: Plan
    sequence: int
    asked: Asked
    request: Payload
    attempts: int
    # Whether an earlier attempt has already written the journal.
    resumed: bool = False
    met: set[str] = field(default_factory=set)
    # The plans whose work it has taken along, by id.
    taken: dict[str, Waiting] = field(default_factory=dict)

    def finish(
        self, outcome: Payload, *, leaving_its_attempt: bool = False, also: Callable[[Connection], None] | None = None
    ) -> None:
        """Record the outcome of the request, and of each member of its batch, and close its journal.

        Raises Cancelled for a success that a cancel has overtaken. With `leaving_its_attempt`, the attempt's files are
        noted for the plan's host to tidy away later. `also` makes further writes in the same transaction.
        """
        with self._writing() as (connection, plan):
            ending = isinstance(outcome, outcomes.Failure | outcomes.PlanCleanedUp | outcomes.PlanRetained)
            if plan.state == "cancelled" and not ending:
                raise states.refusal(plan.id, plan.state)
            entry = _journal(connection, plan.id)
            if entry and leaving_its_attempt:
                abandoned = {"attempt": entry["attempt"], "applying": isinstance(self.request, ApplyRequested)}
                abandoned["into"] = entry.get("into")
                connection.execute(update(plans).where(plans.c.id == plan.id).values(abandoned=abandoned))
            rows = [] if entry is None else self._member_rows(connection)
            if entry is not None:
                _drop_journal(connection, plan)
                self._record_saved_destination(connection, entry)
            holds.release(connection, plan.id)
            if also:
                also(connection)
            _record_outcome(connection, plan, self.sequence, self.asked, outcome)
            members = records.by_id(connection, [row.plan_id for row in rows])
            for row in rows:
                landed = outcome.model_dump(include={"runs_after_apply"}) | {"applied": row.entry}
                own = self._for_member(outcome, row.plan_id) or outcomes.PlanApplied.model_validate(landed)
                _record_outcome(connection, members[row.plan_id], row.sequence, line.asking(row), own)
                self.met.add(row.plan_id)

    def refuse(self, member: Waiting, outcome: outcomes.Failure) -> None:
        """Record the failure of a plan that waits behind this one, unless it is cancelled or has gone on without it."""
        with self._writing() as (connection, _):
            if frozen.are_as_taken(connection, [member]):
                plan = records.get(connection, member.plan.id)
                _record_outcome(connection, plan, member.sequence, member.asked, outcome)

    def notify(self, notice: outcomes.Failure, *, unless_given_up: bool = False) -> None:
        """Log a notice, unless it repeats the plan's last error. The request stays pending."""
        with self._writing() as (connection, plan):
            if plan.error != notice.error and not (unless_given_up and _is_given_up(connection, plan.id)):
                record_event(connection, plan, notice, self.asked)
                for row in self._member_rows(connection):
                    own = self._for_member(notice, row.plan_id) or notice
                    record_event(connection, records.get(connection, row.plan_id), own, line.asking(row))

    def stand_back(self, seconds: float = 1) -> None:
        """Put the request off while it waits for another plan. This does not count as an attempt."""
        changes = {"attempts": self.attempts - 1, "waiting": True, "due_at": now() + timedelta(seconds=seconds)}
        with self._writing() as (connection, _):
            connection.execute(_CHANGE_REQUEST, {"request": self.sequence, **changes})

    def change_resources(self, resources: Sequence[Resource]) -> None:
        """Store other settings for the plan's resources. They are in force from the next attempt."""
        with self._writing() as (connection, plan):
            advance(connection, plan, resources=[each.model_dump(mode="json") for each in resources])

    def change_lanes(self, lanes: set[str]) -> bool:
        """Have the apply wait in these lanes. Returns False if it does already."""
        with self._writing() as (connection, plan):
            return line.move(connection, plan, self.sequence, lanes)

    def transaction(self) -> AbstractContextManager[tuple[Connection, Plan]]:
        """Open a fenced transaction for a write that spans several plans, as a move's does. Gives the plan too."""
        return self._writing()

    def check_wanted(self, members: Collection[str] = ()) -> None:
        """Raise Cancelled if the plan has been cancelled, and StartOver if one of the members has."""
        with self.database.reading() as connection:
            self._check_wanted(connection, members)

    def check_ours(self) -> None:
        """Raise Superseded if another worker has taken the plan up, or the request has its outcome."""
        with self.database.reading() as connection:
            self._check_fence(connection)

    def journal(self) -> dict[str, Any] | None:
        """Return the entry of the plan's open journal, if it has one."""
        with self.database.reading() as connection:
            return _journal(connection, self.plan.id)

    def is_given_up(self) -> bool:
        """Say whether a `resolve` is pending for this plan, or for a member of its batch."""
        with self.database.reading() as connection:
            return _is_given_up(connection, self.plan.id)

    def previous_error(self) -> Error | None:
        """Return the error of the request before this one. The plan's own is cleared by each new request."""
        accepted = (requests.c.subject == self.plan.id, requests.c.outcome != requests.c.sequence)
        last = select(func.max(requests.c.sequence)).where(*accepted, requests.c.sequence < self.sequence)
        with self.database.reading() as connection:
            previous = connection.scalar(last)
            return receipts.get(connection, previous).error if previous else None

    def open_journal(self, entry: dict[str, Any], identities: Collection[str]) -> None:
        """Write the journal, and claim the sources with these identities.

        It uses the same compare-and-set as a cancel: until here a cancel wins, and from here it is refused.
        """
        with self._writing() as (connection, plan):
            members = entry.get("riders", {})  # their name in the stored entry
            self._check_wanted(connection, members)
            # While this host counted as down, a member may have landed by itself, or been frozen anew.
            if not frozen.are_as_taken(connection, [self.taken[each] for each in members if each in self.taken]):
                raise StartOver
            if isinstance(self.request, ApplyRequested):
                # This is the last word on where the work goes, and on whether the caller may send it there.
                family.check_allowed(self.request, into := family.destination(connection, plan))
                if entry.get("into") != (into and into.id):
                    raise StartOver
            # A plan on another host may have claimed a source in the meantime.
            is_claimed = connection.execute(_CLAIMANTS, {"identities": list(identities)}).first()
            if is_claimed or (len(identities) > 1 and holds.have_readers(connection, identities)):
                raise StartOver
            advance(connection, plan)
            for member in records.by_id(connection, members).values():
                advance(connection, member)
                connection.execute(_ADD_JOURNAL, {"plan_id": member.id, "leader": plan.id, "entry": members[member.id]})
            connection.execute(_ADD_JOURNAL, {"plan_id": plan.id, "entry": entry})
            if entry.get("parcel"):
                parcels.record(connection, plan.id, "attempt", entry["parcel"])
            for identity in identities:
                connection.execute(_ADD_CLAIM, {"identity": identity, "plan_id": plan.id})

    def rewrite_journal(self, entry: dict[str, Any]) -> None:
        with self._writing() as (connection, plan):
            connection.execute(update(journals).where(journals.c.plan_id == plan.id).values(entry=entry))

    def close_journal(self) -> None:
        """Drop the journal and its claims without an outcome, so that the request stays pending."""
        with self._writing() as (connection, plan):
            batch = [plan, *(records.get(connection, row.plan_id) for row in self._member_rows(connection))]
            _drop_journal(connection, plan)
            for each in batch:
                advance(connection, each, state=states.LEADS_TO[type(self.request)], error=None)

    def rival(self, identities: Collection[str]) -> tuple[str, states.State] | None:
        """Return the id and state of another plan whose journal is open on one of these sources, if any."""
        with self.database.reading() as connection:
            claimants = connection.execute(_CLAIMANTS, {"identities": list(identities)}).all()
        return next(((plan, state) for plan, state in claimants if plan != self.plan.id), None)

    @contextmanager
    def _writing(self) -> Iterator[tuple[Connection, Plan]]:
        """Open a transaction, and give the plan as it is now. Raises Superseded if the request is no longer ours."""
        with self.database.writing() as connection:
            version = self._check_fence(connection)
            yield connection, self.plan if version == self.plan.version else records.get(connection, self.plan.id)

    def _check_fence(self, connection: Connection) -> int:
        """Return the plan's version. Raises Superseded if the request is no longer ours."""
        found = connection.execute(_FENCE_AND_OUTCOME, {"request": self.sequence}).first()
        if not found or found.fence != self.plan.fence or found.outcome:
            raise Superseded
        return int(found.version)

    def _check_wanted(self, connection: Connection, members: Collection[str]) -> None:
        cancelled = connection.scalars(_CANCELLED, {"plans": [self.plan.id, *members]}).all()
        if self.plan.id in cancelled:
            raise Cancelled("it was cancelled")
        if cancelled:
            raise StartOver

    def _record_saved_destination(self, connection: Connection, entry: dict[str, Any]) -> None:
        """Add to the plan that a child's apply has changed, wholly or in part, its checkpoint from before that."""
        if entry.get("into"):
            saved = outcomes.CheckpointCreated.model_validate({"checkpoint": entry["saved"]})
            asked = replace(self.asked, id=f"{self.asked.id}/{entry['into']}")
            record_event(connection, records.get(connection, entry["into"]), saved, asked)

    def _member_rows(self, connection: Connection) -> Sequence[Any]:
        """Return a row for each other member of this plan's journal, with that member's request."""
        return connection.execute(_MEMBER_ROWS, {"plan": self.plan.id}).all()

    def _for_member(self, payload: Payload, member: str) -> outcomes.Failure | None:
        """Word the leader's failure for another member of its batch. Returns None for a success."""
        if not isinstance(payload, outcomes.Failure):
            return None
        message = f"plan {member} is in one batch with {self.plan.id}, and {payload.error.message}"
        return type(payload)(error=payload.error.model_copy(update={"message": message}))


def take(database: Database, plan: str, host: str | None = None) -> Assignment | None:
    """Take up the plan's oldest pending request, if it is due. A fleet's `host` gets only those of its own plans.

    The attempt is counted now, as it may kill the worker.
    """
    with database.writing() as connection:
        row = line.oldest_request(connection, plan)
        if row is None or row.held_back or not (row.waiting or clock.is_over(row.due_at, _LONGEST_WAIT)):
            return None
        if host and connection.scalar(_HOST, {"plan": plan}) != host:
            return None
        back_off = timedelta(seconds=min(0.25 * 2 ** min(row.attempts, 10), _LONGEST_BACK_OFF))
        attempt = {"attempts": row.attempts + 1, "waiting": False, "due_at": now() + back_off, "started_at": now()}
        connection.execute(_CHANGE_REQUEST, {"request": row.sequence, **attempt})
        if row.frozen:  # no leader may take its work along any more, as it is about to be frozen anew
            frozen.mark(connection, row.sequence, frozen.DUE)
        connection.execute(_RAISE_FENCE, {"plan": plan})
        request, resumed = _WORK[row.type].model_validate(row.data), _journal(connection, plan) is not None
        found = records.get(connection, plan)
        return Assignment(database, found, row.sequence, line.asking(row), request, row.attempts + 1, resumed)


def has_due_work(connection: Connection, plan: str) -> bool:
    """Say whether the plan has a request that a worker may take up now."""
    row = line.oldest_request(connection, plan)
    return row is not None and not row.held_back and clock.is_over(row.due_at, _LONGEST_WAIT)


def is_held_back(connection: Connection, plan: str) -> bool:
    """Say whether the plan's oldest pending request must wait for another plan in line."""
    row = line.oldest_request(connection, plan)
    return row is not None and bool(row.held_back)


def due_plans(connection: Connection) -> dict[str, list[str]]:
    """Return the plans that have a request due, by host. Hosts that are down are left out."""
    found: dict[str, list[str]] = {}
    for host, plan in dict.fromkeys(connection.execute(_DUE, {"now": now(), "latest": now() + _LONGEST_WAIT})):
        found.setdefault(host, []).append(plan)
    return found


def waiting_plans(connection: Connection, limit: int) -> list[str]:
    """Return the plans whose requests were put off to wait for another plan, oldest first."""
    return list(connection.scalars(_WAITING, {"limit": limit}))


def awaiting_clean_up(connection: Connection) -> list[str]:
    """Return the plans that have landed, and whose clean-up has not ended."""
    landed = requests.c.type == outcomes.PlanApplied.event_type
    return list(connection.scalars(select(requests.c.subject).where(landed, _pending)))


def answer(connection: Connection, plan: str, sequence: int, outcome: Payload) -> None:
    """Record the outcome of a pending request that has no journal, within the caller's transaction."""
    request = connection.execute(select(requests).where(requests.c.sequence == sequence)).one()
    _record_outcome(connection, records.get(connection, plan), sequence, line.asking(request), outcome)


def _record_outcome(connection: Connection, plan: Plan, sequence: int, asked: Asked, outcome: Payload) -> None:
    event = record_event(connection, plan, outcome, asked)
    connection.execute(_CHANGE_REQUEST, {"request": sequence, "outcome": int(event.sequence)})
    if isinstance(outcome, outcomes.PlanApplied | outcomes.ApplyFailed):
        line.leave(connection, sequence, landed=isinstance(outcome, outcomes.PlanApplied))
    if isinstance(outcome, outcomes.ApplyFailed):
        parcels.forget(connection, plan.id, "frozen")
    if event.type in _WORK:
        enqueue(connection, event)


def _is_given_up(connection: Connection, plan: str) -> bool:
    return connection.execute(_RESOLVES, {"plan": plan}).first() is not None


def _journal(connection: Connection, plan: str) -> dict[str, Any] | None:
    return connection.execute(_JOURNAL, {"plan": plan}).scalar()


def _drop_journal(connection: Connection, plan: Plan) -> None:
    connection.execute(_DROP_CLAIMS, {"plan": plan.id})
    connection.execute(_DROP_JOURNAL, {"plan": plan.id})
    parcels.forget(connection, plan.id, "attempt")
