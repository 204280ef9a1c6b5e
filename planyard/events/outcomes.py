"""Defines the events with which a yard answers requests."""

from datetime import datetime
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from planyard.events.approvals import Approval
from planyard.events.envelope import Payload
from planyard.events.moves import KeptWork, Move
from planyard.events.row_pages import RowPage
from planyard.events.values import Applied, Checkpoint, Error, Pushed, SandboxRef


class Outcome(Payload):
    """An event of the yard's own. It has `parent` if its plan is a child, and `forked_from` if that is a fork."""

    parent: str | None = None
    forked_from: str | None = None

    @model_serializer(mode="wrap")
    def _without_absent_relatives(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialize(self).items()
        return {name: value for name, value in fields if value or name not in Outcome.model_fields}


class Failure(Outcome):
    """An event that carries an error."""

    error: Error


class PlanOpened(Outcome):
    """The sandboxes are ready."""

    event_type = "PLAN_OPENED"

    sandboxes: dict[str, SandboxRef]
    warnings: list[str]
    ports: dict[str, int] = {}
    # A fork begins with the checkpoint that it was made from. `baseline` names the last refresh before that, if any.
    checkpoint: Checkpoint | None = None
    baseline: str | None = None
    needs_approval: bool = False


class OpenFailed(Failure):
    """The plan could not be opened. Nothing is left of its sandboxes."""

    event_type = "PLAN_OPEN_FAILED"


class CheckpointCreated(Outcome):
    """Every sandbox is saved."""

    event_type = "CHECKPOINT_CREATED"

    checkpoint: Checkpoint


class CheckpointSkipped(Outcome):
    """Nothing was saved, as nothing differs from the newest `checkpoint`, or from the start if that is null."""

    event_type = "CHECKPOINT_SKIPPED"

    checkpoint: Checkpoint | None


class CheckpointFailed(Failure):
    """No checkpoint was added."""

    event_type = "CHECKPOINT_FAILED"


class RolledBack(Outcome):
    """The sandboxes, or `only` those parts, are as at `restored` (the start, if null); `saved` holds what was there."""

    event_type = "CHECKPOINT_ROLLED_BACK"

    restored: str | None
    saved: Checkpoint
    only: list[str] = []
    warnings: list[str] = []
    # In a fleet with a store, the checkpoint of the result, from which another host would go on.
    after: Checkpoint | None = None


class RollbackFailed(Failure):
    """The rollback failed. The sandboxes are as they were."""

    event_type = "CHECKPOINT_ROLLBACK_FAILED"


class PlanApplied(Outcome):
    """Every source has the plan's changes, or else every sandbox of the plan `into`. Clean-up follows."""

    event_type = "PLAN_APPLIED"

    applied: dict[str, Applied]
    # Whether the config has an `after_apply` for it, whose failure would be a warning of the clean-up.
    runs_after_apply: bool = False
    # The ancestor that a child's work went into, and the checkpoint of that plan from just before.
    into: str | None = None
    saved: Checkpoint | None = None


class ApplyFailed(Failure):
    """The apply failed. The sources are as they were, and the plan keeps its work."""

    event_type = "PLAN_APPLY_FAILED"


class PlanApproved(Outcome):
    """The approved work may land, and no other. `saved` is its checkpoint, if that had to be taken."""

    event_type = "PLAN_APPROVED"

    approval: Approval
    saved: Checkpoint | None = None
    needs_approval: bool


class ApprovalFailed(Failure):
    """Nothing was approved. An earlier approval stands."""

    event_type = "PLAN_APPROVAL_FAILED"


class DryRunPassed(Outcome):
    """An apply would meet no conflict now, and would change this much."""

    event_type = "PLAN_DRY_RUN_PASSED"

    applied: dict[str, Applied]
    rows: RowPage | None = None
    # The ancestor that a child's work would go into.
    into: str | None = None
    # It is null if the apply would need no approval.
    approval: Literal["missing", "outdated", "given"] | None = None
    warnings: list[str] = []


class DryRunFailed(Failure):
    """An apply would fail now, with this error."""

    event_type = "PLAN_DRY_RUN_FAILED"


class PlanRefreshed(Outcome):
    """The sandboxes have the sources' newer state; `saved` holds what was there. `error` lists conflicts to settle."""

    event_type = "PLAN_REFRESHED"

    saved: Checkpoint
    error: Error | None
    warnings: list[str] = []
    # In a fleet with a store, the checkpoint of the result, from which another host would go on.
    after: Checkpoint | None = None


class RefreshFailed(Failure):
    """The refresh failed. The sandboxes are as they were."""

    event_type = "PLAN_REFRESH_FAILED"


class PlanPushed(Outcome):
    """The git work is published, by resource."""

    event_type = "PLAN_PUSHED"

    pushed: dict[str, Pushed]
    # In a fleet with a store, the checkpoint from which another host would go on, and push again.
    after: Checkpoint | None = None


class PushFailed(Failure):
    """The push failed. Of several repositories, some may have been pushed."""

    event_type = "PLAN_PUSH_FAILED"


class PlanMoved(Outcome):
    """The sandboxes are ready on `host`. If the plan had no request to move, this is a notice and not an outcome."""

    event_type = "PLAN_MOVED"

    host: str
    move: Move
    sandboxes: dict[str, SandboxRef]
    ports: dict[str, int] = {}
    # The other plans that have moved with it.
    relatives: list[str] = []
    warnings: list[str] = []


class MoveFailed(Failure):
    """The plan was not moved, and has lost nothing."""

    event_type = "PLAN_MOVE_FAILED"


class WorkKept(Outcome):
    """A host that the plan has left had newer work, and has kept it. This is a notice, not an outcome."""

    event_type = "PLAN_WORK_KEPT"

    kept: KeptWork


class PlanCleanedUp(Outcome):
    """Nothing is left of the plan but its record."""

    event_type = "PLAN_CLEANED_UP"

    resources: list[str]
    warnings: list[str] = []


class PlanRetained(Outcome):
    """The sandboxes were kept: until `until`, or if that is null until someone has `gc` remove them."""

    event_type = "PLAN_RETAINED"

    reason: str
    until: datetime | None
    warnings: list[str] = []


class PlanResolved(Outcome):
    """The plan is freed. `left` says what could not be undone; `saved` has the work before a rollback or refresh."""

    event_type = "PLAN_RESOLVED"

    left: Error | None
    saved: Checkpoint | None


class ResolveFailed(Failure):
    """The plan was not resolved, for example because a cancel came first."""

    event_type = "PLAN_RESOLVE_FAILED"


class RequestRejected(Failure):
    """The request was not accepted, and changed nothing."""

    event_type = "REQUEST_REJECTED"

    request_type: str | None


class PlanStuck(Failure):
    """The plan is stuck until a person removes an obstacle. This is a notice: the outcome still follows."""

    event_type = "PLAN_STUCK"


class CleanupFailed(Failure):
    """The clean-up failed, and will be tried again. This is a notice, not an outcome."""

    event_type = "PLAN_CLEANUP_FAILED"
