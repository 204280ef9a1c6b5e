"""Accepting a request to open a plan."""

import base64
import hashlib
import re
import socket
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, select, update

from planyard import urls
from planyard.config import Config
from planyard.errors import AlreadyDone, BadRequest, LimitExceeded
from planyard.events.requests import OpenRequested, Wanted
from planyard.events.values import Resource, SandboxRef
from planyard.home import Home
from planyard.plans import log, records, resources, states, tables
from planyard.plans.tables import plans
from planyard.plans.transitions import advance, enqueue

# It becomes a folder's name and part of a branch's.
_ID = re.compile(r"(?!.*\.\.)(?!.*\.(lock)?$)[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def generated_id(request_id: str) -> str:
    """The same for a request that is sent again."""
    return "p-" + base64.b32encode(hashlib.sha256(request_id.encode()).digest()).decode()[:8].lower()


def accept(
    connection: Connection,
    plan_id: str,
    request_id: str,
    request: OpenRequested,
    *,
    config: Config,
    home: Home,
    directory: Path | None,
) -> int:
    """Returns the request's sequence. Raises AlreadyDone if the plan is there, with these resources."""
    if not _ID.fullmatch(plan_id):
        raise BadRequest(
            f"{plan_id!r} cannot be a plan's id",
            hint="use at most 64 letters, digits, - and _, starting with a letter or digit",
        )
    chosen = resources.resolve(request, config, home, directory)
    generated = plan_id == generated_id(request_id)
    earlier = records.find(connection, plan_id)
    if earlier and earlier.state != "failed":
        if generated or _essence(earlier.resources) != _essence(chosen):
            raise BadRequest(f"there is already a plan {plan_id!r}, with other resources", hint="choose another id")
        raise AlreadyDone(f"there is already a plan {plan_id!r}, with these resources")
    if not generated:
        _check_case(connection, plan_id)
    if records.count_unfinished(connection) >= config.limits.open_plans:
        raise LimitExceeded(
            f"the yard has {config.limits.open_plans:,} unfinished plans, which is its limit",
            hint="apply or cancel some, or raise `limits.open_plans` in the config",
        )

    refs = {each.name: SandboxRef(strategy=each.strategy, source=urls.hide_password(each.source)) for each in chosen}
    named = [
        Wanted(name=each.name, source=refs[each.name].source, strategy=each.strategy, branch=each.branch)
        for each in chosen
    ]
    event = log.append(connection, request.model_copy(update={"resources": named}), plan_id, event_id=request_id)
    fields = {
        "state": states.LEADS_TO[OpenRequested],
        "number": int(event.sequence),
        "title": request.title,
        "resources": [resource.model_dump(mode="json") for resource in chosen],
        "sandboxes": {name: ref.model_dump(mode="json") for name, ref in refs.items()},
        "error": None,
        "ttl": (config.sandbox.ttl if request.ttl is None else request.ttl).total_seconds(),
    }
    if earlier is None:
        times = dict.fromkeys(("created_at", "updated_at", "expires_at"), event.time)
        first = {"id": plan_id, "generated": generated, "version": 0, "fence": 0, "host": socket.gethostname()}
        connection.execute(insert(plans), fields | times | first)
    else:
        # Nothing is left of a plan that failed to open, so its id can be tried again.
        connection.execute(update(plans).where(plans.c.id == plan_id).values(fields))
        connection.execute(delete(tables.labels).where(tables.labels.c.plan_id == plan_id))
    advance(connection, records.get(connection, plan_id))
    for key, value in request.labels.items():
        connection.execute(insert(tables.labels), {"plan_id": plan_id, "key": key, "value": value})
    return enqueue(connection, event)


def _check_case(connection: Connection, plan_id: str) -> None:
    """Where the file system ignores case, two such plans would share one folder."""
    alike = select(plans.c.id).where(func.lower(plans.c.id) == plan_id.lower(), plans.c.id != plan_id)
    if twin := connection.scalar(alike):
        raise BadRequest(f"{plan_id!r} differs from the plan {twin!r} only in case", hint="choose another id")


def _essence(chosen: list[Resource]) -> set[tuple[str, str, str, str | None]]:
    return {(each.name, each.source, each.strategy, each.branch) for each in chosen}
