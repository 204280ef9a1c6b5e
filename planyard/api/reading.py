"""Routes that change nothing."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from planyard import config
from planyard.api.context import Refusal, TheBell, ThePlan, TheYard
from planyard.api.requests import Wait
from planyard.errors import BadRequest, PlanyardError
from planyard.home import Home
from planyard.plans import gate_runs, hosts, log, records, reviving, states
from planyard.plans.gate_runs import GateRun
from planyard.plans.records import Plan
from planyard.plans.transitions import postpone_expiry

router = APIRouter(prefix="/v1")

Position = Annotated[int, Query(ge=0, lt=1 << 63)]
Limit = Annotated[int, Query(ge=1, le=1000)]

_DIFF_SECONDS = 60


@router.get("/plans")
def list_plans(
    yard: TheYard,
    state: Annotated[list[states.State], Query(default_factory=list)],
    label: Annotated[list[str], Query(default_factory=list, max_length=64)],
    after: Position = 0,
    limit: Limit = 200,
) -> dict[str, Any]:
    if odd := [each for each in label if "=" not in each]:
        raise BadRequest(f"the label {odd[0]!r} has no value", hint="write it as KEY=VALUE")
    with yard.database.reading() as connection:
        found = records.matching(connection, state, [each.partition("=")[::2] for each in label], after, limit)
    return {"plans": found, "next": found[-1].number if len(found) == limit else None}


@router.get("/plans/{plan}")
def show_plan(yard: TheYard, plan: ThePlan) -> Plan:
    if plan.state == "open":
        # Its paths are about to be used. If they cannot be mounted, `exec` says why.
        with suppress(PlanyardError):
            reviving.revive(yard, plan)
    return plan


@router.get("/plans/{plan}/diff")
def diff(yard: TheYard, plan: ThePlan, *, patch: bool = True) -> dict[str, Any]:
    return {"resources": yard.ask(plan, "diff", _DIFF_SECONDS, patch=patch)}


@router.get("/plans/{plan}/logs")
def logs(yard: TheYard, plan: ThePlan, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> dict[str, list[GateRun]]:
    """The newest runs of its gates."""
    with yard.database.reading() as connection:
        return {"runs": gate_runs.of_plan(connection, plan.id, limit)}


@router.get("/plans/{plan}/environment")
def environment(yard: TheYard, plan: ThePlan) -> dict[str, Any]:
    """What a command needs to run in the plan."""
    if plan.state != "open":
        raise Refusal(states.refusal(plan.id, plan.state), plan)
    postpone_expiry(yard.database, plan)
    reviving.revive(yard, plan)
    directory = next((ref.path for ref in plan.sandboxes.values() if ref.path), None)
    with yard.database.reading() as connection:
        home = Home(Path(there)) if (there := hosts.home_of(connection, plan.host)) else yard.home
    return {
        "plan": plan.id,
        "host": plan.host if yard.fleet else None,
        "directory": directory,
        "variables": plan.variables,
        "register": home.commands(plan.id),
    }


@router.get("/events")
async def events(
    yard: TheYard, bell: TheBell, plan: str | None = None, after: Position = 0, limit: Limit = 500, wait: Wait = 0
) -> Response:
    def subject() -> str | None:
        with yard.database.reading() as connection:
            return None if plan is None else records.resolve(connection, plan).id

    def look() -> list[tuple[int, str]]:
        with yard.database.reading() as connection:
            return log.read(connection, after, limit, about)

    about = await run_in_threadpool(subject)
    found = await bell.until(look, bool, wait, about)
    return Response(f'{{"events":[{",".join(body for _, body in found)}]}}', media_type="application/json")


@router.get("/config")
def settings(yard: TheYard) -> dict[str, Any]:
    return config.describe(yard.home)
