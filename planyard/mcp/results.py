"""Defines what the tools return. Each model is a tool's output schema."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from planyard import AsyncPlan, PlanyardError
from planyard.client import moves, outcome_warnings
from planyard.mcp import advice
from planyard.mcp.paging import LEFT_OUT_SHOWN

_CHECKPOINTS_SHOWN = 50


class Source(BaseModel):
    """A resource that the config names."""

    source: str
    gate: str | None = Field(None, description="The command that must pass before a change lands. A fleet hides it.")


class Sources(BaseModel):
    """The configured resources, by the name that `open_plan` takes."""

    sources: dict[str, Source]
    warnings: list[str] = []

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        """List the operator's resources and the project's. A name that both have for two sources is the operator's."""
        operators, project = config["settings"]["resources"], config.get("project", {})
        own = project.get("resources", {})
        own = {name: each for name, each in own.items() if operators.get(name, each)["source"] == each["source"]}
        faults = [PlanyardError.from_json(error)] if (error := project.get("error")) else []
        warnings = [f"{each.message}. {advice.explain(each).next}" for each in faults]
        return cls(sources=operators | own, warnings=warnings)


class Sandbox(BaseModel):
    """The plan's private version of one resource."""

    source: str = Field(description="The original. Do not change it.")
    strategy: str
    path: str | None = Field(description="The folder to work in.")
    url: str | None = Field(description="The database to connect to.")


class Checkpoint(BaseModel):
    """A saved state of all of a plan's sandboxes."""

    id: str
    name: str | None
    created_at: datetime


class Approval(BaseModel):
    """Someone's consent to the work as it was at a checkpoint."""

    checkpoint: str
    by: str
    at: datetime


class Summary(BaseModel):
    """A plan in a list."""

    id: str
    state: str
    title: str | None
    labels: dict[str, str]
    updated_at: datetime
    parent: str | None = Field(None, description="The plan that it is a child of.")
    forked_from: str | None = None
    agent: dict[str, Any] | None = Field(None, description="Whether a command runs in it, or how the last one ended.")
    progress: dict[str, Any] | None = Field(None, description="The size of its change, and how far it is behind.")


class Plans(BaseModel):
    """The plans that match, newest first."""

    plans: list[Summary]
    total: int = Field(description="How many match, listed or not.")


class Plan(Summary):
    """A plan as it stands."""

    sandboxes: dict[str, Sandbox]
    ports: dict[str, int] = Field({}, description="TCP ports that are this plan's alone.")
    checkpoints: list[Checkpoint] = Field(description=f"The last {_CHECKPOINTS_SHOWN}, oldest first.")
    applied: dict[str, Any] | None = Field(description="By resource, what the apply changed.")
    applied_into: str | None = Field(None, description="The plan that its work went into, if not to the sources.")
    error: advice.Failure | None = Field(description="Why its last request failed.")
    needs_approval: bool = Field(default=False, description="It lands only once a person has approved its work.")
    approval: Approval | None = Field(None, description="The last one given. It holds only while the work is the same.")
    waits_for: str | None = Field(None, description="What its pending request waits for, if anything.")
    warnings: list[str] = Field([], description="What the user should be told about its opening, apply or cancel.")

    @classmethod
    def of(cls, plan: AsyncPlan, **more: object) -> Self:
        error = plan.error and advice.explain(plan.error)
        checkpoints = plan.data["checkpoints"][-_CHECKPOINTS_SHOWN:]
        applied = plan.data["applied"] and shortened(plan.data["applied"])
        warnings = list(dict.fromkeys([*plan.warnings, *outcome_warnings.of_applied(applied)]))
        if doubt := moves.doubt(plan.data):
            warnings = [*(each for each in warnings if each != doubt), advice.reworded(doubt)]
        shown = {"error": error, "checkpoints": checkpoints, "applied": applied, "warnings": warnings}
        return cls.model_validate(plan.data | shown | more)


class Opened(Plan):
    """A plan that is ready for work."""

    variables: dict[str, str] = Field(description="Set these for any command that you run in the plan.")
    warnings: list[str]


class Forks(BaseModel):
    """New plans, each with sandboxes of its own."""

    forks: list[Opened]


class GateRun(BaseModel):
    """A command of a gate, or a setup or teardown that failed."""

    resource: str
    step: str
    started_at: datetime
    failure: str | None = Field(description="Null if it passed.")
    output: str = Field(description="The end of what it printed.")


class Inspected(Plan):
    """A plan, and what its gates printed."""

    applies_into: str | None = Field(None, description="The plan that its work would go into, if not to the sources.")
    children: list[str] = []
    forks: list[str] = []
    gate_runs: list[GateRun] = Field(description="The last few, oldest first.")


class Rewritten(BaseModel):
    """The sandboxes have changed; read files again before you edit them."""

    undo: Checkpoint = Field(description="What they held before. Roll back to it to undo this call.")
    warnings: list[str] = []


class Forecast(BaseModel):
    """An apply would meet no conflict now. A gate, or the lack of an approval, may still refuse it."""

    would_change: dict[str, Any] = Field(description="By resource, what it would change.")
    warnings: list[str]


class Branch(BaseModel):
    """Where a repository's work was published."""

    remote: str
    branch: str
    commit: str


class Published(BaseModel):
    """The plan's git work is on these branches, by resource."""

    pushed: dict[str, Branch]
    warnings: list[str]


class Ran(BaseModel):
    """How a command ended, and what it printed."""

    status: int | None = Field(description="Its exit status. Null if it timed out.")
    timed_out: bool
    output: str = Field(description="Standard output and standard error together.")
    bytes_left_out: int = Field(description="How much was cut from the middle of `output`.")
    warnings: list[str]


def shortened(applied: dict[str, Any]) -> dict[str, Any]:
    """Return what an apply changes, by resource, without the long parts, which the tool `diff` gives in pages."""
    return {
        name: {key: each[key] for key in each if key != "migration"} | {"left_out": each["left_out"][:LEFT_OUT_SHOWN]}
        for name, each in applied.items()
    }
