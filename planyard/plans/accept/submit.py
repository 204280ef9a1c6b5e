"""Accepts or rejects a request in one transaction, once however often it is sent. Every request comes in here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import structlog
from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from planyard import config, tracing
from planyard.errors import AlreadyDone, BadRequest, LimitExceeded, NotFound, PlanyardError
from planyard.events import requests
from planyard.events.outcomes import RequestRejected
from planyard.events.values import Error, Resource
from planyard.plans import family, records, states
from planyard.plans.accept import approving, cancelling, forking, moving, nesting, opening, probing, reverting
from planyard.plans.accept.reach import Reach
from planyard.plans.fleet import tokens
from planyard.plans.fleet.placement import FleetPlacement, Placement
from planyard.plans.queue import assignment, frozen, line
from planyard.plans.records import Plan
from planyard.plans.store import log, tables
from planyard.plans.transitions import enqueue, record_event
from planyard.plans.yard import Yard

logger = structlog.get_logger(__name__)

_DEFAULTS = config.Config()
_known = tables.requests.c
_EARLIER = select(_known.sequence, _known.outcome, _known.data).where(
    _known.subject == bindparam("subject"), _known.type == bindparam("type"), _known.id == bindparam("id")
)


@dataclass(frozen=True)
class Submission:
    """A submission is a request as it arrived.

    `directory` is the working directory of a caller on this host. Only such a caller may name any source.
    """

    id: str
    type: str
    subject: str
    data: object
    directory: Path | None = None
    caller: str | None = None
    traceparent: str | None = None
    # The plan whose confined command sent it.
    confined_to: str | None = None

    @property
    def asked(self) -> log.Asked:
        return log.Asked(self.id, self.caller, self.traceparent)

    @property
    def identity(self) -> dict[str, str]:
        """The fields by which the request is recognised when it is sent again."""
        return {"subject": self.subject, "type": self.type, "id": self.id}


def earlier(connection: Connection, submission: Submission) -> Any:  # noqa: ANN401 - a row
    """Return the stored row of the same request, if it has been sent before."""
    return connection.execute(_EARLIER, submission.identity).first()


@dataclass(frozen=True)
class Examined:
    """An examined submission has what the config and the sources say about it, or the fault that rejects it."""

    submission: Submission
    fault: PlanyardError | None = None
    request: requests.Request | None = None
    settings: config.Config = _DEFAULTS
    # The resources of the plan that it opens.
    resources: Sequence[Resource] = ()
    # The lanes of the plan that it applies, if that plan was open.
    lanes: set[str] | None = None


def submit(yard: Yard, submission: Submission) -> int:
    """Accept or reject a request. Returns its sequence, which for a rejected one is that of the rejection."""
    return store(yard, [examine(yard, submission)])[0]


def submit_all(yard: Yard, submissions: Iterable[Submission]) -> list[int]:
    """Accept or reject several requests in one transaction, and return their sequences."""
    return store(yard, [examine(yard, submission) for submission in submissions])


def examine(yard: Yard, submission: Submission) -> Examined:
    """Read the config and the sources for a request now, so that no transaction waits for a slow source."""
    try:
        request, settings = _parse(submission), config.load(yard.home)
        if submission.caller == tokens.INTAKE and not settings.yard.intake:
            fault = BadRequest("this yard takes no requests from Redis", hint="use its HTTP API, with a token")
            return Examined(submission, fault)
        examined = Examined(submission, None, request, settings)
        if isinstance(request, requests.OpenRequested) and not (request.parent or submission.confined_to):
            return replace(examined, resources=probing.resources_of(yard, request, settings, submission.directory))
        if isinstance(request, requests.ApplyRequested):
            with yard.database.reading() as connection:
                plan = records.find(connection, submission.subject)
            if plan and plan.state == "open":
                probing.check_trusted(yard, plan)
                return replace(examined, lanes=probing.lanes_of(plan))
    except SQLAlchemyError:
        raise
    except Exception as error:  # noqa: BLE001 - it becomes the rejection
        return Examined(submission, _as_fault(submission, error))
    return examined


def store(yard: Yard, examined: Sequence[Examined]) -> list[int]:
    """Log requests in one transaction, and return their sequences. Each is accepted or rejected by itself."""
    stored = []
    with yard.database.writing() as connection:
        for each in examined:
            with _traced(each.submission) as traced:
                stored.append(_store(connection, yard, replace(each, submission=traced)))
    is_urgent = any(each.submission.type == requests.PlanCancelled.event_type for each in examined)
    yard.announce(*(due for _, due in stored), urgent=is_urgent)
    return [sequence for sequence, _ in stored]


@contextmanager
def _traced(submission: Submission) -> Iterator[Submission]:
    with tracing.span(f"submit {submission.type}", submission.traceparent, plan=submission.subject) as traceparent:
        yield replace(submission, traceparent=traceparent)


def _store(connection: Connection, yard: Yard, examined: Examined) -> tuple[int, str | None]:
    """Log one request. Returns its sequence, and the plan to wake.

    One that is beyond its sender's reach raises and is not logged, as even a rejection would go into another's history.
    """
    submission = examined.submission
    if submission.confined_to:
        Reach.of(connection, submission.confined_to).check(
            connection, submission.type, submission.subject, submission.data
        )
    if known := earlier(connection, submission):
        return int(known.sequence), None
    try:
        with connection.begin_nested():
            sequence = _accept(connection, yard, examined)
    except DBAPIError:
        raise
    except Exception as error:  # noqa: BLE001 - it becomes the rejection
        return _reject(connection, submission, _as_fault(submission, error)), None
    # A fork that must wait for its original's checkpoint is woken by that plan.
    if isinstance(fork := examined.request, requests.ForkRequested) and not fork.checkpoint:
        return sequence, fork.plan
    # An apply that must wait in line is woken by the plan ahead of it, unless it is to be frozen meanwhile.
    is_apply = submission.type == requests.ApplyRequested.event_type
    must_wait = is_apply and assignment.is_held_back(connection, submission.subject)
    return sequence, None if must_wait and not frozen.is_owed(connection, submission.subject) else submission.subject


def _as_fault(submission: Submission, error: Exception) -> PlanyardError:
    """Turn any error into one to reject with, as a request that raised would block all later ones."""
    if isinstance(error, PlanyardError):
        return error
    logger.error("a request could not be examined", request=submission.id, exc_info=error)
    return PlanyardError(f"unexpected {type(error).__name__}", hint="the server's log has the details")


def _accept(connection: Connection, yard: Yard, examined: Examined) -> int:
    if examined.fault:
        raise examined.fault
    submission, request, settings = examined.submission, cast("requests.Request", examined.request), examined.settings
    if isinstance(request, requests.OpenRequested) and request.parent:
        return nesting.accept(connection, submission.subject, submission.asked, request, settings)
    if isinstance(request, requests.OpenRequested):
        placement = FleetPlacement(connection) if yard.fleet else Placement()
        chosen = list(examined.resources)
        return opening.accept(
            connection, submission.subject, submission.asked, request, chosen, config=settings, placement=placement
        )
    if isinstance(request, requests.RevertRequested):
        return reverting.accept(connection, submission.subject, submission.asked, request, settings)
    if isinstance(request, requests.ForkRequested):
        return forking.accept(connection, submission.subject, submission.asked, request, settings)
    plan = records.get(connection, submission.subject)
    states.check(plan.id, plan.state, type(request))
    if isinstance(request, requests.MoveRequested):
        moving.check_possible(settings, in_fleet=bool(yard.fleet))
        return moving.accept(connection, plan, submission.asked, request)
    if isinstance(request, requests.PlanCancelled):
        return cancelling.accept(connection, plan, submission.asked, request)
    if isinstance(request, requests.ApprovalRequested):
        request = approving.signed(request, submission.caller, in_fleet=bool(yard.fleet))
    request = _check_and_fill_in(connection, plan, request, settings)
    sequence = enqueue(connection, record_event(connection, plan, request, submission.asked))
    if isinstance(request, requests.ApplyRequested):
        family.check_allowed(request, into := family.destination(connection, plan))
        lanes = line.lanes_into(into) if into else examined.lanes
        # The lanes are None only if a worker has made the plan open since, so its sources have just answered.
        line.join(connection, plan, sequence, probing.lanes_of(plan) if lanes is None else lanes)
        if yard.fleet and settings.store.url and not into:
            frozen.mark(connection, sequence, frozen.DUE)
    return sequence


def _check_and_fill_in(
    connection: Connection, plan: Plan, request: requests.Request, settings: config.Config
) -> requests.Request:
    """Return the request as it is to be logged. Raises if the plan cannot take it."""
    match request:
        case requests.ResolveRequested():
            request = request.model_copy(update={"stuck_in": cancelling.make_due(connection, plan)[0]})
        case requests.CleanupRequested() if plan.cleanup != "retained":
            raise AlreadyDone(f"plan {plan.id} has no sandboxes that were kept")
        case requests.RollbackRequested(only=[*only]):
            plan.parts(only)
        case requests.RefreshRequested(reset=reset) if unknown := set(reset) - plan.sandboxes.keys():
            raise NotFound(
                f"plan {plan.id} has no resource {min(unknown)!r}",
                hint=f"its resources are {', '.join(plan.sandboxes)}",
            )
        case (
            requests.CheckpointRequested(if_changed=False)
            | requests.RefreshRequested()
            | requests.ApprovalRequested(checkpoint=None, expect=None)
        ):
            check_room_for_checkpoint(plan, settings)
    return request


def check_room_for_checkpoint(plan: Plan, settings: config.Config) -> None:
    """Raise LimitExceeded if the plan has as many checkpoints as it may."""
    if len(plan.checkpoints) >= settings.limits.checkpoints:
        raise LimitExceeded(
            f"plan {plan.id} has {len(plan.checkpoints):,} checkpoints, which is the limit",
            hint="apply it and go on in a new plan, or raise `limits.checkpoints` in the config",
        )


def _parse(submission: Submission) -> requests.Request:
    if submission.type not in requests.REQUESTS:
        raise BadRequest(
            f"{submission.type!r} is no type of request", hint=f"use one of {', '.join(requests.REQUESTS)}"
        )
    try:
        return requests.REQUESTS[submission.type].model_validate({} if submission.data is None else submission.data)
    except ValidationError as error:
        raise BadRequest("; ".join(config.complaints(error)), hint="mend the request, and send it anew") from error


def _reject(connection: Connection, submission: Submission, error: PlanyardError) -> int:
    rejection = RequestRejected(error=Error.of(error), request_type=submission.type or None)
    event = log.append(connection, rejection, submission.subject or None, submission.asked, answering=True)
    return enqueue(connection, event, **submission.identity, data={}, outcome=int(event.sequence))
