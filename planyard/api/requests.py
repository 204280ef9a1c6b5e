"""Routes that submit a request, and that wait for its outcome."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from planyard.api import repeats, threads
from planyard.api.bell import Bell
from planyard.api.context import Asked, TheBell, TheCaller, ThePlan, TheYard, Wait, needs
from planyard.api.guard import Caller
from planyard.api.problems import Refusal
from planyard.errors import AlreadyDone, BadRequest, CleanupIncomplete, NotFound, Stuck, readable
from planyard.events import requests
from planyard.events.values import Value
from planyard.plans import log, opening, receipts, records, reverting, tokens, trouble
from planyard.plans.receipts import Receipt
from planyard.plans.submit import Submission, submit, submit_all
from planyard.plans.yard import Yard

router = APIRouter(prefix="/v1")

Data = Annotated[dict[str, Any], Body(default_factory=dict)]
Sequence = Annotated[int, Field(ge=0, le=(1 << 63) - 1)]
Until = Literal["done", "settled"]

VERBS: dict[str, type[requests.Request]] = {
    "checkpoints": requests.CheckpointRequested,
    "rollback": requests.RollbackRequested,
    "apply": requests.ApplyRequested,
    "dry-run": requests.DryRunRequested,
    "refresh": requests.RefreshRequested,
    "push": requests.PushRequested,
    "cancel": requests.PlanCancelled,
    "resolve": requests.ResolveRequested,
}
_MOST_AT_ONCE = 128


class Applies(Value):
    """`data` is the body of each one's apply."""

    plans: list[requests.Word] = Field(min_length=1, max_length=_MOST_AT_ONCE)
    data: dict[str, Any] = Field(default_factory=dict)


class Receipts(Value):
    """In the order asked."""

    receipts: list[Receipt]


def scope_of(verb: str) -> tokens.Scope:
    return "all" if verb in {"apply", "revert"} else "work"


@router.post("/plans", status_code=202, response_model=Receipt)
async def open_plan(
    yard: TheYard, bell: TheBell, caller: TheCaller, asked: Asked, data: Data, wait: Wait = 0
) -> Response:
    """Make a plan. If one has this `id` and these resources already, the receipt is of its opening."""
    plan, directory = data.pop("id", None), data.pop("directory", "/")
    if not isinstance(plan, str | None) or not isinstance(directory, str):
        raise BadRequest('"id" and "directory" are text')
    # Even a faulty id is logged, as the subject of its rejection, and PostgreSQL stores no NUL.
    plan = opening.generated_id(asked.id) if plan is None else readable(plan).replace("\0", "\\x00")[:255]
    submission = _submission(asked, requests.OpenRequested, plan, data)
    submission = replace(submission, directory=Path(directory) if caller.is_owner else None)
    receipt = await _submit_and_wait(yard, bell, caller, submission, wait)
    if receipt.error and receipt.error.code == AlreadyDone.code and receipt.plan:
        earlier, receipt = receipt.plan, receipt.model_copy(update={"error": None})
        if earlier.state not in {"applied", "cancelled"}:
            with suppress(NotFound):  # a plan can outlive the history of its opening
                receipt = await _receipt_within(yard, bell, caller, earlier.number, seconds=wait, until="done")
        return _sent(_shown(receipt, caller), 202)
    return _sent(_accepted(receipt.model_copy(update={"plan": None}) if receipt.rejected else receipt, caller), 202)


@router.post("/plans/{plan}/revert", status_code=202, **needs(scope_of("revert")))
def revert(yard: TheYard, caller: TheCaller, plan: ThePlan, asked: Asked) -> Receipt:
    """Open a plan with the inverse changes. If there is one already, the receipt is of its last request."""
    new = opening.generated_id(asked.id)
    receipt = read_receipt(yard, _submit(yard, _submission(asked, requests.RevertRequested, new, {"plan": plan.id})))
    if receipt.error and receipt.error.code == AlreadyDone.code:
        with yard.database.reading() as connection:
            if earlier := reverting.in_force(connection, plan.id):
                return _shown(receipts.latest(connection, earlier).model_copy(update={"error": None}), caller)
    return _accepted(receipt, caller)


def _add_route(verb: str, kind: type[requests.Request]) -> None:
    async def ask(
        yard: TheYard, bell: TheBell, caller: TheCaller, asked: Asked, *, plan: str, data: Data, wait: Wait = 0
    ) -> Response:
        receipt = await _submit_and_wait(yard, bell, caller, _submission(asked, kind, plan, data), wait)
        return _sent(_accepted(receipt, caller), 202)

    about = {"name": verb, "description": kind.__doc__, **needs(scope_of(verb))}
    router.post(f"/plans/{{plan}}/{verb}", status_code=202, response_model=Receipt, **about)(ask)


for _verb, _kind in VERBS.items():
    _add_route(_verb, _kind)


