"""Serves the routes that show plans, their overlaps, their diffs, their logs and their environments."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from planyard.api import threads
from planyard.api.comparing import TheComparison, checked
from planyard.api.context import Limit, Position, TheCaller, ThePlan, TheSelection, TheYard, needs
from planyard.api.problems import Refusal
from planyard.errors import PlanyardError
from planyard.events.comparisons import Comparison
from planyard.events.row_pages import RowPage, RowQuery
from planyard.events.values import Diff, Value
from planyard.home import Home
from planyard.plans import confined, records, states
from planyard.plans.fleet import ended_plans, hosts
from planyard.plans.queue import asking, following, reviving, waits
from planyard.plans.records import Plan
from planyard.plans.reports import overlaps, progress
from planyard.plans.store import gate_runs
from planyard.plans.store.gate_runs import GateRun
from planyard.plans.transitions import postpone_expiry
from planyard.plans.yard import Yard

router = APIRouter(prefix="/v1")

_MOUNTS_SECONDS = 60
# The first page lists every changed row, for as long as a worker lets a reading run.
_LISTING_SECONDS = 610


class PlanPage(Value):
    """A page of plans. `next` is null on the last page."""

    plans: list[Plan]
    next: int | None


class Diffs(Value):
    """A plan's diffs, by the name of the resource."""

    resources: dict[str, Diff]


class _RowsAndSides(RowQuery, Comparison):
    """The query of a page of rows."""


class GateRuns(Value):
    """The runs of a plan's gates, oldest first."""

    runs: list[GateRun]


class Environment(Value):
    """What a command needs to run in a plan.

    `register` is the folder, on the plan's host, where running commands are noted. `mounts`, if asked for, are the
    paths that a container must have.
    """

    plan: str
    host: str | None
    directory: str | None
    variables: dict[str, str]
    mounts: list[str] | None
    commands: Annotated[Path, Field(serialization_alias="register")]
    confinement: confined.Rules


@router.get("/plans", response_model=PlanPage)
async def list_plans(
    yard: TheYard,
    caller: TheCaller,
    wanted: TheSelection,
    *,
    order: Literal["oldest", "newest"] = "oldest",
    after: Position = 0,
    limit: Limit = 200,
    measure: Annotated[float | None, Query(ge=0, le=10)] = None,
) -> Response:
    """List the plans that are in one of the states, have all the labels, are on the host, and match the search.

    With `measure`, those whose `progress` is old are measured again. If they are few, the answer waits that many
    seconds for it at most.
    """

    def answer() -> Response:
        with yard.database.reading() as connection:
            found = records.matching(connection, replace(wanted, newest_first=order == "newest"), after, limit + 1)
        found, has_more = found[:limit], len(found) > limit
        if measure is not None:
            found = progress.freshened(yard, found, measure)
        # A confined command learns nothing of the plans outside its family.
        if not caller.reach:
            with yard.database.reading() as connection:
                found = overlaps.counted(connection, found)
        shown = [plan.shown(passwords=caller.may_work) for plan in found]
        page = PlanPage(plans=shown, next=found[-1].number if has_more else None)
        return Response(page.model_dump_json(), media_type="application/json")

    return await (threads.MEASURING.run(answer) if measure else run_in_threadpool(answer))


@router.get("/overlaps")
def list_overlaps(yard: TheYard, plan: str | None = None, *, measure: bool = False) -> overlaps.Overlaps:
    """List the files and tables that several unfinished plans change, or those of one `plan`.

    With `measure`, the hundred open plans whose figures are oldest are measured again, after the answer.
    """
    if measure:
        progress.renew_oldest(yard)
    with yard.database.reading() as connection:
        return overlaps.find(connection, plan and records.full_id(connection, plan))


@router.get("/plans/{plan}")
async def show_plan(yard: TheYard, caller: TheCaller, plan: ThePlan) -> Plan:
    """Show a plan, given its id or a unique prefix of a generated id."""
    if plan.state == "open" and caller.may_work:
        # Its paths are about to be used. If they cannot be mounted, `exec` says why.
        with suppress(PlanyardError):
            await _revive(yard, plan)
    plan = await run_in_threadpool(waits.explained, yard, plan)
    return plan.shown(passwords=caller.may_work)


