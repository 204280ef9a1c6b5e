"""Logs an event and changes its plan to match, always in one transaction."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from planyard.errors import WrongState
from planyard.events import outcomes, requests
from planyard.events.envelope import Event, Payload
from planyard.events.moves import Move
from planyard.events.values import Checkpoint
from planyard.plans import parcels
from planyard.plans.records import Plan, get, number_of
from planyard.plans.states import LEADS_TO
from planyard.plans.store import log, tables, touches
from planyard.plans.store.database import Database
from planyard.plans.store.tables import now, plans

_ADVANCE = update(plans).where(plans.c.id == bindparam("plan"), plans.c.version == bindparam("known"))
_ENQUEUE = insert(tables.requests)
_ADD_CHECKPOINT = insert(tables.checkpoints)
_DROP_CHECKPOINTS = delete(tables.checkpoints).where(tables.checkpoints.c.plan_id == bindparam("plan"))


def record_event(connection: Connection, plan: Plan, payload: Payload, asked: log.Asked) -> Event:
    """Log an event, and make the changes to its plan that follow from it."""
    if isinstance(payload, outcomes.Outcome):
        payload = payload.model_copy(update={"parent": plan.parent, "forked_from": plan.forked_from})
    event = log.append(connection, payload, plan.id, asked, answering=not isinstance(payload, requests.Request))
    changes: dict[str, Any] = {"error": event.data.get("error"), **_changes_for(connection, plan, payload, event.data)}
    if plan.state == "cancelled" and not isinstance(payload, outcomes.CleanupFailed):
        changes["error"] = None  # a cancelled plan shows no error of a request that the cancel overtook
    if plan.state != "cancelled" and type(payload) in LEADS_TO:
        changes["state"] = LEADS_TO[type(payload)]
    # In these states the figures no longer describe the plan.
    if changes.get("state") in {"refreshing", "rolling_back", "applied", "cancelled"}:
        changes["progress"] = None
        touches.forget(connection, plan.id)
    advance(connection, plan, **changes)
    return event


def advance(connection: Connection, plan: Plan, **changes: object) -> None:
    """Change a plan by compare-and-set on its version, and put off its expiry."""
    moment = now()
    stamped = {"version": plan.version + 1, "updated_at": moment, "expires_at": moment + timedelta(seconds=plan.ttl)}
    if not connection.execute(_ADVANCE, {"plan": plan.id, "known": plan.version, **stamped, **changes}).rowcount:
        raise WrongState(f"plan {plan.id} was changed by another request just now", hint="try again")


def postpone_expiry(database: Database, plan: Plan) -> None:
    """Put off a plan's expiry for activity that logs no event, such as a command under `exec`."""
    with database.writing() as connection:
        connection.execute(
            update(plans).where(plans.c.id == plan.id).values(expires_at=now() + timedelta(seconds=plan.ttl))
        )


def note_need_of_approval(database: Database, plan: Plan, *, is_needed: bool) -> None:
    """Correct what a plan's record says of its need of approval, once the config has changed."""
    with database.writing() as connection:
        connection.execute(update(plans).where(plans.c.id == plan.id).values(needs_approval=is_needed))


def enqueue(connection: Connection, event: Event, **overrides: object) -> int:
    """Store an event as a request for the plan's worker, and return its sequence."""
    row = {"subject": event.subject, "type": event.type, "id": event.id, "data": event.data, "due_at": event.time}
    row |= {"traceparent": event.traceparent}
    sequence = int(event.sequence)
    connection.execute(_ENQUEUE, row | {"sequence": sequence, "attempts": 0, "waiting": False} | overrides)
    return sequence


