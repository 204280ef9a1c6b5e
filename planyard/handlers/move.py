"""Handles PLAN_MOVE_REQUESTED on the host that the plan is leaving. The new host records the outcome."""

from dataclasses import replace
from typing import NoReturn

from planyard import processes
from planyard.errors import BadConfig, CommandRunning, ResourceBlocked
from planyard.events.outcomes import CheckpointCreated
from planyard.events.requests import MoveRequested
from planyard.events.values import Checkpoint
from planyard.jobs.job import Job
from planyard.jobs.on_behalf import check_same, holding_family, job_for
from planyard.parcels.store import ParcelStore
from planyard.plans import parcels, records
from planyard.plans.fleet import moves
from planyard.plans.queue.assignment import Superseded
from planyard.plans.records import Plan
from planyard.plans.store.tables import now
from planyard.plans.transitions import record_event
from planyard.sandbox.arriving import check_movable, pack_plan
from planyard.sandbox.host.locks import Busy
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.manager import SandboxManager


def move(job: Job, request: MoveRequested) -> NoReturn:
    """Save the plan and its family as they are now, send that to the store, and give them to the new host."""
    work, store = job.work, ParcelStore.of(job.config)
    if not store:
        raise BadConfig(f"the config of {job.plan.host!r} has no store", hint="give all hosts the same config")
    with holding_family(job) as group:
        with work.database.reading() as connection:
            moves.choose(connection, job.plan, request.host)  # before anything is stopped
            for each in group:
                _check_idle(each, has_journal=moves.has_journal(connection, each))
        in_use = [job_for(job, each) for each in group if each.state != "opening" and not each.arriving]
        for own in in_use:
            check_movable(own.sandboxes)
        for own in in_use:
            _end_commands(own, stop=request.stop)
        saved = {own.plan.id: _save(own, store) for own in in_use}
        with work.transaction() as (connection, plan):
            work.check_wanted()
            check_same(moves.together_with(connection, plan), [each.id for each in group])
            for name, (checkpoint, digest) in saved.items():
                # Subscribers find a request's outcome by its id, which this event must therefore not bear.
                asked = replace(work.asked, id=f"{work.asked.id}/checkpoint/{name}")
                record_event(connection, records.get(connection, name), CheckpointCreated(checkpoint=checkpoint), asked)
                parcels.record(connection, name, "saved", digest)
            moves.give(connection, plan, moves.choose(connection, plan, request.host), lost=False)
    raise Superseded


def _check_idle(plan: Plan, *, has_journal: bool) -> None:
    if plan.state == "stuck":
        raise ResourceBlocked(
            f"its relative {plan.id} is stuck, and would have to move with it",
            hint=f"`planyard show {plan.id}` says what is in its way; then try again",
        )
    if has_journal:
        raise Busy(plan.id, f"plan {plan.id}, which moves with it, to finish its step")


def _end_commands(job: Job, *, stop: bool) -> None:
    if stop:
        job.sandboxes.stop_commands()
    if running := processes.running(job.sandboxes.site.commands):
        raise CommandRunning(
            f"a command is still running under `exec` in plan {job.plan.id} (process {running[0].pid})",
            hint="let it finish, or end it with `planyard move --stop`",
        )


def _save(job: Job, store: ParcelStore) -> tuple[Checkpoint, str]:
    """Take a checkpoint and send it to the store. Returns it, and the parcel's digest."""
    checkpoint = Checkpoint(id=job.plan.next_checkpoint, name=None, created_at=now())
    job.sandboxes.checkpoint_all(checkpoint.id)
    snapshots = [*(each.id for each in job.plan.checkpoints), checkpoint.id]
    with job.work.database.reading() as connection:
        # A relative that waits in line goes on from its frozen work if the new host is lost.
        snapshots += [FROZEN] if parcels.find(connection, job.plan.id, "frozen") else []
    sandboxes = SandboxManager(job.sandboxes.site, job.plan.resources)
    return checkpoint, store.send(pack_plan(sandboxes, snapshots, is_leaving=True))
