"""A worker's hold on one request. Every write checks the fencing number, since a Redis lock can lie."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from planyard.errors import Cancelled
from planyard.events import outcomes
from planyard.events.envelope import Payload
from planyard.events.requests import REQUESTS, ApplyRequested, ResolveRequested
from planyard.events.values import Error
from planyard.plans import holds, line, receipts, records, states
from planyard.plans.database import Database
from planyard.plans.line import Waiting
from planyard.plans.log import Asked
from planyard.plans.records import Plan
from planyard.plans.tables import claims, journals, now, plans, requests
from planyard.plans.transitions import advance, enqueue, happen

# PLAN_APPLIED is work too: the clean-up that follows it.
_WORK: dict[str, type[Payload]] = {**REQUESTS, outcomes.PlanApplied.event_type: outcomes.PlanApplied}
_LONGEST_BACK_OFF = 5
_pending = requests.c.outcome.is_(None)


class Superseded(Exception):
    """Another worker has taken the plan up."""


class StartOver(Exception):
    """Nothing has changed, and the request should be taken up afresh, as when a plan in its batch is cancelled."""


@dataclass(frozen=True)
class Assignment:
    """`plan` is as it was when the request was taken up. `met` are other plans that it has held up, or landed."""

    database: Database
    plan: Plan
    sequence: int
    asked: Asked
    request: Payload
    attempts: int
    met: set[str] = field(default_factory=set)

    def finish(self, outcome: Payload, *, leaving_its_attempt: bool = False) -> None:
        """Record the request's one outcome. Raises Cancelled for a success that a cancel has overtaken."""
        with self._writing() as (connection, plan):
            ending = isinstance(outcome, outcomes.Failure | outcomes.PlanCleanedUp | outcomes.PlanRetained)
            if plan.state == "cancelled" and not ending:
                raise states.refusal(plan.id, plan.state)
            if leaving_its_attempt:
                entry = connection.execute(select(journals.c.entry).where(journals.c.plan_id == plan.id)).scalar_one()
                abandoned = {"attempt": entry["attempt"], "applying": isinstance(self.request, ApplyRequested)}
                connection.execute(update(plans).where(plans.c.id == plan.id).values(abandoned=abandoned))
            seats = self._seats(connection)
            _drop_journal(connection, plan)
            holds.release(connection, plan.id)
            _answer(connection, plan, self.sequence, self.asked, outcome)
            for seat in seats:
                own = self._for_rider(outcome, seat.plan_id) or outcomes.PlanApplied(applied=seat.entry)
                _answer(connection, records.get(connection, seat.plan_id), seat.sequence, line.asking(seat), own)
                self.met.add(seat.plan_id)

    def refuse(self, rider: Waiting, outcome: outcomes.Failure) -> None:
        """Record the outcome of a plan that waits behind this one. If it is cancelled, its own worker will."""
        with self._writing() as (connection, _):
            plan = records.get(connection, rider.plan.id)
            if plan.state == "applying" and line.oldest_request(connection, plan.id).sequence == rider.sequence:
                _answer(connection, plan, rider.sequence, rider.asked, outcome)

    def notify(self, notice: outcomes.Failure, *, unless_given_up: bool = False) -> None:
        """Log a notice, unless it is the last one over again. The request stays pending."""
        with self._writing() as (connection, plan):
            if plan.error != notice.error and not (unless_given_up and _is_given_up(connection, plan.id)):
                happen(connection, plan, notice, self.asked)
                for seat in self._seats(connection):
                    own = self._for_rider(notice, seat.plan_id) or notice
                    happen(connection, records.get(connection, seat.plan_id), own, line.asking(seat))

    def stand_back(self, seconds: float = 1) -> None:
        """Wait for another plan; this does not count as an attempt."""
        changes = {"attempts": self.attempts - 1, "waiting": True, "due_at": now() + timedelta(seconds=seconds)}
        with self._writing() as (connection, _):
            connection.execute(update(requests).where(requests.c.sequence == self.sequence).values(changes))

    def check_wanted(self, riders: Collection[str] = ()) -> None:
        """Raise Cancelled if the plan has been, and StartOver if one of the riders has."""
        with self.database.reading() as connection:
            self._check_wanted(connection, riders)

    def journal(self) -> dict[str, Any] | None:
        with self.database.reading() as connection:
            row = connection.execute(select(journals).where(journals.c.plan_id == self.plan.id)).first()
        return dict(row.entry) if row else None

    def is_given_up(self) -> bool:
        with self.database.reading() as connection:
            return _is_given_up(connection, self.plan.id)

    def previous_error(self) -> Error | None:
        """That of the request before this one. The plan's own is cleared by any request that has come since."""
        accepted = (requests.c.subject == self.plan.id, requests.c.outcome != requests.c.sequence)
        last = select(func.max(requests.c.sequence)).where(*accepted, requests.c.sequence < self.sequence)
        with self.database.reading() as connection:
            previous = connection.scalar(last)
            return receipts.get(connection, previous).error if previous else None

    def open_journal(self, entry: dict[str, Any], identities: Collection[str]) -> None:
        """By the same compare-and-set as a cancel: until here the cancel wins, and from here it is refused."""
        with self._writing() as (connection, plan):
            riders = entry.get("riders", {})
            self._check_wanted(connection, riders)
            # By a plan on another host, which has come between.
            is_claimed = connection.execute(select(claims).where(claims.c.identity.in_(identities))).first()
            if is_claimed or (len(identities) > 1 and holds.have_readers(connection, identities)):
                raise StartOver
            advance(connection, plan)
            for rider in records.load(connection, select(plans).where(plans.c.id.in_(riders))):
                advance(connection, rider)
                connection.execute(
                    insert(journals), {"plan_id": rider.id, "leader": plan.id, "entry": riders[rider.id]}
                )
            connection.execute(insert(journals), {"plan_id": plan.id, "entry": entry})
            for identity in identities:
                connection.execute(insert(claims), {"identity": identity, "plan_id": plan.id})

    def rewrite_journal(self, entry: dict[str, Any]) -> None:
        with self._writing() as (connection, plan):
            connection.execute(update(journals).where(journals.c.plan_id == plan.id).values(entry=entry))

    def close_journal(self) -> None:
        with self._writing() as (connection, plan):
            party = [plan, *(records.get(connection, seat.plan_id) for seat in self._seats(connection))]
            _drop_journal(connection, plan)
            for each in party:
                advance(connection, each, state=states.LEADS_TO[type(self.request)], error=None)

    def rival(self, identities: Collection[str]) -> tuple[str, states.State] | None:
        """Another plan whose journal is open on one of these resources, and its state."""
        claimed = select(plans.c.id, plans.c.state).join(claims).where(claims.c.identity.in_(identities))
        with self.database.reading() as connection:
            row = connection.execute(claimed.where(plans.c.id != self.plan.id)).first()
        return (row.id, row.state) if row else None

    @contextmanager
    def _writing(self) -> Iterator[tuple[Connection, Plan]]:
        with self.database.writing() as connection:
            plan = records.get(connection, self.plan.id)
            answered = connection.scalar(select(requests.c.outcome).where(requests.c.sequence == self.sequence))
            if plan.fence != self.plan.fence or answered:
                raise Superseded
            yield connection, plan

    def _check_wanted(self, connection: Connection, riders: Collection[str]) -> None:
        concerned = plans.c.id.in_([self.plan.id, *riders])
        cancelled = connection.scalars(select(plans.c.id).where(concerned, plans.c.state == "cancelled")).all()
        if self.plan.id in cancelled:
            raise Cancelled("it was cancelled")
        if cancelled:
            raise StartOver

    def _seats(self, connection: Connection) -> Sequence[Any]:
        """The riders of this plan's journal, with their requests."""
        applying = (requests.c.subject == journals.c.plan_id, requests.c.type == ApplyRequested.event_type, _pending)
        seats = select(journals, requests.c.sequence, requests.c.id, requests.c.traceparent).where(
            journals.c.leader == self.plan.id, *applying
        )
        return connection.execute(seats.order_by(requests.c.sequence)).all()

    def _for_rider(self, payload: Payload, rider: str) -> outcomes.Failure | None:
        if not isinstance(payload, outcomes.Failure):
            return None
        message = f"plan {rider} is in one batch with {self.plan.id}, and {payload.error.message}"
        return type(payload)(error=payload.error.model_copy(update={"message": message}))


