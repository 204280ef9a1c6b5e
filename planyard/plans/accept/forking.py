"""Accepts a request to fork a plan, which opens a new one. A fork of the present asks for a checkpoint first."""

from dataclasses import replace
from datetime import timedelta

from sqlalchemy import Connection, select

from planyard.config import Config
from planyard.errors import AlreadyDone, BadRequest, LimitExceeded
from planyard.events.requests import CheckpointRequested, ForkRequested
from planyard.plans import records, states
from planyard.plans.accept import moving, opening
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import requests
from planyard.plans.transitions import enqueue, record_event


def accept(connection: Connection, plan_id: str, asked: Asked, request: ForkRequested, config: Config) -> int:
    """Make the fork, on its original's host and with the same parent, and return the request's sequence."""
    original = records.get(connection, request.plan)
    _check_id(connection, plan_id, original)
    if original.state != "open":
        error = states.refusal(original.id, original.state)
        error.message += ", so it cannot be forked"
        raise error
    moving.check_reachable(connection, original)
    original.parts(request.only or ())
    named = original.checkpoint(request.checkpoint).id if request.checkpoint else None
    title, labels = request.title or original.title, original.labels | request.labels
    ttl = timedelta(seconds=original.ttl)
    new = opening.New(plan_id, asked, original.host, original.resources, title, labels, ttl)
    new = replace(new, parent=original.parent, forked_from=original.id)
    opening.admit(connection, new, config)
    saved_by = None if named else _save_present(connection, original, asked, config)
    return opening.create(connection, new, request.model_copy(update={"checkpoint_id": named, "saved_by": saved_by}))


def check_room(connection: Connection, count: int, config: Config) -> None:
    """Refuse to begin on several forks that would not all be within the yard's limit."""
    if count > (room := max(config.limits.open_plans - records.count_unfinished(connection), 0)):
        raise LimitExceeded(
            f"the yard has room for {room:,} more unfinished plans, and not for {count} forks",
            hint="ask for fewer, apply or cancel some plans, or raise `limits.open_plans` in the config",
        )


def _check_id(connection: Connection, plan_id: str, original: Plan) -> None:
    if (earlier := records.find(connection, plan_id)) and earlier.state != "failed":
        if earlier.forked_from == original.id:
            raise AlreadyDone(f"plan {plan_id} is already a fork of {original.id}")
        raise BadRequest(f"there is already a plan {plan_id!r}", hint="choose another id")


def _save_present(connection: Connection, original: Plan, asked: Asked, config: Config) -> int:
    """Return the sequence of a request for a checkpoint. One that no worker has begun is as good as a new one."""
    pending = select(requests).where(requests.c.subject == original.id, requests.c.outcome.is_(None))
    last = connection.execute(pending.order_by(requests.c.sequence.desc()).limit(1)).first()
    if last and last.type == CheckpointRequested.event_type and not last.attempts and not last.data.get("if_changed"):
        return int(last.sequence)
    if len(original.checkpoints) >= config.limits.checkpoints:
        raise LimitExceeded(
            f"plan {original.id} has {len(original.checkpoints):,} checkpoints, which is the limit, and a fork of its"
            " present would add one",
            hint="name one of them to fork from, or raise `limits.checkpoints` in the config",
        )
    # Subscribers tell events apart by `id`, and find a request's outcome by it.
    own = replace(asked, id=f"{asked.id}/{original.id}")
    return enqueue(connection, record_event(connection, original, CheckpointRequested(), own))
