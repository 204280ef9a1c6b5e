"""Freezes a plan's work for its apply and, in a fleet with a store, sends it there."""

import structlog

from planyard import processes
from planyard.errors import CommandRunning, PlanyardError
from planyard.events.outcomes import ApplyFailed
from planyard.events.requests import ApplyRequested
from planyard.events.values import Error
from planyard.jobs.configured import Configured
from planyard.jobs.frozen import Facts, send_frozen
from planyard.jobs.job import Job
from planyard.landing.approval import Approvals
from planyard.landing.batch import Member
from planyard.landing.reviewed import expected_checkpoint
from planyard.parcels.store import ParcelStore
from planyard.plans.parcels import Kind
from planyard.plans.queue import frozen
from planyard.plans.records import Plan
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain

log = structlog.get_logger(__name__)


def freeze(job: Job, plan: Plan, sandboxes: SandboxManager, request: ApplyRequested, approvals: Approvals) -> Member:
    """Take the snapshots that a plan's apply will carry.

    Raises CommandRunning while one could still change them, and NotApproved unless they have the approval they need.
    """
    expected = expected_checkpoint(job, plan, sandboxes, request.expect)  # before a mistyped one can stop anything
    if needs_approval := approvals.required(plan):
        approvals.check_given(plan)
    if request.stop:
        sandboxes.stop_commands()
    if running := processes.running(sandboxes.site.commands):
        raise CommandRunning(
            f"a command is still running under `exec` (process {running[0].pid})",
            hint="let it finish, or end it with `planyard apply --stop`",
        )
    changed = sandboxes.freeze_all(expected)
    if needs_approval:
        approvals.check_frozen(plan, sandboxes)
    return Member(sandboxes, plan.commit_message(request.message), changed)


def freeze_leader(job: Job, request: ApplyRequested, approvals: Approvals, configured: Configured) -> Member:
    """Freeze the plan at the head of the line. With a store, it goes on only once another host could carry it on."""
    leader = freeze(job, job.plan, job.sandboxes, request, approvals)
    if store := store_of(job):
        parcels = send(store, job.plan, leader, approvals, configured)
        with job.work.transaction() as (connection, _):
            frozen.record(connection, job.plan.id, parcels)
    return leader


def freeze_in_line(job: Job, request: ApplyRequested) -> None:
    """Freeze a plan that waits in line, and offer its work to the leaders ahead of it. A refusal is its outcome."""
    approvals, store, parcels = Approvals(job), store_of(job), {}
    if store:
        try:
            member = freeze(job, job.plan, job.sandboxes, request, approvals)
        except (PlanyardError, OSError) as error:
            job.work.finish(refusal(job.plan.id, explain(error)))
            return
        try:
            parcels = send(store, job.plan, member, approvals, Configured(job.config))
        except (PlanyardError, OSError) as error:
            log.warning("a plan's work was not sent, so it will lead a batch", cause=explain(error).message)
    with job.work.transaction() as (connection, _):
        frozen.offer(connection, job.plan.id, job.work.sequence, parcels)


def send(
    store: ParcelStore, plan: Plan, member: Member, approvals: Approvals, configured: Configured
) -> dict[Kind, str]:
    """Send what `freeze` has taken, and return the parcels for the caller to record."""
    changed, gated = [sandbox.name for sandbox in member.changed], sorted(configured.gated_resources(plan))
    return send_frozen(store, plan, member.manager, Facts(changed, gated, is_approved=approvals.is_needed(plan)))


def store_of(job: Job) -> ParcelStore | None:
    """Return the store that a job's frozen work goes through. A child's stays on its parent's host."""
    return ParcelStore.of(job.config) if job.in_fleet and not job.into else None


def refusal(plan: str, error: PlanyardError) -> ApplyFailed:
    """Return the outcome of a plan that is refused before its turn."""
    return ApplyFailed(error=Error.of(error).about(plan, "was not applied"))
