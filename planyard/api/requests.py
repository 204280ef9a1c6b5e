"""Serves the routes that submit a request."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from planyard.api import idempotency, threads
from planyard.api.auth import Caller
from planyard.api.context import Asked, TheCaller, TheNotifier, ThePlan, TheYard, Wait, needs
from planyard.api.notifier import Notifier
from planyard.api.problems import Refusal
from planyard.api.receipts import (
    MOST_AT_ONCE,
    Receipts,
    as_response,
    read_receipt,
    read_receipts,
    receipt_within,
    shown,
    wait_for_receipt,
)
from planyard.errors import AlreadyDone, BadRequest, NotFound, readable
from planyard.events import requests
from planyard.events.values import Value
from planyard.plans import receipts, records
from planyard.plans.accept import opening, reverting
from planyard.plans.accept.submit import Submission, submit, submit_all
from planyard.plans.fleet import tokens
from planyard.plans.receipts import Receipt
from planyard.plans.store import log
from planyard.plans.yard import Yard

router = APIRouter(prefix="/v1")

Data = Annotated[dict[str, Any], Body(default_factory=dict)]

VERBS: dict[str, type[requests.Request]] = {
    "checkpoints": requests.CheckpointRequested,
    "rollback": requests.RollbackRequested,
    "apply": requests.ApplyRequested,
    "approve": requests.ApprovalRequested,
    "dry-run": requests.DryRunRequested,
    "refresh": requests.RefreshRequested,
    "push": requests.PushRequested,
    "move": requests.MoveRequested,
    "cancel": requests.PlanCancelled,
    "resolve": requests.ResolveRequested,
}
# Accepting these examines their sources, which may hang, so they have threads of their own.
_PROBED = {requests.OpenRequested.event_type, requests.ApplyRequested.event_type}
# These routes check the scope themselves, as `work` is enough to apply a child into its parent.
_APPLY_SCOPE: dict[str, Any] = {"openapi_extra": {"x-scope": "all", "x-scope-into-parent": "work"}}


class Applies(Value):
    """The plans to apply. `data` is the body of each one's apply."""

    plans: list[requests.Word] = Field(min_length=1, max_length=MOST_AT_ONCE)
    data: dict[str, Any] = Field(default_factory=dict)


def scope_of(verb: str) -> tokens.Scope:
    """Return the scope that a token needs for this kind of request."""
    return "all" if verb in {"apply", "approve", "revert"} else "work"


@router.post("/plans", status_code=202, response_model=Receipt)
async def open_plan(
    yard: TheYard, notifier: TheNotifier, caller: TheCaller, asked: Asked, data: Data, wait: Wait = 0
) -> Response:
    """Make a plan. If one has this `id` and these resources already, the receipt is of its opening."""
    deadline = time.monotonic() + wait
    plan, directory = data.pop("id", None), data.pop("directory", "/")
    if not isinstance(plan, str | None) or not isinstance(directory, str):
        raise BadRequest('"id" and "directory" are text')
    # Even a faulty id is logged, as the subject of its rejection, and PostgreSQL stores no NUL.
    plan = opening.generated_id(asked.id) if plan is None else readable(plan).replace("\0", "\\x00")[:255]
    submission = submission_of(asked, requests.OpenRequested, plan, data)
    submission = replace(submission, directory=Path(directory) if caller.is_owner else None)
    receipt = await _submit_and_wait(yard, notifier, caller, submission, deadline)
    if receipt.error and receipt.error.code == AlreadyDone.code and receipt.plan:
        earlier, receipt = receipt.plan, receipt.model_copy(update={"error": None})
        if earlier.state not in {"applied", "cancelled"}:
            with suppress(NotFound):  # a plan can outlive the history of its opening
                receipt = await receipt_within(yard, notifier, caller, earlier.number, deadline=deadline, until="done")
        return as_response(shown(receipt, caller), 202)
    return as_response(
        _accepted(receipt.model_copy(update={"plan": None}) if receipt.rejected else receipt, caller), 202
    )


@router.post("/plans/{plan}/revert", status_code=202, **needs(scope_of("revert")))
def revert(yard: TheYard, caller: TheCaller, plan: ThePlan, asked: Asked, data: Data) -> Receipt:
    """Open a plan with the inverse changes. If there is one already, the receipt is of its last request."""
    new, data = opening.generated_id(asked.id), data | {"plan": plan.id}
    receipt = read_receipt(yard, _submit(yard, submission_of(asked, requests.RevertRequested, new, data)))
    if receipt.error and receipt.error.code == AlreadyDone.code:
        with yard.database.reading() as connection:
            if earlier := reverting.in_force(connection, plan.id):
                return shown(receipts.latest(connection, earlier).model_copy(update={"error": None}), caller)
    return _accepted(receipt, caller)