def _changes_for(connection: Connection, plan: Plan, payload: Payload, data: dict[str, Any]) -> dict[str, Any]:
    """Return the columns that this kind of event changes, and add or drop the plan's checkpoints for it."""
    match payload:
        case outcomes.PlanOpened(checkpoint=checkpoint, baseline=baseline):
            _add_checkpoint(connection, plan.model_copy(update={"base": baseline}), checkpoint)
            doubt = _inherited_move(connection, plan, checkpoint)
            return {name: data[name] for name in ("sandboxes", "ports", "needs_approval")} | {"base": baseline} | doubt
        case outcomes.PlanApproved(saved=saved):
            _add_checkpoint(connection, plan, saved)
            return {name: data[name] for name in ("approval", "needs_approval")}
        case outcomes.CheckpointCreated(checkpoint=checkpoint):
            _add_checkpoint(connection, plan, checkpoint)
        case outcomes.RolledBack() | outcomes.PlanRefreshed():
            _add_checkpoint(connection, plan, payload.saved)
            baseline = baseline_after(connection, plan, payload)
            _add_checkpoint(connection, plan.model_copy(update={"base": baseline}), payload.after)
            return {"base": baseline}
        case outcomes.PlanPushed(after=checkpoint):
            _add_checkpoint(connection, plan, checkpoint)
            return {"pushed": data["pushed"]}
        case outcomes.PlanResolved(saved=saved):
            _add_checkpoint(connection, plan, saved)
            return {"error": data["left"] or (plan.error and plan.error.model_dump())}
        case outcomes.PlanApplied(applied=applied):
            stored = {name: one.stored() for name, one in applied.items()}
            return {"applied": stored, "applied_into": data["into"], "cleanup": "pending"}
        case requests.PlanCancelled() | requests.CleanupRequested():
            return {"cleanup": "pending"}
        case outcomes.PlanRetained(until=until, reason=reason):
            return {"cleanup": "retained", "retained_until": until, "retained_reason": reason}
        case outcomes.PlanCleanedUp():
            connection.execute(_DROP_CHECKPOINTS, {"plan": plan.id})
            parcels.forget(connection, plan.id, "saved", "frozen", "attempt")
            return {"cleanup": "done", "retained_until": None, "retained_reason": None}
    return _changes_for_move(connection, plan, payload, data)


def _changes_for_move(connection: Connection, plan: Plan, payload: Payload, data: dict[str, Any]) -> dict[str, Any]:
    match payload:
        case outcomes.PlanMoved():
            baseline = baseline_after(connection, plan, payload)
            return {name: data[name] for name in ("sandboxes", "ports", "move")} | {"base": baseline}
        case outcomes.WorkKept():
            kept = [*(each.model_dump() for each in plan.kept_work), data["kept"]]
            return {"kept_work": kept, "error": plan.error and plan.error.model_dump()}
    return {}


def _inherited_move(connection: Connection, fork: Plan, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Give a fork its original's last move if that may have dropped work, which the fork then lacks too."""
    move = get(connection, fork.forked_from).move if fork.forked_from else None
    if move and move.needs_expect and checkpoint and number_of(checkpoint.id) > number_of(move.checkpoint or "c-0"):
        return {"move": move.model_copy(update={"done": True}).model_dump(mode="json")}
    return {}


def _add_checkpoint(connection: Connection, plan: Plan, checkpoint: Checkpoint | None) -> None:
    if not checkpoint:
        return
    row = {"number": number_of(checkpoint.id), "name": checkpoint.name, "created_at": checkpoint.created_at}
    connection.execute(_ADD_CHECKPOINT, {"plan_id": plan.id, "base": plan.base, **row})


def baseline_at(connection: Connection, plan: Plan, checkpoint: str) -> str | None:
    """Return the baseline that was in force when a checkpoint was taken."""
    saved = tables.checkpoints.c
    wanted = saved.plan_id == plan.id, saved.number == number_of(checkpoint)
    return connection.execute(select(saved.base).where(*wanted)).scalar()


def baseline_after(connection: Connection, plan: Plan, outcome: Payload) -> str | None:
    """Return the baseline that a plan stands on once an outcome is recorded."""
    match outcome:
        case outcomes.PlanRefreshed(saved=saved):
            return saved.id
        case (
            outcomes.RolledBack(only=[], restored=point) | outcomes.PlanMoved(move=Move(frozen=False, checkpoint=point))
        ):
            return point and baseline_at(connection, plan, point)
    return plan.base