def take(database: Database, plan: str) -> Assignment | None:
    """Take up the plan's oldest pending request, if due. The attempt is counted now, as it may kill the worker."""
    with database.writing() as connection:
        row = line.oldest_request(connection, plan)
        if row is None or row.held_back or not (row.waiting or row.due_at <= now()):
            return None
        back_off = timedelta(seconds=min(0.25 * 2 ** min(row.attempts, 10), _LONGEST_BACK_OFF))
        attempt = {"attempts": row.attempts + 1, "waiting": False, "due_at": now() + back_off, "started_at": now()}
        connection.execute(update(requests).where(requests.c.sequence == row.sequence).values(attempt))
        connection.execute(update(plans).where(plans.c.id == plan).values(fence=plans.c.fence + 1))
        request = _WORK[row.type].model_validate(row.data)
        return Assignment(
            database, records.get(connection, plan), row.sequence, line.asking(row), request, row.attempts + 1
        )


def has_due_work(connection: Connection, plan: str) -> bool:
    row = line.oldest_request(connection, plan)
    return row is not None and not row.held_back and row.due_at <= now()


def is_held_back(connection: Connection, plan: str) -> bool:
    row = line.oldest_request(connection, plan)
    return row is not None and bool(row.held_back)


def due_plans(connection: Connection) -> dict[str, list[str]]:
    """By host, for those that are up."""
    due = (
        select(plans.c.host, plans.c.id).join(requests, requests.c.subject == plans.c.id).order_by(requests.c.sequence)
    )
    found: dict[str, list[str]] = {}
    wanted = _pending, requests.c.due_at <= now(), ~line.HELD_BACK, ~records.IS_UNREACHABLE
    for host, plan in dict.fromkeys(connection.execute(due.where(*wanted))):
        found.setdefault(host, []).append(plan)
    return found