def _add_route(verb: str, kind: type[requests.Request]) -> None:
    async def ask(
        yard: TheYard, notifier: TheNotifier, caller: TheCaller, asked: Asked, *, plan: str, data: Data, wait: Wait = 0
    ) -> Response:
        deadline = time.monotonic() + wait
        if kind is requests.ApplyRequested and not caller.has("all"):
            data = await run_in_threadpool(_within_scope, yard, caller, [plan], data)
        receipt = await _submit_and_wait(yard, notifier, caller, submission_of(asked, kind, plan, data), deadline)
        return as_response(_accepted(receipt, caller), 202)

    about: dict[str, Any] = {"name": verb, "description": kind.__doc__}
    about |= _APPLY_SCOPE if kind is requests.ApplyRequested else needs(scope_of(verb))
    router.post(f"/plans/{{plan}}/{verb}", status_code=202, response_model=Receipt, **about)(ask)


for _verb, _kind in VERBS.items():
    _add_route(_verb, _kind)


@router.post("/applies", status_code=202, response_model=Receipts, **_APPLY_SCOPE)
def apply_all(yard: TheYard, caller: TheCaller, asked: Asked, wanted: Applies) -> Response:
    """Ask for several applies at once. A rejection is the `error` of its receipt."""
    submissions, data = [], _within_scope(yard, caller, wanted.plans, wanted.data)
    with yard.database.reading() as connection:
        for plan in [records.full_id(connection, typed) for typed in wanted.plans]:
            # Subscribers tell events apart by `id`, and find a request's outcome by it.
            own = replace(asked, id=f"{asked.id}/{plan}")
            submissions.append(submission_of(own, requests.ApplyRequested, plan, data))
            idempotency.check(connection, submissions[-1])
    return as_response(read_receipts(yard, caller, submit_all(yard, submissions)), 202)


def _within_scope(yard: Yard, caller: Caller, plans: list[str], data: dict[str, Any]) -> dict[str, Any]:
    """Return an apply's data, held to the parent for a caller who may not change the sources. Raises Forbidden.

    Where the work goes is only certain when the journal is written, so the worker has the last word.
    """
    if caller.has("all"):
        return data
    with yard.database.reading() as connection, suppress(NotFound):
        if caller.reach:
            for plan in plans:
                caller.reach.check(connection, requests.ApplyRequested.event_type, plan, data)
        if all(records.resolve(connection, plan).parent for plan in plans):
            return data | {"only_into_parent": True}
    raise caller.refusal("all")


async def _submit_and_wait(
    yard: Yard, notifier: Notifier, caller: Caller, submission: Submission, deadline: float
) -> Receipt:
    def store() -> Receipt | tuple[str, int]:
        request = _submit(yard, submission)
        with yard.database.reading() as connection:
            plan = time.monotonic() < deadline and receipts.waiting_plan(connection, request)
            return (plan, request) if plan else receipts.get(connection, request)

    run = threads.PROBING.run if submission.type in _PROBED else run_in_threadpool
    stored = await run(store)
    if isinstance(stored, Receipt):
        return stored
    return await wait_for_receipt(yard, notifier, caller, *stored, deadline=deadline, until="done")


def submission_of(asked: log.Asked, kind: type[requests.Request], plan: str, data: dict[str, Any]) -> Submission:
    sender = {"caller": asked.by, "traceparent": asked.traceparent, "confined_to": asked.confined_to}
    return Submission(asked.id, kind.event_type, plan, data, None, **sender)


def _submit(yard: Yard, submission: Submission) -> int:
    with yard.database.reading() as connection:
        # A request about an existing plan may name it by a prefix of its id.
        if requests.REQUESTS[submission.type] in VERBS.values():
            submission = replace(submission, subject=records.full_id(connection, submission.subject))
        idempotency.check(connection, submission)
    return submit(yard, submission)


def _accepted(receipt: Receipt, caller: Caller) -> Receipt:
    if receipt.rejected and receipt.error:
        raise Refusal(receipt.error.exception(), receipt.plan)
    return shown(receipt, caller)