@router.post("/applies", status_code=202, response_model=Receipts, **needs(scope_of("apply")))
def apply_all(yard: TheYard, caller: TheCaller, asked: Asked, wanted: Applies) -> Response:
    """Ask for several applies at once. A rejection is the `error` of its receipt."""
    submissions = []
    with yard.database.reading() as connection:
        for plan in [records.full_id(connection, typed) for typed in wanted.plans]:
            # Subscribers tell events apart by `id`, and find a request's outcome by it.
            own = replace(asked, id=f"{asked.id}/{plan}")
            submissions.append(_submission(own, requests.ApplyRequested, plan, wanted.data))
            repeats.check(connection, submissions[-1])
    return _sent(_read_receipts(yard, caller, submit_all(yard, submissions)), 202)


@router.get("/requests", response_model=Receipts)
def list_receipts(
    yard: TheYard, caller: TheCaller, request: Annotated[list[Sequence], Query(min_length=1, max_length=_MOST_AT_ONCE)]
) -> Response:
    """Several receipts as they are now."""
    return _sent(_read_receipts(yard, caller, request), 200)


@router.get("/plans/{plan}/request")
def latest_request(yard: TheYard, caller: TheCaller, plan: ThePlan) -> Receipt:
    """The receipt of the last request that the plan accepted."""
    with yard.database.reading() as connection:
        return _shown(receipts.latest(connection, plan), caller)


@router.get("/requests/{request}", response_model=Receipt)
async def await_request(
    yard: TheYard,
    bell: TheBell,
    caller: TheCaller,
    *,
    request: Sequence,
    wait: Wait = 0,
    until: Until = "done",
) -> Response:
    """Also returns while the plan waits for a person: when it is stuck, or cannot be cleaned up yet."""
    return _sent(_shown(await _receipt_within(yard, bell, caller, request, seconds=wait, until=until), caller), 200)


async def _receipt_within(
    yard: Yard, bell: Bell, caller: Caller, request: int, *, seconds: float, until: Until
) -> Receipt:
    receipt = await threads.WAITING.run(lambda: read_receipt(yard, request))
    if seconds and receipt.plan and not _is_enough(receipt, until):
        return await _await(yard, bell, caller, receipt.plan.id, request, seconds=seconds, until=until)
    return receipt


async def _submit_and_wait(yard: Yard, bell: Bell, caller: Caller, submission: Submission, seconds: float) -> Receipt:
    def store() -> Receipt | tuple[str, int]:
        request = _submit(yard, submission)
        with yard.database.reading() as connection:
            plan = seconds and receipts.waiting_plan(connection, request)
            return (plan, request) if plan else receipts.get(connection, request)

    stored = await run_in_threadpool(store)
    if isinstance(stored, Receipt):
        return stored
    return await _await(yard, bell, caller, *stored, seconds=seconds, until="done")


async def _await(
    yard: Yard, bell: Bell, caller: Caller, plan: str, request: int, *, seconds: float, until: Until
) -> Receipt:
    began = time.time()

    def look() -> Receipt:
        with yard.database.reading() as connection:
            caller.confirm(connection)
            receipt = receipts.get(connection, request)
        if not _is_enough(receipt, until) and (failure := trouble.since(yard, plan, began)):
            raise Refusal(failure, receipt.plan)
        return receipt

    return await bell.until(look, lambda receipt: _is_enough(receipt, until), seconds, plan, after=request)


def _is_enough(receipt: Receipt, until: Until) -> bool:
    plan = receipt.plan
    held_up = plan and plan.error and plan.error.code in {Stuck.code, CleanupIncomplete.code}
    has_ended_afar = plan and plan.unreachable and plan.state in {"applied", "cancelled"}
    return bool(held_up or has_ended_afar or getattr(receipt, until))


def read_receipt(yard: Yard, request: int) -> Receipt:
    with yard.database.reading() as connection:
        return receipts.get(connection, request)


def _read_receipts(yard: Yard, caller: Caller, wanted: list[int]) -> Receipts:
    with yard.database.reading() as connection:
        return Receipts(receipts=[_shown(each, caller) for each in receipts.several(connection, wanted)])


def _submission(asked: log.Asked, kind: type[requests.Request], plan: str, data: dict[str, Any]) -> Submission:
    return Submission(asked.id, kind.event_type, plan, data, caller=asked.by, traceparent=asked.traceparent)


def _submit(yard: Yard, submission: Submission) -> int:
    with yard.database.reading() as connection:
        # Unless it makes a plan, its subject may be a prefix.
        if requests.REQUESTS[submission.type] in VERBS.values():
            submission = replace(submission, subject=records.full_id(connection, submission.subject))
        repeats.check(connection, submission)
    return submit(yard, submission)


def _accepted(receipt: Receipt, caller: Caller) -> Receipt:
    if receipt.rejected and receipt.error:
        raise Refusal(receipt.error.exception(), receipt.plan)
    return _shown(receipt, caller)


def _sent(answer: Value, status: int) -> Response:
    """Or FastAPI would validate it once more."""
    return Response(answer.model_dump_json(), status, media_type="application/json")


def _shown(receipt: Receipt, caller: Caller) -> Receipt:
    return receipt.model_copy(update={"plan": receipt.plan and receipt.plan.shown(passwords=caller.may_work)})
