"""Handles PLAN_APPLIED, which asks for the clean-up that follows an apply."""

from planyard.errors import PlanyardError
from planyard.events.outcomes import PlanApplied, PlanCleanedUp, PlanRetained
from planyard.handlers.cleanup import clean_up, retain
from planyard.jobs import landed
from planyard.jobs.after_apply import run_after_apply
from planyard.jobs.job import Job
from planyard.jobs.relatives import wait_for_forks


def after_apply(job: Job, event: PlanApplied) -> PlanCleanedUp | PlanRetained:
    """Save what a revert needs, run the config's `after_apply`, and dispose of the sandboxes."""
    wait_for_forks(job)
    job.sandboxes.stop_commands()
    if job.sandboxes.are_whole():
        job.sandboxes.finish_apply_all()
    landed.keep(job, job.plan.applied or {})  # the event lacks `already_made`
    warnings = run_after_apply(job)
    landed.send(job, event.applied)  # only now, so that a store which is away does not hold that command up
    outcome = retain(job, reason) if (reason := _reason_to_keep(job)) else clean_up(job, event)
    return outcome.model_copy(update={"warnings": warnings + outcome.warnings})


def _reason_to_keep(job: Job) -> str | None:
    """Say why the sandboxes must stay, as when they hold work that was not applied."""
    if not job.sandboxes.are_whole():
        return None
    if not job.sandboxes.has_records():
        return "its records are lost, so it may hold work that was not applied"
    if job.config.sandbox.cleanup == "never":
        return "cleanup = never"
    try:
        newer = job.sandboxes.changed_since_apply()
    except PlanyardError as error:
        return f"it may hold work that was not applied ({error.message})"
    return f"{', '.join(map(repr, newer))} changed after the apply began" if newer else None
