"""Says what a plan's pending request waits for.

Most reasons follow from the state database. What only the plan's worker knows, it notes in Redis.
"""

import json
from contextlib import suppress
from typing import Any, cast

from sqlalchemy import Connection, select

from planyard import sources
from planyard.errors import readable
from planyard.events import requests
from planyard.plans import family, records
from planyard.plans.broker import AWAY
from planyard.plans.queue import family_order, line
from planyard.plans.queue.assignment import Assignment
from planyard.plans.records import Plan
from planyard.plans.store.tables import journals, now
from planyard.plans.yard import Yard

# A worker repeats its note while the reason lasts, and this outlasts the longest pause between two attempts.
_NOTE_SECONDS = 7
# A lasting note is ignored once its attempt has ended, so this only keeps old ones from piling up.
_LASTING_NOTE_SECONDS = 3600
_LONGEST_NOTE = 500

# What a worker does for each request. All others are handled by a clean-up.
_WORK = {
    requests.OpenRequested.event_type: "opening it",
    requests.RevertRequested.event_type: "opening it",
    requests.ForkRequested.event_type: "opening it",
    requests.CheckpointRequested.event_type: "its checkpoint",
    requests.RollbackRequested.event_type: "its rollback",
    requests.RefreshRequested.event_type: "its refresh",
    requests.ApprovalRequested.event_type: "its approval",
    requests.DryRunRequested.event_type: "its dry run",
    requests.ApplyRequested.event_type: "its apply",
    requests.PushRequested.event_type: "its push",
    requests.MoveRequested.event_type: "its move",
    requests.ResolveRequested.event_type: "resolving it",
}
# The requests that read or write the plan's sources, and so may wait for their servers.
_USE_SOURCES = {
    requests.OpenRequested.event_type,
    requests.RevertRequested.event_type,
    requests.ForkRequested.event_type,
    requests.RefreshRequested.event_type,
    requests.DryRunRequested.event_type,
    requests.ApplyRequested.event_type,
}


def lock_key(plan: str) -> str:
    """Return the Redis key that exists while a worker has the plan."""
    return f"planyard:lock:{plan}"


def note(yard: Yard, work: Assignment, reason: str | None, *, lasting: bool = False) -> None:
    """Record what a request waits for, in words that follow "it waits for". None takes the note back.

    A note holds for a few seconds. A `lasting` one, for a worker that cannot repeat it, holds until the attempt ends.
    """
    plan, reason = work.plan.id, reason and readable(reason[:_LONGEST_NOTE])
    with suppress(*AWAY):  # the work goes on without it
        if lasting:
            noted = json.dumps([work.sequence, work.attempts, reason])
            yard.broker.impatient.set(_lasting_note_key(plan), noted, ex=_LASTING_NOTE_SECONDS)
        else:
            yard.broker.impatient.set(_note_key(plan), json.dumps([work.sequence, reason]), ex=_NOTE_SECONDS)


def explained(yard: Yard, plan: Plan) -> Plan:
    """Return the plan with `waits_for` and its relatives filled in."""
    with yard.database.reading() as connection:
        plan = family.described(connection, plan)
        request = line.oldest_request(connection, plan.id)
        if request is None:
            return plan
        ahead = _plan_ahead(connection, plan, request) if request.held_back and not plan.unreachable else None
        theirs = ahead and line.oldest_request(connection, ahead.id)
    if not ahead:
        return plan.model_copy(update={"waits_for": reason_of(yard, plan, request)})
    reason = f"plan {ahead.id}, which is ahead of it in line"
    if theirs:
        reason += f" and waits for {reason_of(yard, ahead, theirs)}"
    return plan.model_copy(update={"waits_for": reason})


def _plan_ahead(connection: Connection, plan: Plan, request: Any) -> Plan | None:  # noqa: ANN401 - a row of `requests`
    """Return the plan whose worker is landing this one, or else the first that holds it back."""
    leader = connection.scalar(select(journals.c.leader).where(journals.c.plan_id == plan.id))
    return records.find(connection, leader or line.first_ahead(connection, request.sequence) or "")


def reason_of(yard: Yard, plan: Plan, request: Any) -> str:  # noqa: ANN401 - a row of `requests`
    """Say what a plan's oldest pending request waits for, without naming any plan that is ahead of it in line."""
    if plan.unreachable:
        return f"its host {plan.host!r}, which is down"
    if plan.state == "stuck":
        return "the cause of its last error to be removed; it is retried every few seconds"
    if request.held_back:
        return "its turn in another line"
    if relative := _relative_ahead(yard, plan, request):
        return relative
    try:
        keys = _note_key(plan.id), _lasting_note_key(plan.id), lock_key(plan.id)
        noted, lasting, is_held = cast("list[bytes | None]", yard.broker.impatient.mget(keys))
    except AWAY:
        return "Redis, which does not answer"
    sequence, reason = json.loads(noted) if noted else (None, None)
    if reason and sequence == request.sequence:
        return str(reason)
    if is_held and request.attempts and not request.waiting:
        return _reason_when_handled(plan, request, lasting)
    return _reason_when_idle(request)


def _relative_ahead(yard: Yard, plan: Plan, request: Any) -> str | None:  # noqa: ANN401 - a row of `requests`
    """Say which relative's request comes before this one, if any does, and what that waits for in turn."""
    with yard.database.reading() as connection:
        if connection.scalar(select(journals.c.plan_id).where(journals.c.plan_id == plan.id)):
            return None
        ahead = records.find(connection, family_order.ahead(connection, plan, request.type, request.sequence) or "")
        theirs = ahead and line.oldest_request(connection, ahead.id)
    if not (ahead and theirs):
        return None
    relation = "its parent" if ahead.id == plan.parent else "its child" if ahead.parent == plan.id else "its relative"
    return f"{relation} {ahead.id}, which asked first and waits for {reason_of(yard, ahead, theirs)}"


def _reason_when_handled(plan: Plan, request: Any, lasting: bytes | None) -> str:  # noqa: ANN401 - a row of `requests`
    """Say what the worker is doing and for how long, and name the servers that it may be waiting for."""
    # The attempt's start is by the worker's clock, which may be ahead of this one.
    seconds = max((now() - (request.started_at or now())).total_seconds(), 0)
    sequence, attempt, reason = json.loads(lasting) if lasting else (None, None, None)
    if reason and (sequence, attempt) == (request.sequence, request.attempts):
        return f"{reason} ({seconds:.0f}s so far)"
    reason = f"a worker to finish {_WORK.get(request.type, 'its clean-up')}"
    # As a sandbox spells its source, any password is hidden.
    servers = [ref.source for ref in plan.sandboxes.values() if not sources.path_of(ref.source)]
    if servers and request.type in _USE_SOURCES:
        reason += f", which needs {' and '.join(servers)}"
    return f"{reason} ({seconds:.0f}s so far)"


def _reason_when_idle(request: Any) -> str:  # noqa: ANN401 - a row of `requests`
    if request.attempts and not request.waiting:
        return f"a worker to retry it, as attempt {request.attempts} broke off"
    return "a free worker"


def _note_key(plan: str) -> str:
    return f"planyard:waits:{plan}"


def _lasting_note_key(plan: str) -> str:
    return f"planyard:waits-lasting:{plan}"
