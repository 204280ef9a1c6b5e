"""Makes the sandboxes of plans that have been given to this host, before any request of theirs is handled."""

from dataclasses import replace

from sqlalchemy import Connection

from planyard.errors import BadConfig, Cancelled, PlanyardError, Stalled
from planyard.events import outcomes
from planyard.events.requests import PlanCancelled
from planyard.events.values import Error
from planyard.jobs import departures
from planyard.jobs.arriving import arrive
from planyard.jobs.job import Job
from planyard.jobs.on_behalf import holding_family, job_for
from planyard.parcels.store import ParcelStore
from planyard.plans import parcels, records, states
from planyard.plans.fleet import hosts, moves
from planyard.plans.queue import assignment
from planyard.plans.queue.assignment import StartOver, Superseded
from planyard.plans.records import Plan
from planyard.plans.transitions import record_event
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.parallel import explain


def make_ready(job: Job, failure: type[outcomes.Failure] | None = None, failed_to: str = "") -> None:
    """Return if this host has the sandboxes that the job needs. If not, make them, and have the request taken up anew.

    If they cannot be made, the plans go back to the host that they came from, and the request ends in `failure`.
    """
    plan = job.plan
    if not job.in_fleet or job.resumed or not (plan.moves or plan.parent or plan.forked_from):
        return
    with job.work.database.reading() as connection:
        is_due = any(_lacks_sandboxes(connection, job, each) for each in moves.together_with(connection, plan))
    if not is_due:
        departures.clear_away(job)
        return
    with holding_family(job) as group:
        _go_back_to_returned_host(job)
        with job.work.database.reading() as connection:
            due = [each for each in group if _lacks_sandboxes(connection, job, each)]
        try:
            made = {each.id: _make(job, each) for each in due}
        except (Cancelled, Stalled):
            raise
        except (PlanyardError, OSError) as cause:
            error = explain(cause)
            error.message = f"its sandboxes could not be made on the host {plan.host!r}: {error.message}"
            if failure and _go_back(job, error, failure(error=Error.of(error).about(plan.id, failed_to))):
                raise Superseded from cause
            raise error from cause
        _record(job, made)
    raise StartOver


def _lacks_sandboxes(connection: Connection, job: Job, plan: Plan) -> bool:
    """Say whether a plan's sandboxes must be made here. One that has ended needs them only if they are to be kept."""
    request = job.work.request
    is_kept = isinstance(request, PlanCancelled) and (request.keep or job.config.sandbox.cleanup != "always")
    if not plan.arriving or not (plan.state in states.UNFINISHED or is_kept):
        return False
    return not moves.changes_sources(connection, plan)


def _make(job: Job, plan: Plan) -> outcomes.PlanMoved:
    """Make one plan's sandboxes from the store, in place of any that it has left here before."""
    departures.clear_away(job_for(job, plan))
    move, store = plan.move, ParcelStore.of(job.config)
    assert move  # noqa: S101 - it is arriving
    with job.work.database.reading() as connection:
        digest = parcels.find(connection, plan.id, "saved")
    if not (store and digest):
        raise BadConfig("its config has no store", hint="give all hosts the same config")
    job.note_wait(f"the sandboxes of plan {plan.id} to be made on {plan.host!r}", lasting=True)
    own = job_for(job, plan)
    disk.remove(folder := departures.fetched_parcel(own))
    try:
        store.fetch(digest, folder)
        refs, warnings, ports = arrive(own, folder, FROZEN if move.frozen else move.checkpoint)
    finally:
        disk.remove(folder)
    if move.host_lost and not move.frozen:
        warnings = [f"the host {move.from_host!r} is lost, so plan {plan.id} is back at {move.point}", *warnings]
    done = move.model_copy(update={"done": True})
    return outcomes.PlanMoved(host=plan.host, move=done, sandboxes=refs, ports=ports, warnings=warnings)


def _record(job: Job, made: dict[str, outcomes.PlanMoved]) -> None:
    """Log that the plans have moved, as the outcome of each one's own request or else as a notice."""
    work = job.work
    with work.transaction() as (connection, _):
        for plan, moved in made.items():
            told = moved.model_copy(update={"relatives": [other for other in made if other != plan]})
            if request := moves.pending_move(connection, plan):
                assignment.answer(connection, plan, request, told)
            else:
                # Subscribers find a request's outcome by its id, which a notice must therefore not bear.
                asked = replace(work.asked, id=f"{work.asked.id}/move/{plan}")
                record_event(connection, records.get(connection, plan), told, asked)


def _go_back(job: Job, error: PlanyardError, failure: outcomes.Failure) -> bool:
    """Give the family back to the host that it came from, and fail the request that moved it. False if it cannot go."""
    with job.work.transaction() as (connection, plan):
        if not (sites := moves.way_back(connection, moves.together_with(connection, plan))):
            return False
        asked = {each: request for each in sites if (request := moves.pending_move(connection, each))}
        for each, request in asked.items():
            not_moved = outcomes.MoveFailed(error=Error.of(error).about(each, "was not moved"))
            assignment.answer(connection, each, request, not_moved)
        if not asked:
            assignment.answer(connection, plan.id, job.work.sequence, failure)
        eldest = records.get(connection, next(iter(sites)))
        moves.take_back(connection, moves.together_with(connection, eldest), sites)
    return True


def _go_back_to_returned_host(job: Job) -> None:
    """Give back plans that nobody asked to move if their lost host has returned, as it has all their work."""
    with job.work.transaction() as (connection, plan):
        group = moves.together_with(connection, plan)
        if any(moves.pending_move(connection, each.id) for each in group):
            return
        sites = moves.way_back(connection, group)
        if not sites or not all(hosts.get(connection, site.host).live for site in sites.values()):
            return
        moves.take_back(connection, group, sites)
    raise Superseded
