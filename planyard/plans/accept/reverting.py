"""Accepts a request to revert a plan, which opens a new one."""

from sqlalchemy import Connection

from planyard.config import Config
from planyard.errors import AlreadyDone, BadRequest, NotFound, Unsupported, WrongState
from planyard.events.requests import RevertRequested
from planyard.events.values import Resource
from planyard.plans import family, records
from planyard.plans.accept import opening
from planyard.plans.fleet import ended_plans
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked


def accept(connection: Connection, plan_id: str, asked: Asked, request: RevertRequested, config: Config) -> int:
    """Make the reverting plan, and return the request's sequence.

    Raises AlreadyDone if another plan has reverted the same resources, or is about to.
    """
    reverted = records.get(connection, request.plan)
    if reverted.state != "applied":
        raise WrongState(
            f"plan {reverted.id} is {reverted.state.replace('_', ' ')}, and only an applied plan can be reverted",
            hint=f"`planyard cancel {reverted.id}` discards a plan that has not been applied",
        )
    if reverted.applied_into:
        raise _went_into_parent(connection, reverted)
    skipped = _skipped(reverted, set(request.skip), family.reverts_in_force(connection, reverted.id))
    host = ended_plans.reverter(connection, reverted)
    # A revert that left a migration in place has no `migrate`. Reverting it brings the migration's code back.
    original = records.find(connection, reverted.reverts) if reverted.reverts else None
    migrating = {each.name for plan in (original, reverted) if plan for each in plan.resources if each.migrates}
    chosen = [
        _resource(each, reverted, is_skipped=each.name in skipped, migrates=each.name in migrating)
        for each in reverted.resources
    ]
    title = f'Revert "{reverted.title}"' if reverted.title else f"Revert plan {reverted.id}"
    new = opening.New(plan_id, asked, host, chosen, title, reverted.labels, config.sandbox.ttl, reverted)
    opening.admit(connection, new, config)
    return opening.create(connection, new, request)


def in_force(connection: Connection, plan: str) -> Plan | None:
    """Return the newest plan that is about to revert this one, or that has done so and was not reverted in turn."""
    return max(family.reverts_in_force(connection, plan), key=lambda found: found.number, default=None)


def migrated_by(plan: Plan) -> list[str]:
    """Name the databases that were changed by their `migrate` when this plan was applied."""
    return [name for name, applied in (plan.applied or {}).items() if applied.migrated]


def _went_into_parent(connection: Connection, child: Plan) -> Unsupported:
    """Return the refusal to revert a child whose work is now part of another plan's, with the way to undo it there."""
    last = carrier = child
    while carrier.applied_into:
        last, carrier = carrier, records.get(connection, carrier.applied_into)
    if carrier.state == "applied":
        hint = f"it reached the sources as part of plan {carrier.id}; `planyard revert {carrier.id}` undoes all of that"
    elif carrier.state == "cancelled":
        hint = f"plan {carrier.id} was cancelled, so that work never reached the sources"
    else:
        hint = (
            f"`planyard rollback {carrier.id} {family.checkpoint_before(last.id)}` takes it out of plan {carrier.id},"
            " with all that came after it; add `--only PATH` to keep the rest"
        )
    return Unsupported(f"plan {child.id} went into plan {child.applied_into}, and changed no source itself", hint=hint)


def _skipped(reverted: Plan, skip: set[str], earlier: list[Plan]) -> set[str]:
    """Name the resources to leave as they are: those asked for, and those that an earlier revert has dealt with."""
    if unknown := skip - reverted.sandboxes.keys():
        raise NotFound(
            f"plan {reverted.id} has no resource {min(unknown)!r}",
            hint=f"its resources are {', '.join(reverted.sandboxes)}",
        )
    if migrated := [name for name in migrated_by(reverted) if name not in skip]:
        flags = "".join(f" --skip {name}" for name in sorted({*skip, *migrated}))
        raise Unsupported(
            f"plan {reverted.id} migrated the database {migrated[0]!r}, and planyard guesses no down-migration",
            hint=f"land a new migration that undoes it; or leave the database as it is with"
            f" `planyard revert {reverted.id}{flags}`, after any down-migration by hand",
            resource=migrated[0],
        )
    wanted = _landing(reverted) - skip
    if skip and not wanted:
        raise BadRequest(f"that leaves nothing of plan {reverted.id} to revert", hint="skip fewer resources")
    done = {name for each in earlier if each.state == "applied" for name in _landing(each)}
    pending = next((each for each in earlier if each.state != "applied"), None)
    if pending and _landing(pending) != wanted - done:
        raise WrongState(
            f"plan {pending.id} is about to revert {reverted.id}, and skips other resources",
            hint=f"apply that plan, or discard it with `planyard cancel {pending.id}`, and ask again",
        )
    if pending or (earlier and wanted <= done):
        raise AlreadyDone(f"plan {(pending or earlier[-1]).id} already reverts {reverted.id}")
    return skip | done


def _landing(plan: Plan) -> set[str]:
    return {each.name for each in plan.resources if each.apply}


def _resource(landed: Resource, reverted: Plan, *, is_skipped: bool, migrates: bool) -> Resource:
    """Return a resource for the new plan. One that is skipped is a scratch copy, which setups and gates can use."""
    own = {"branch": reverted.sandboxes[landed.name].branch, "dirty": False}
    landing = {"apply": landed.apply and not is_skipped, "migrates": migrates and not is_skipped}
    return landed.writable().model_copy(update=own | landing)
