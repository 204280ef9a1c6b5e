"""Keeps a plan's checkpoints in the store, so that none is reported before another host could make it again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from sqlalchemy import Connection

from planyard.config import Config
from planyard.errors import PlanyardError, StoreFailed, Stuck
from planyard.events import outcomes
from planyard.events.envelope import Payload
from planyard.events.requests import ApplyRequested
from planyard.events.values import Checkpoint
from planyard.jobs.job import Job
from planyard.parcels.store import ParcelStore
from planyard.plans import parcels, records
from planyard.plans.queue.assignment import Assignment
from planyard.plans.records import Plan, number_of
from planyard.plans.store.tables import now
from planyard.plans.transitions import baseline_after, record_event
from planyard.sandbox.arriving import pack_plan, refusal
from planyard.sandbox.host.site import Site
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain

# How often a step that is done tries to save its result, before those who wait are told that it is stuck.
_QUIET_ATTEMPTS = 2


def send_saved(job: Job, checkpoints: Sequence[str]) -> str | None:
    """Put the plan's start and these snapshots in the store. Returns None if there is none, or the plan cannot move."""
    return _send(job.config, job.sandboxes.site, job.plan, checkpoints)


def finish(job: Job, outcome: Payload) -> None:
    """Record a request's outcome, once the store has the start or the checkpoint that it reports."""
    match outcome if job.in_fleet else None:
        case outcomes.PlanOpened() as opened:
            _finish_open(job, opened)
        case outcomes.CheckpointCreated(checkpoint=new) | outcomes.PlanApproved(saved=Checkpoint() as new):
            job.work.finish(outcome, also=_noting(job.plan, send_saved(job, _with(job.plan, new.id))))
        case outcomes.PlanApplied(saved=Checkpoint() as before) as applied:
            _finish_handover(job, applied, before)
        case outcomes.RolledBack(saved=before):
            _finish_with_result(job, outcome, before, "rollback")
        case outcomes.PlanRefreshed(saved=before):
            _finish_with_result(job, outcome, before, "refresh")
        case outcomes.PlanPushed():
            _finish_with_result(job, outcome, None, "push")
        case _:
            job.work.finish(outcome)


def before_journal(work: Assignment, config: Config, sandboxes: SandboxManager, into: Plan | None) -> None:
    """Send the checkpoint that a rollback, a refresh or a child's apply has taken, before it changes anything.

    If the store fails now, so does the request, with nothing changed. The parcel is noted at once, as the snapshot
    also becomes a checkpoint if the journal is given up. One that never does is harmless.
    """
    plan, changed = (into, sandboxes.into) if isinstance(work.request, ApplyRequested) else (work.plan, sandboxes)
    if plan and changed:
        digest = _send(config, changed.site, plan, _with(plan, plan.next_checkpoint))
        with work.transaction() as (connection, _):
            _noting(plan, digest)(connection)


def _finish_open(job: Job, opened: outcomes.PlanOpened) -> None:
    site = replace(job.sandboxes.site, baseline=opened.baseline)
    digest = _send(job.config, site, job.plan, [opened.checkpoint.id] if opened.checkpoint else [])
    reason = refusal(job.sandboxes) if job.config.store.url else None
    bound = [f"the store does not keep this plan, so it would be lost with its host: {reason}"] if reason else []
    job.work.finish(opened.model_copy(update={"warnings": opened.warnings + bound}), also=_noting(job.plan, digest))


def _finish_with_result(job: Job, outcome: Payload, before: Checkpoint | None, step: str) -> None:
    """Give the plan a checkpoint of what a step has left, or a move from a lost host would undo that step."""
    if not job.config.store.url or refusal(job.sandboxes):
        job.work.finish(outcome)
        return
    with job.work.database.reading() as connection:
        site = replace(job.sandboxes.site, baseline=baseline_after(connection, job.plan, outcome))
    try:
        after, digest = _save_result(job.config, site, job.plan, before, f"after-{step}")
    except (PlanyardError, OSError) as cause:
        error = explain(cause)
        _wait_for_store(job, error, f"its {step} is done")
        job.work.finish(_warned(outcome, f"this {step} is in no checkpoint, and would be lost with its host", error))
    else:
        job.work.finish(outcome.model_copy(update={"after": after}), also=_noting(job.plan, digest))