@router.get("/plans/{plan}/diff")
async def diff(  # noqa: PLR0913 - they are the query
    yard: TheYard,
    caller: TheCaller,
    plan: ThePlan,
    compared: TheComparison,
    *,
    patch: bool = True,
    whole: bool = False,
    whole_rows: bool = True,
    digests: bool = False,
) -> Diffs:
    """Show what an apply would carry over, or what it did.

    With `whole`, large files, tables and lists are not cut short. Tables still are with `whole_rows=false`.
    With `digests`, each file or table of an open plan that is not shown in full has a `digest`.
    With `from`, `to` or `against`, it compares two checkpoints or two plans.
    """
    # Left out unless it is set, as a fleet's hosts may run a version that does not know it.
    options: dict[str, object] = {"whole": True} if whole else {}
    if whole and not whole_rows and any(ref.url for ref in plan.sandboxes.values()):
        options["whole_rows"] = False
    if digests and plan.state == "open":
        options["digests"] = True
    if not caller.may_work and (compared or plan.parent or any(each.migrates for each in plan.resources)):
        options["may_rehearse"] = False
    if compared:
        options["comparison"] = compared

    def ask(seconds: float) -> Diffs:
        return Diffs(resources=yard.ask(_on_live_host(yard, plan), "diff", seconds, patch=patch, **options))

    return await threads.DIFFS.run(lambda: asking.insist(plan.id, ask, compared.get("against")))


def _on_live_host(yard: Yard, plan: Plan) -> Plan:
    """Return the plan as another host's, if its own is down and the store has what it applied."""
    if not plan.unreachable:
        return plan
    with yard.database.reading() as connection:
        host = ended_plans.reader(connection, plan)
    return plan.model_copy(update={"host": host, "unreachable": False}) if host else plan


@router.get("/plans/{plan}/rows")
async def rows(yard: TheYard, caller: TheCaller, plan: ThePlan, query: Annotated[_RowsAndSides, Query()]) -> RowPage:
    """Show the changed rows of the plan's diff, a page at a time, with nothing cut short."""
    options: dict[str, object] = {"query": query.model_dump(include=set(RowQuery.model_fields))}
    if compared := await run_in_threadpool(checked, yard, plan, query):
        options |= {"comparison": compared, "with_scratch": caller.may_work}
    elif plan.parent and not caller.may_work:
        options["with_scratch"] = False

    def ask(seconds: float) -> RowPage:
        seconds = seconds if query.cursor else _LISTING_SECONDS
        return RowPage.model_validate(yard.ask(_on_live_host(yard, plan), "rows", seconds, **options))

    return await threads.DIFFS.run(lambda: asking.insist(plan.id, ask, compared.get("against")))


@router.get("/plans/{plan}/logs")
def logs(yard: TheYard, plan: ThePlan, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> GateRuns:
    """List the newest runs of a plan's gates."""
    with yard.database.reading() as connection:
        return GateRuns(runs=gate_runs.of_plan(connection, plan.id, limit))


@router.get("/plans/{plan}/environment", **needs("work"))
async def environment(yard: TheYard, plan: ThePlan, *, mounts: bool = False) -> Environment:
    """Show what a command needs to run in the plan. Asking postpones the plan's expiry."""

    def use() -> Home:
        postpone_expiry(yard.database, plan)
        with yard.database.reading() as connection:
            return Home(Path(there)) if (there := hosts.home_of(connection, plan.host)) else yard.home

    if plan.state != "open":
        raise Refusal(states.refusal(plan.id, plan.state), plan)
    if plan.arriving:
        raise Refusal(states.not_arrived(plan.id, plan.host), plan)
    home = await run_in_threadpool(use)
    await _revive(yard, plan)
    if following.is_needed(plan):
        await threads.MOUNTS.run(lambda: following.follow(yard, plan))
    return Environment(
        plan=plan.id,
        host=plan.host if yard.fleet else None,
        directory=next((ref.path for ref in plan.sandboxes.values() if ref.path), None),
        variables=plan.variables,
        mounts=await threads.MOUNTS.run(lambda: yard.ask(plan, "mounts", _MOUNTS_SECONDS)) if mounts else None,
        commands=home.commands(plan.id),
        confinement=await run_in_threadpool(
            confined.current_rules, plan.resources, yard.home, with_projects=not yard.fleet
        ),
    )


async def _revive(yard: Yard, plan: Plan) -> None:
    # A plan without mounts does not queue behind those that wait for a worker.
    if reviving.may_need_it(plan.sandboxes.values()):
        await threads.MOUNTS.run(lambda: reviving.revive(yard, plan))
