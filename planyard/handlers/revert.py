"""Handles PLAN_REVERT_REQUESTED."""

from planyard.errors import Unavailable
from planyard.events.outcomes import PlanOpened
from planyard.events.requests import RevertRequested
from planyard.handlers.open import open_sandboxes
from planyard.jobs import landed
from planyard.jobs.job import Job
from planyard.plans import records
from planyard.plans.accept.reverting import migrated_by
from planyard.sandbox import reverts
from planyard.sandbox.host.locks import Busy


def revert(job: Job, request: RevertRequested) -> PlanOpened:
    """Open a plan whose work is the inverse of what another applied."""
    with job.work.database.reading() as connection:
        reverted = records.get(connection, request.plan)
    if reverted.cleanup == "pending" and not reverted.error:  # its clean-up is about to save what this needs
        raise Busy(reverted.id, f"the clean-up of plan {reverted.id}")
    home = job.sandboxes.site.home
    landed.bring(job.work.database, home, job.config, reverted)
    if reverted.cleanup == "pending" and reverted.error and not (home.landed / reverted.id).exists():
        raise Unavailable(
            f"what plan {reverted.id} changed is not saved yet: {reverted.error.message}",
            hint="ask again once it is cleaned up, which is retried by itself",
        )
    opened = open_sandboxes(job, reverts.of(job.sandboxes, reverted.id, reverted.applied or {}))
    left = [
        f"{name!r} stays migrated; if this takes out that migration's file, a tool that checks its history, as"
        " Alembic and Knex do, refuses later migrations until you undo it there"
        for name in migrated_by(reverted)
    ]
    return opened.model_copy(update={"warnings": opened.warnings + left})
