"""Defines the requests that can be sent to a yard."""

from typing import Annotated, ClassVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from planyard.events.comparisons import Only
from planyard.events.envelope import Payload
from planyard.events.row_pages import RowQuery
from planyard.events.values import SandboxRef, Side, Value
from planyard.field_types import NO_NUL, Duration

LARGEST_REQUEST = 1 << 20
MOST_RESOURCES = 64
MOST_FORKS = 64
MOST_INCLUDED = 1000

Word = Annotated[str, Field(min_length=1, max_length=255, pattern=NO_NUL)]
Line = Annotated[str, Field(max_length=4096, pattern=NO_NUL)]
Text = Annotated[str, Field(max_length=65_536, pattern=NO_NUL)]
Traceparent = Annotated[str, Field(pattern=r"^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")]


class Request(Payload):
    """The `data` of a request. Unknown fields are refused, as a misspelt one would otherwise be ignored in silence."""

    model_config = ConfigDict(extra="forbid")

    newer_fields: ClassVar[frozenset[str]] = frozenset()

    @model_serializer(mode="wrap")
    def _without_unused_newer_fields(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202 - a return type would replace the fields in the schema
        """Leave out the `newer_fields` that are not set, as a fleet's hosts may run a version that refuses them."""
        return {name: value for name, value in dump(self).items() if value or name not in self.newer_fields}


class Wanted(Value):
    """A resource as a request names it. With no `source`, `name` is one from the config."""

    model_config = ConfigDict(extra="forbid")

    name: Word | None = None
    source: Line | None = None
    strategy: Word | None = None
    branch: Word | None = None


def _wanted(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


class OpenRequested(Request):
    """Make a plan, with a sandbox for each resource: on `host`, or else on the host `near` if that can take it.

    A caller on the yard's own host may name no resource, which means the repository around its working directory.
    With `parent`, the plan is a child: it has that plan's resources, and starts from its sandboxes as they are.
    """

    event_type = "PLAN_OPEN_REQUESTED"
    newer_fields = frozenset({"include"})

    resources: list[Annotated[Wanted, BeforeValidator(_wanted)]] = Field(default=[], max_length=MOST_RESOURCES)
    strategies: dict[Word, Word] = Field(default={}, max_length=MOST_RESOURCES)
    branches: dict[Word, Word] = Field(default={}, max_length=MOST_RESOURCES)
    title: Line | None = None
    labels: dict[Word, Line] = Field(default={}, max_length=64)
    ttl: Duration | None = None
    host: Word | None = None
    near: Word | None = None
    dirty: bool = Field(default=False, description="Begin with the uncommitted work of each repository's checkout.")
    parent: Word | None = None
    include: list[Line] = Field(
        default=[],
        max_length=MOST_INCLUDED,
        description="Adds to the first resource's `include`. Only a caller on the yard's own host may send it.",
    )


class CheckpointRequested(Request):
    """Save every sandbox."""

    event_type = "CHECKPOINT_REQUESTED"
    newer_fields = frozenset({"if_changed"})

    name: Word | None = None
    if_changed: bool = Field(
        default=False, description="Save nothing if nothing differs from the newest checkpoint, or else from the start."
    )

    @field_validator("name")
    @classmethod
    def _unlike_an_id(cls, name: str | None) -> str | None:
        if name and name.startswith("c-") and name[2:].isdigit():
            raise ValueError(f"{name!r} looks like a checkpoint's id; choose another name")
        return name


class RollbackRequested(Request):
    """Restore every sandbox, or `only` some parts, to a checkpoint (id or name) or to the plan's start."""

    event_type = "CHECKPOINT_ROLLBACK_REQUESTED"
    newer_fields = frozenset({"only"})

    checkpoint: Word | None = None
    # An empty list is refused, as a program that found no path does not mean all of them.
    only: Annotated[Only, Field(min_length=1)] | None = None


class ApplyRequested(Request):
    """Carry the plan's changes to every source, or to none. They must be as at the checkpoint `expect`, if given."""

    event_type = "PLAN_APPLY_REQUESTED"

    message: Text | None = None
    expect: Word | None = None
    stop: bool = Field(default=False, description="First end the commands that run under `exec`.")
    only_into_parent: bool = Field(
        default=False, description="Refuse if the work would go to the sources. The scope `work` implies this."
    )


class ApprovalRequested(Request):
    """Approve the work as it is now, or at `checkpoint`, or at the checkpoint `expect` if it has not changed since.

    The yard fills in `approver`.
    """

    event_type = "PLAN_APPROVAL_REQUESTED"

    checkpoint: Word | None = None
    expect: Word | None = None
    approver: Word | None = None


class DryRunRequested(Request):
    """Find the conflicts that an apply would meet now. Nothing changes, and no gate runs."""

    event_type = "PLAN_DRY_RUN_REQUESTED"

    expect: Word | None = None
    rows: RowQuery | None = Field(default=None, description="Asks for a page of the rows that would change.")


class RefreshRequested(Request):
    """Merge the sources' newer state into the sandboxes. Those named in `reset` lose the plan's changes."""

    event_type = "PLAN_REFRESH_REQUESTED"

    prefer: Side | None = None
    reset: list[Word] = Field(default=[], max_length=MOST_RESOURCES)


class PushRequested(Request):
    """Publish the plan's git work on a branch, for review. It must be as at the checkpoint `expect`, if given."""

    event_type = "PLAN_PUSH_REQUESTED"

    remote: Word | None = None
    branch: Word | None = None
    message: Text | None = None
    expect: Word | None = None


class RevertRequested(Request):
    """Make a plan whose work is the inverse of what `plan` applied. The resources in `skip` stay as they are."""

    event_type = "PLAN_REVERT_REQUESTED"

    plan: Word
    skip: list[Word] = Field(default=[], max_length=MOST_RESOURCES)


class ForkRequested(Request):
    """Make a plan with the origin of `plan`, and its work as it is now or at a checkpoint (id or name).

    The yard fills in the last two fields: the checkpoint's id, or else the request that is to save the present.
    """

    event_type = "PLAN_FORK_REQUESTED"

    plan: Word
    checkpoint: Word | None = None
    only: Annotated[Only, Field(min_length=1)] | None = None
    title: Line | None = None
    labels: dict[Word, Line] = Field(default={}, max_length=64)
    checkpoint_id: Word | None = None
    saved_by: int | None = None


class MoveRequested(Request):
    """Make the sandboxes of the plan and its family on another host: on `host`, or else on one that the yard chooses.

    They are made from their present state, or from the newest checkpoint if their host is lost.
    """

    event_type = "PLAN_MOVE_REQUESTED"

    host: Word | None = None
    stop: bool = Field(default=False, description="First end the commands that run under `exec`.")


class PlanCancelled(Request):
    """Discard the plan. The yard fills in the last two fields as it logs the request."""

    event_type = "PLAN_CANCELLED"

    keep: bool = False
    reason: Line | None = None
    sandbox_refs: dict[str, SandboxRef] = {}
    resources_pending_cleanup: list[str] = []


class ResolveRequested(Request):
    """Give up what a stuck plan cannot undo. The yard fills in the type of the request that is stuck."""

    event_type = "PLAN_RESOLVE_REQUESTED"

    stuck_in: Word | None = None


class CleanupRequested(Request):
    """Remove the sandboxes that were kept. Sent by `gc`."""

    event_type = "PLAN_CLEANUP_REQUESTED"


REQUESTS: dict[str, type[Request]] = {
    kind.event_type: kind
    for kind in (
        OpenRequested,
        CheckpointRequested,
        RollbackRequested,
        ApplyRequested,
        ApprovalRequested,
        DryRunRequested,
        RefreshRequested,
        PushRequested,
        RevertRequested,
        ForkRequested,
        MoveRequested,
        PlanCancelled,
        ResolveRequested,
        CleanupRequested,
    )
}
