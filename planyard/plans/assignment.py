"""A worker's hold on one request. Every write checks the fencing number, since a Redis lock can lie."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from planyard.errors import Cancelled
from planyard.events import outcomes
from planyard.events.envelope import Payload
from planyard.events.requests import REQUESTS, ResolveRequested
from planyard.events.values import Error
from planyard.plans import receipts, records, states
from planyard.plans.database import Database
from planyard.plans.records import Plan
from planyard.plans.tables import claims, journals, now, plans, requests
from planyard.plans.transitions import advance, enqueue, happen

# PLAN_APPLIED is work too: the clean-up that follows it.
_WORK: dict[str, type[Payload]] = {**REQUESTS, outcomes.PlanApplied.event_type: outcomes.PlanApplied}
_LONGEST_BACK_OFF = 5
_pending = requests.c.outcome.is_(None)


class Superseded(Exception):
    """Another worker has taken the plan up."""


@dataclass(frozen=True)
class Assignment:
    """`plan` is as it was when the request was taken up."""

    database: Database
    plan: Plan
    sequence: int
    request_id: str
    request: Payload
    attempts: int

    def finish(self, outcome: Payload) -> None:
        """Record the request's one outcome. Raises Cancelled for a success that a cancel has overtaken."""
        with self._writing() as (connection, plan):
            ending = isinstance(outcome, outcomes.Failure | outcomes.PlanCleanedUp | outcomes.PlanRetained)
            if plan.state == "cancelled" and not ending:
                raise states.refusal(plan.id, plan.state)
            _drop_journal(connection, plan)
            event = happen(connection, plan, outcome, cause=self.request_id)
            self._update(connection, outcome=int(event.sequence))
            if event.type in _WORK:
                enqueue(connection, event)

    def notify(self, notice: outcomes.Failure, *, unless_given_up: bool = False) -> None:
        """Log a notice, unless it is the last one over again. The request stays pending."""
        with self._writing() as (connection, plan):
            if plan.error != notice.error and not (unless_given_up and _is_given_up(connection, plan.id)):
                happen(connection, plan, notice, cause=self.request_id)

    def stand_back(self) -> None:
        """Wait for another plan; this does not count as an attempt."""
        with self._writing() as (connection, _):
            self._update(connection, attempts=self.attempts - 1, waiting=True, due_at=now() + timedelta(seconds=1))

    def check_wanted(self) -> None:
        """Raise Cancelled if the plan has been."""
        with self.database.reading() as connection:
            if connection.scalar(select(plans.c.state).where(plans.c.id == self.plan.id)) == "cancelled":
                raise Cancelled("it was cancelled")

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
            if plan.state == "cancelled":
                raise Cancelled("it was cancelled")
            advance(connection, plan)
            connection.execute(insert(journals), {"plan_id": plan.id, "entry": entry})
            for identity in identities:
                connection.execute(insert(claims), {"identity": identity, "plan_id": plan.id})

    def rewrite_journal(self, entry: dict[str, Any]) -> None:
        with self._writing() as (connection, plan):
            connection.execute(update(journals).where(journals.c.plan_id == plan.id).values(entry=entry))

    def close_journal(self) -> None:
        with self._writing() as (connection, plan):
            _drop_journal(connection, plan)
            advance(connection, plan, state=states.LEADS_TO[type(self.request)], error=None)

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

    def _update(self, connection: Connection, **changes: object) -> None:
        connection.execute(update(requests).where(requests.c.sequence == self.sequence).values(**changes))


def take(database: Database, plan: str) -> Assignment | None:
    """Take up the plan's oldest pending request, if due. The attempt is counted now, as it may kill the worker."""
    with database.writing() as connection:
        row = _oldest(connection, plan)
        if row is None or not (row.waiting or row.due_at <= now()):
            return None
        back_off = timedelta(seconds=min(0.25 * 2 ** min(row.attempts, 10), _LONGEST_BACK_OFF))
        attempt = {"attempts": row.attempts + 1, "waiting": False, "due_at": now() + back_off}
        connection.execute(update(requests).where(requests.c.sequence == row.sequence).values(attempt))
        connection.execute(update(plans).where(plans.c.id == plan).values(fence=plans.c.fence + 1))
        request = _WORK[row.type].model_validate(row.data)
        return Assignment(database, records.get(connection, plan), row.sequence, row.id, request, row.attempts + 1)


def has_due_work(connection: Connection, plan: str) -> bool:
    row = _oldest(connection, plan)
    return row is not None and row.due_at <= now()


def due_plans(connection: Connection) -> list[str]:
    due = select(requests.c.subject).where(_pending, requests.c.due_at <= now()).order_by(requests.c.sequence)
    return list(dict.fromkeys(connection.scalars(due)))


def waiting_plans(connection: Connection, limit: int) -> list[str]:
    waiting = select(requests.c.subject).where(_pending, requests.c.waiting).order_by(requests.c.sequence)
    return list(connection.scalars(waiting.limit(limit)))


def _oldest(connection: Connection, plan: str) -> Any:  # noqa: ANN401 - a row
    query = select(requests).where(requests.c.subject == plan, _pending).order_by(requests.c.sequence)
    return connection.execute(query.limit(1)).first()


def _is_given_up(connection: Connection, plan: str) -> bool:
    asked = select(requests).where(requests.c.subject == plan, requests.c.type == ResolveRequested.event_type)
    return connection.execute(asked.where(_pending)).first() is not None


def _drop_journal(connection: Connection, plan: Plan) -> None:
    connection.execute(delete(claims).where(claims.c.plan_id == plan.id))
    connection.execute(delete(journals).where(journals.c.plan_id == plan.id))
