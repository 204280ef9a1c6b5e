"""Finds the checkpoint that an apply, a dry run or a push is told to `expect`."""

from planyard.errors import NotAsReviewed
from planyard.jobs.job import Job
from planyard.plans.records import Plan
from planyard.plans.transitions import baseline_at
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.pasts.starts import has_another_start


def expected_checkpoint(
    job: Job, plan: Plan, sandboxes: SandboxManager, named: str | None, *, command: str = "apply"
) -> str | None:
    """Return the id of the named checkpoint. Raises NotAsReviewed if a refresh has brought anything in since.

    Equal files are then another change: what they lack of the sources' newer work, the plan would take out.
    """
    if not named:
        check_nothing_dropped(plan, command)
        return None
    checkpoint = plan.checkpoint(named).id
    with job.work.database.reading() as connection:
        baseline = baseline_at(connection, plan, checkpoint)
    if moved := [each.name for each in sandboxes.applicable if has_another_start(each, baseline)]:
        raise NotAsReviewed(
            f"{', '.join(map(repr, moved))} changed after the checkpoint {checkpoint}, by a refresh",
            hint=f"review it again, or go back with `planyard rollback {plan.id} {checkpoint}`",
            resource=moved[0],
        )
    return checkpoint


def check_nothing_dropped(plan: Plan, command: str) -> None:
    """Raise NotAsReviewed if a move may have dropped work, for a request that names no checkpoint to vouch for it."""
    if not (plan.move and plan.move.needs_expect):
        return
    saved = plan.move.checkpoint
    hint = f"if it is whole, run `planyard {command} {plan.id} --expect {saved}`; if not, " if saved else ""
    raise NotAsReviewed(
        f"it was moved from a lost host, and may lack work that was done there after {plan.move.point}",
        hint=f"see `planyard diff {plan.id}`; {hint}redo the work, take a checkpoint, and name that in `--expect`",
    )