def waiting_plans(connection: Connection, limit: int) -> list[str]:
    waiting = select(requests.c.subject).where(_pending, requests.c.waiting).order_by(requests.c.sequence)
    return list(connection.scalars(waiting.limit(limit)))


def _answer(connection: Connection, plan: Plan, sequence: int, asked: Asked, outcome: Payload) -> None:
    event = happen(connection, plan, outcome, asked)
    connection.execute(update(requests).where(requests.c.sequence == sequence).values(outcome=int(event.sequence)))
    if isinstance(outcome, outcomes.PlanApplied | outcomes.ApplyFailed):
        line.leave(connection, sequence, landed=isinstance(outcome, outcomes.PlanApplied))
    if event.type in _WORK:
        enqueue(connection, event)


def _is_given_up(connection: Connection, plan: str) -> bool:
    riders = select(journals.c.plan_id).where(journals.c.leader == plan)
    in_batch = (requests.c.subject == plan) | requests.c.subject.in_(riders)
    asked = select(requests).where(in_batch, requests.c.type == ResolveRequested.event_type)
    return connection.execute(asked.where(_pending)).first() is not None


def _drop_journal(connection: Connection, plan: Plan) -> None:
    connection.execute(delete(claims).where(claims.c.plan_id == plan.id))
    connection.execute(delete(journals).where((journals.c.plan_id == plan.id) | (journals.c.leader == plan.id)))