def _finish_handover(job: Job, applied: outcomes.PlanApplied, before: Checkpoint) -> None:
    """Give the parent a checkpoint with its child's work, which it would otherwise lose with its host."""
    into, sandboxes = job.into, job.sandboxes.into
    if not (into and sandboxes and job.config.store.url) or refusal(sandboxes):
        job.work.finish(applied)
        return
    try:
        after, digest = _save_result(job.config, sandboxes.site, into, before, f"after-{job.plan.id}")
    except (PlanyardError, OSError) as cause:
        error = explain(cause)
        _wait_for_store(job, error, f"its work is in plan {into.id}")
        risk = f"plan {into.id} has this work in no checkpoint, and would lose it with its host"
        job.work.finish(_warned(applied, risk, error))
        return

    def add_checkpoint(connection: Connection) -> None:
        asked = replace(job.work.asked, id=f"{job.work.asked.id}/{into.id}/after")
        record_event(connection, records.get(connection, into.id), outcomes.CheckpointCreated(checkpoint=after), asked)
        _noting(into, digest)(connection)

    job.work.finish(applied, also=add_checkpoint)


def _save_result(
    config: Config, site: Site, plan: Plan, before: Checkpoint | None, name: str
) -> tuple[Checkpoint, str | None]:
    """Take a checkpoint and send it. `before` is the one that the step took first, which is not recorded yet."""
    following = f"c-{number_of(before.id) + 1}" if before else plan.next_checkpoint
    after = Checkpoint(id=following, name=name, created_at=now())
    SandboxManager(site, plan.resources).checkpoint_all(after.id)
    return after, _send(config, site, plan, _with(plan, *(each.id for each in (before, after) if each)))


def _wait_for_store(job: Job, error: PlanyardError, done: str) -> None:
    """Raise if the store has failed a step that its open journal will try again, unless a person has given up."""
    if not (isinstance(error, StoreFailed) and job.work.journal()) or job.work.is_given_up():
        return
    if job.work.attempts <= _QUIET_ATTEMPTS:
        raise error
    raise Stuck(
        f"{done}, but not yet in the store: {error.message}",
        hint=f"mend the store (it is retried by itself), or do without it by `planyard resolve {job.plan.id}`",
    ) from error


def _warned(outcome: Payload, risk: str, error: PlanyardError) -> Payload:
    """Add a warning to an outcome, or to each resource of one that has its warnings by resource."""

    def add(value: Any) -> Any:  # noqa: ANN401 - any value with warnings
        return value.model_copy(update={"warnings": [*value.warnings, f"{risk}: {error.message}"]})

    if not isinstance(outcome, outcomes.PlanApplied | outcomes.PlanPushed):
        return cast("Payload", add(outcome))
    field = "applied" if isinstance(outcome, outcomes.PlanApplied) else "pushed"
    return outcome.model_copy(update={field: {name: add(one) for name, one in getattr(outcome, field).items()}})


def _send(config: Config, site: Site, plan: Plan, checkpoints: Sequence[str]) -> str | None:
    if not (store := ParcelStore.of(config)):
        return None
    sandboxes = SandboxManager(site, plan.resources)  # a child's are saved as they are, not aimed at its parent's
    return None if refusal(sandboxes) else store.send(pack_plan(sandboxes, checkpoints))


def _noting(plan: Plan, digest: str | None) -> Callable[[Connection], None]:
    """Return the write that notes a plan's parcel. With none, an older one goes too, as it lacks a checkpoint."""
    if digest is None:
        return lambda connection: parcels.forget(connection, plan.id, "saved")
    return lambda connection: parcels.record(connection, plan.id, "saved", digest)


def _with(plan: Plan, *new: str) -> list[str]:
    return [*(checkpoint.id for checkpoint in plan.checkpoints), *new]
