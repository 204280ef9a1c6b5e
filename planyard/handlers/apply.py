"""PLAN_APPLY_REQUESTED."""

from contextlib import suppress

from planyard import processes
from planyard.errors import CommandRunning, SourceMoved
from planyard.events.outcomes import PlanApplied
from planyard.events.requests import ApplyRequested
from planyard.handlers.job import Job
from planyard.sandbox.batch import Batch, Offer


def apply(job: Job, request: ApplyRequested) -> PlanApplied:
    """Change every source or none."""
    plan = job.plan
    if not job.resumed and (running := processes.running(job.sandboxes.site.home.commands(plan.id))):
        raise CommandRunning(
            f"a command is still running under `exec` (process {running[0].pid})",
            hint="let it finish or stop it, and apply again",
        )
    message = next(text for text in (request.message, plan.title, f"Apply plan {plan.id}") if text and text.strip())
    if job.resumed:
        with job.sandboxes.claimed(job.journal) as identities, suppress(SourceMoved):
            return PlanApplied(applied=job.sandboxes.commit_all(job.journal, identities).applied)
    offer = Offer(job.sandboxes, message, job.sandboxes.freeze_all())
    return PlanApplied(applied=Batch(offer).land(job.journal).applied)
