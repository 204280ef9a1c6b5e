"""Handles PLAN_CLEANUP_REQUESTED, which removes what is left of a plan that has ended."""

from datetime import datetime

from planyard.events.envelope import Payload
from planyard.events.outcomes import PlanCleanedUp, PlanRetained
from planyard.jobs.commands import end_gate_run, tear_down, tear_down_opened
from planyard.jobs.job import Job
from planyard.jobs.relatives import wait_for_forks
from planyard.jobs.remains import drop_remains
from planyard.sandbox.installs import results


def clean_up(job: Job, _request: Payload) -> PlanCleanedUp:
    """Run the teardowns, then remove the sandboxes and checkpoints. Safe to run again."""
    wait_for_forks(job)
    was_open = any(ref.path or ref.url for ref in job.plan.sandboxes.values())
    warnings = end_gate_run(job)
    warnings += tear_down_opened(job) if was_open else tear_down(job, job.sandboxes.site)
    warnings += _left_behind(job)
    if job.in_fleet and job.sandboxes.has_records():
        # A site's own clean-up leaves a marker that another host might need, which none does now.
        job.sandboxes.finish_apply_all()
    warnings += drop_remains(job, was_open=was_open)
    warnings += job.sandboxes.cleanup_all(was_open=was_open)
    results.drop_own(job.sandboxes.site.home, job.plan.id)
    return PlanCleanedUp(resources=list(job.plan.sandboxes), warnings=warnings)


def retain(job: Job, reason: str, until: datetime | None = None) -> PlanRetained:
    """Stop all that runs for a plan that has ended, but keep its sandboxes."""
    warnings = end_gate_run(job) + job.sandboxes.stop_all()
    return PlanRetained(reason=reason, until=until, warnings=warnings + _left_behind(job))


def _left_behind(job: Job) -> list[str]:
    """Warn of what stays in the sources, leaving out the warnings that the plan's apply has given."""
    said = {f"{name!r}: {warning}" for name, one in (job.plan.applied or {}).items() for warning in one.warnings}
    return [warning for warning in job.sandboxes.left_behind() if warning not in said]
