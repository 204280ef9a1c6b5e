"""Runs `gc`: has kept plans cleaned up, asks each host to remove what no plan needs, and forgets old events."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from planyard import config
from planyard.errors import Unavailable
from planyard.events.requests import CleanupRequested
from planyard.plans import fleet_collecting, receipts, records, states
from planyard.plans.accept.submit import Submission, submit
from planyard.plans.fleet import ended_plans, hosts, tokens
from planyard.plans.store import history
from planyard.plans.store.tables import now, plans
from planyard.plans.yard import Yard

_SECONDS = 300


def collect(
    yard: Yard,
    named: Sequence[str] = (),
    *,
    everything: bool = False,
    dry_run: bool = False,
    scheduled: bool = False,
    caller: str = tokens.YARD,
) -> dict[str, Any]:
    """Run `gc` on the whole yard, and report what was removed, what failed, and any warnings.

    A kept plan is removed once its retention has passed, or at once if it is named or `everything` is asked for.
    """
    settings = config.load(yard.home)
    with yard.database.reading() as connection:
        kept = select(plans.c.id).where(plans.c.cleanup == "retained").order_by(plans.c.number)
        chosen = [records.resolve(connection, typed) for typed in named]
        if named:
            for plan in chosen:
                if plan.state in states.UNFINISHED:
                    raise states.refusal(plan.id, plan.state)
            kept = kept.where(plans.c.id.in_([plan.id for plan in chosen]))
        elif not everything:
            kept = kept.where(plans.c.retained_until <= now())
        to_remove = list(connection.scalars(kept.where(~records.IS_UNREACHABLE)))
        stranded = records.by_id(connection, connection.scalars(kept.where(records.IS_UNREACHABLE)).all()).values()
        to_remove += [plan.id for plan in stranded if ended_plans.can_be_removed(connection, plan, settings)]
        live = [host.name for host in hosts.every(connection) if host.live] if yard.fleet else [""]

    errors, warnings = _remove(yard, [] if dry_run else to_remove, caller)
    removed = [{"kind": "plan", "name": plan, "bytes": None} for plan in to_remove if plan not in errors]
    wanted: dict[str, Any] = {"named": [plan.id for plan in chosen], "everything": everything}
    failed = list(errors.values())
    for host in live:
        try:
            on_host = yard.broker.ask(host, "collect", _SECONDS, dry_run=dry_run, scheduled=scheduled, **wanted)
        except Unavailable as error:
            on_host = {"removed": [], "failed": [error.to_json()]}
        removed += on_host["removed"]
        failed += on_host["failed"]
    for part in fleet_collecting.collect(yard, settings, dry_run=dry_run, **wanted) if yard.fleet else ():
        removed += part["removed"]
        failed += part["failed"]
    if forgotten := history.forget(yard.database, settings.yard.history, dry_run=dry_run):
        removed.append({"kind": "events", "name": f"{forgotten:,} of the oldest", "bytes": None})
    return {"removed": removed, "failed": failed, "warnings": warnings}


def _remove(yard: Yard, to_remove: list[str], caller: str) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Have the plans cleaned up. Returns the error of each that was not, and the warnings of those that were."""
    asked = {
        plan: submit(yard, Submission(str(uuid.uuid4()), CleanupRequested.event_type, plan, {}, caller=caller))
        for plan in to_remove
    }
    deadline, errors, warnings = time.monotonic() + _SECONDS, {}, list[str]()
    for plan, request in asked.items():
        while True:
            with yard.database.reading() as connection:
                receipt = receipts.get(connection, request)
            if error := receipt.error or (receipt.plan and receipt.plan.error):
                errors[plan] = error.model_dump()
            elif not receipt.done and time.monotonic() > deadline:
                errors[plan] = Unavailable(f"plan {plan} is still being removed").to_json()
            if receipt.done or plan in errors:
                break
            time.sleep(0.05)
        if receipt.outcome:
            warnings += [f"plan {plan}: {warning}" for warning in receipt.outcome["data"].get("warnings", ())]
    return errors, warnings
