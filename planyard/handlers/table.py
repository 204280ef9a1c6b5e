"""Maps each event to its handler, and to the outcome that reports its failure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planyard.errors import Abandoned, PlanyardError
from planyard.events import outcomes, requests
from planyard.events.envelope import Payload
from planyard.handlers import (
    applied,
    apply,
    approve,
    cancel,
    checkpoint,
    cleanup,
    dry_run,
    fork,
    move,
    push,
    refresh,
    resolve,
    revert,
    rollback,
)
from planyard.handlers.open import open_plan
from planyard.jobs.job import Job
from planyard.landing.approval import Approvals


@dataclass(frozen=True)
class Handling:
    """A row of the table: how one kind of request is handled.

    After an error, `tidy` runs and `failure` is the outcome, whose message is "plan ID", `failed_to` and the cause.
    A request with no `failure` is retried until it succeeds. One that `needs_trust` is refused while a project's
    config is not as it was trusted; the others go by the version that was trusted last. One that
    `uses_destination` holds the lock of the plan that a child's work goes into, until its outcome is recorded.
    """

    handler: Callable[[Job, Any], Payload]
    failed_to: str
    failure: type[outcomes.Failure] | None = None
    tidy: Callable[[Job, Any], Payload] | None = None
    needs_trust: bool = False
    uses_destination: bool = False

    def ending(self, error: PlanyardError, into: str | None = None) -> str:
        """Say how the request ended. One that was given up may have been done after all, wholly or in part."""
        if isinstance(error, Abandoned):
            return "has no certain outcome"
        is_landing = self.failure in {outcomes.ApplyFailed, outcomes.DryRunFailed}
        return f"{self.failed_to} into plan {into}" if into and is_landing else self.failed_to


def _opening(handler: Callable[[Job, Any], outcomes.PlanOpened]) -> Callable[[Job, Any], Payload]:
    """Add to the outcome of any way of opening a plan whether that plan needs approval."""

    def handle(job: Job, request: Payload) -> Payload:
        opened = handler(job, request)
        plan = job.plan.model_copy(update={"sandboxes": opened.sandboxes})
        return opened.model_copy(update={"needs_approval": Approvals(job).is_needed(plan)})

    return handle


HANDLERS: dict[type[Payload], Handling] = {
    requests.OpenRequested: Handling(
        _opening(open_plan), "was not opened", outcomes.OpenFailed, tidy=cleanup.clean_up, needs_trust=True
    ),
    requests.CheckpointRequested: Handling(checkpoint.checkpoint, "was not saved", outcomes.CheckpointFailed),
    requests.RollbackRequested: Handling(rollback.roll_back, "was not rolled back", outcomes.RollbackFailed),
    requests.ApplyRequested: Handling(
        apply.apply, "was not applied", outcomes.ApplyFailed, needs_trust=True, uses_destination=True
    ),
    requests.ApprovalRequested: Handling(
        approve.approve, "was not approved", outcomes.ApprovalFailed, uses_destination=True
    ),
    requests.DryRunRequested: Handling(
        dry_run.dry_run, "would not be applied", outcomes.DryRunFailed, needs_trust=True, uses_destination=True
    ),
    requests.RefreshRequested: Handling(
        refresh.refresh, "was not refreshed", outcomes.RefreshFailed, uses_destination=True
    ),
    requests.PushRequested: Handling(push.push, "did not finish its push", outcomes.PushFailed),
    requests.RevertRequested: Handling(
        _opening(revert.revert), "was not opened", outcomes.OpenFailed, tidy=cleanup.clean_up, needs_trust=True
    ),
    requests.ForkRequested: Handling(
        _opening(fork.fork), "was not opened", outcomes.OpenFailed, tidy=cleanup.clean_up, needs_trust=True
    ),
    requests.MoveRequested: Handling(move.move, "was not moved", outcomes.MoveFailed),
    requests.ResolveRequested: Handling(resolve.resolve, "was not resolved", outcomes.ResolveFailed),
    requests.PlanCancelled: Handling(cancel.after_cancel, "is not cleaned up yet"),
    outcomes.PlanApplied: Handling(applied.after_apply, "is not cleaned up yet"),
    requests.CleanupRequested: Handling(cleanup.clean_up, "is not cleaned up yet"),
}
