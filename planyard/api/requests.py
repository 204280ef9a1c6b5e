"""Routes that submit a request, and that wait for its outcome."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from planyard.api.context import Refusal, RequestId, TheBell, ThePlan, TheYard
from planyard.errors import AlreadyDone, BadRequest, CleanupIncomplete, NotFound, Stuck, readable
from planyard.events import requests
from planyard.plans import opening, receipts, reverting, trouble
from planyard.plans.receipts import Receipt
from planyard.plans.submit import Submission, submit
from planyard.plans.yard import Yard

router = APIRouter(prefix="/v1")

Data = Annotated[dict[str, Any], Body(default_factory=dict)]
Wait = Annotated[float, Query(ge=0, le=60)]
Sequence = Annotated[int, Field(ge=0, lt=1 << 63)]

_VERBS: dict[str, type[requests.Request]] = {
    "checkpoints": requests.CheckpointRequested,
    "rollback": requests.RollbackRequested,
    "apply": requests.ApplyRequested,
    "dry-run": requests.DryRunRequested,
    "refresh": requests.RefreshRequested,
    "push": requests.PushRequested,
    "cancel": requests.PlanCancelled,
    "resolve": requests.ResolveRequested,
}


@router.post("/plans", status_code=202)
def open_plan(yard: TheYard, request_id: RequestId, data: Data) -> Receipt:
    plan, directory = data.pop("id", None), data.pop("directory", "/")
    if not isinstance(plan, str | None) or not isinstance(directory, str):
        raise BadRequest('"id" and "directory" are text')
    plan = opening.generated_id(request_id) if plan is None else readable(plan)[:255]
    receipt = _submit(yard, Submission(request_id, requests.OpenRequested.event_type, plan, data, Path(directory)))
    if receipt.error and receipt.error.code == AlreadyDone.code and receipt.plan:
        if receipt.plan.state not in {"applied", "cancelled"}:
            with suppress(NotFound):  # a plan can outlive the history of its opening
                return read_receipt(yard, receipt.plan.number)
        return receipt.model_copy(update={"error": None})
    return _accepted(receipt.model_copy(update={"plan": None}) if receipt.rejected else receipt)


@router.post("/plans/{plan}/revert", status_code=202)
def revert(yard: TheYard, plan: ThePlan, request_id: RequestId) -> Receipt:
    """Open a plan with the inverse changes. If there is one already, the receipt is of its last request."""
    new = opening.generated_id(request_id)
    receipt = _submit(yard, Submission(request_id, requests.RevertRequested.event_type, new, {"plan": plan.id}))
    if receipt.error and receipt.error.code == AlreadyDone.code:
        with yard.database.reading() as connection:
            if earlier := reverting.in_force(connection, plan.id):
                return receipts.latest(connection, earlier).model_copy(update={"error": None})
    return _accepted(receipt)


def _add_route(verb: str, kind: type[requests.Request]) -> None:
    def ask(yard: TheYard, plan: ThePlan, request_id: RequestId, data: Data) -> Receipt:
        return _accepted(_submit(yard, Submission(request_id, kind.event_type, plan.id, data)))

    router.post(f"/plans/{{plan}}/{verb}", status_code=202, name=verb, description=kind.__doc__)(ask)


for _verb, _kind in _VERBS.items():
    _add_route(_verb, _kind)


@router.get("/plans/{plan}/request")
def latest_request(yard: TheYard, plan: ThePlan) -> Receipt:
    with yard.database.reading() as connection:
        return receipts.latest(connection, plan)


@router.get("/requests/{request}")
async def await_request(
    yard: TheYard, bell: TheBell, request: Sequence, wait: Wait = 0, until: Literal["done", "settled"] = "done"
) -> Receipt:
    """Also returns while the plan waits for a person: when it is stuck, or cannot be cleaned up yet."""

    def enough(receipt: Receipt) -> bool:
        plan = receipt.plan
        held_up = plan and plan.error and plan.error.code in {Stuck.code, CleanupIncomplete.code}
        has_ended_afar = plan and plan.unreachable and plan.state in {"applied", "cancelled"}
        return bool(held_up or has_ended_afar or getattr(receipt, until))

    first = await run_in_threadpool(read_receipt, yard, request)
    if enough(first) or not first.plan:
        return first
    plan, began = first.plan.id, time.time()

    def look() -> Receipt:
        receipt = read_receipt(yard, request)
        if not enough(receipt) and (failure := trouble.since(yard, plan, began)):
            raise Refusal(failure, receipt.plan)
        return receipt

    return await bell.until(look, enough, wait, plan)


def read_receipt(yard: Yard, request: int) -> Receipt:
    with yard.database.reading() as connection:
        return receipts.get(connection, request)


def _submit(yard: Yard, submission: Submission) -> Receipt:
    return read_receipt(yard, submit(yard, submission))


def _accepted(receipt: Receipt) -> Receipt:
    if receipt.rejected and receipt.error:
        raise Refusal(receipt.error.exception(), receipt.plan)
    return receipt
