"""Accepts a request to open a child plan."""

from sqlalchemy import Connection

from planyard.config import Config
from planyard.errors import BadRequest, LimitExceeded
from planyard.events.requests import OpenRequested
from planyard.plans import family, records, states
from planyard.plans.accept import moving, opening
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked

# How many unfinished ancestors a plan may have.
MOST_ANCESTORS = 8

# The child's open waits for a rollback or a refresh that was asked for earlier.
_TAKES_CHILDREN = ("open", "rolling_back", "refreshing")
_INHERITED = {
    "resources": "-r",
    "strategies": "--strategy",
    "branches": "--branch",
    "dirty": "--dirty",
    "include": "`include`",
}


def accept(connection: Connection, plan_id: str, asked: Asked, request: OpenRequested, config: Config) -> int:
    """Make a plan with its parent's resources, on its parent's host, and return the request's sequence."""
    parent = records.resolve(connection, request.parent or "")
    if given := [flag for name, flag in _INHERITED.items() if getattr(request, name)]:
        raise BadRequest(
            f"a child starts from all of its parent's sandboxes as they are, so --parent cannot go with {given[0]}",
            hint="name only the parent, or else open a plan of its own",
        )
    if request.host not in {None, parent.host}:
        raise BadRequest(
            f"a child opens on its parent's host, and plan {parent.id} is on {parent.host!r}",
            hint="leave --host out, or run the command on that host",
        )
    chosen = [
        each.model_copy(update={"branch": parent.sandboxes[each.name].branch, "dirty": False})
        for each in parent.resources
    ]
    ttl = config.sandbox.ttl if request.ttl is None else request.ttl
    new = opening.New(plan_id, asked, parent.host, chosen, request.title, request.labels, ttl, parent=parent.id)
    opening.admit(connection, new, config)
    _check_parent(connection, parent)
    return opening.create(connection, new, opening.as_logged(request, chosen).model_copy(update={"parent": parent.id}))


def _check_parent(connection: Connection, parent: Plan) -> None:
    if parent.state not in _TAKES_CHILDREN:
        error = states.refusal(parent.id, parent.state)
        error.message += ", so it cannot be given a child"
        raise error
    moving.check_reachable(connection, parent)
    if len(above := list(family.ancestors(connection, parent))) >= MOST_ANCESTORS:
        raise LimitExceeded(
            f"children nest at most {MOST_ANCESTORS} deep, and plan {parent.id} is at that depth",
            hint=f"open the child higher up, as with `--parent {above[0].id}`",
        )
