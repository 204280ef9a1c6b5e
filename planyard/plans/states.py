"""Defines the state machine: which request a plan takes in which state, and where each event leaves it."""

from typing import Literal

from planyard.errors import AlreadyDone, Cancelled, WrongState
from planyard.events import outcomes, requests
from planyard.events.envelope import Payload

State = Literal["opening", "open", "rolling_back", "refreshing", "applying", "applied", "cancelled", "failed", "stuck"]
Cleanup = Literal["pending", "done", "retained"]

UNFINISHED: tuple[State, ...] = ("opening", "open", "rolling_back", "refreshing", "applying", "stuck")

# The states in which each request is accepted. A cancel is also refused once a journal is written.
ACCEPTED_IN: dict[type[Payload], tuple[State, ...]] = {
    requests.CheckpointRequested: ("open",),
    requests.RollbackRequested: ("open",),
    requests.ApplyRequested: ("open",),
    requests.ApprovalRequested: ("open",),
    requests.DryRunRequested: ("open",),
    requests.RefreshRequested: ("open",),
    requests.PushRequested: ("open",),
    requests.MoveRequested: ("open",),
    requests.PlanCancelled: ("opening", "open", "rolling_back", "refreshing", "applying"),
    requests.ResolveRequested: ("stuck",),
    requests.CleanupRequested: ("applied", "cancelled"),
}

# The states in which a request has nothing left to do.
DONE_IN: dict[type[Payload], tuple[State, ...]] = {
    requests.ApplyRequested: ("applied",),
    requests.PlanCancelled: ("cancelled", "failed"),
}

# Events that are not here leave the state as it is.
LEADS_TO: dict[type[Payload], State] = {
    requests.OpenRequested: "opening",
    requests.RevertRequested: "opening",
    requests.ForkRequested: "opening",
    outcomes.PlanOpened: "open",
    outcomes.OpenFailed: "failed",
    requests.RollbackRequested: "rolling_back",
    outcomes.RolledBack: "open",
    outcomes.RollbackFailed: "open",
    requests.RefreshRequested: "refreshing",
    outcomes.PlanRefreshed: "open",
    outcomes.RefreshFailed: "open",
    requests.ApplyRequested: "applying",
    outcomes.PlanApplied: "applied",
    outcomes.ApplyFailed: "open",
    requests.PlanCancelled: "cancelled",
    outcomes.PlanStuck: "stuck",
}

_WAIT = "wait for it with `planyard wait {plan}`"
_NEW_PLAN = "open a new plan"
_REFUSALS: dict[State, tuple[str, str]] = {
    "opening": ("is still opening", _WAIT),
    "open": ("is still open", "apply or cancel it first"),
    "rolling_back": ("is rolling back", _WAIT),
    "refreshing": ("is refreshing", _WAIT),
    "applying": ("is already applying", _WAIT),
    "applied": ("is already applied", _NEW_PLAN),
    "cancelled": ("is cancelled", _NEW_PLAN),
    "failed": ("could not be opened", "`planyard show {plan}` says why"),
    "stuck": ("is stuck", "`planyard show {plan}` says what is in its way"),
}


def check(plan: str, state: State, request: type[Payload]) -> None:
    """Raise unless the plan takes this request now."""
    if state in DONE_IN.get(request, ()):
        raise AlreadyDone(f"plan {plan} {_REFUSALS[state][0]}")
    if state not in ACCEPTED_IN[request]:
        if request is requests.ResolveRequested:
            raise WrongState(f"plan {plan} is not stuck, so there is nothing to resolve")
        raise refusal(plan, state)


def refusal(plan: str, state: State) -> WrongState:
    """Return the error that says why a plan in this state cannot take a request."""
    message, hint = _REFUSALS[state]
    return (Cancelled if state == "cancelled" else WrongState)(f"plan {plan} {message}", hint=hint.format(plan=plan))


def not_arrived(plan: str, host: str) -> WrongState:
    """Return the error for a plan that has been given to a host which has not made its sandboxes."""
    return WrongState(
        f"plan {plan} is moving to the host {host!r}, and has no sandboxes there yet",
        hint=f"wait for it with `planyard wait {plan}`; if that reports a failure, run `planyard move {plan}`",
    )
