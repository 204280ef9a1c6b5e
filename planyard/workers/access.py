"""Lets a question use a plan's sandboxes while no request wants them, and makes it give way when one does."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from planyard import config
from planyard.errors import WrongState
from planyard.jobs import landed
from planyard.plans import family, records, states
from planyard.plans.queue import asking, assignment, family_order
from planyard.plans.records import Plan
from planyard.plans.yard import Yard
from planyard.sandbox.host.locks import Busy
from planyard.sandbox.host.site import Site
from planyard.workers import reader, runner
from planyard.workers.plan_locks import holding, key

# How long a reading keeps the host's last worker, once another plan's request waits for one.
_LAST_WORKER_SECONDS = 1


def reading(
    yard: Yard, plan: str, work: Callable[[Site, Plan], dict[str, Any]], *more_checks: Callable[[], None]
) -> dict[str, Any]:
    """Read a plan's sandboxes. It gives way to requests by raising an error on which `asking.insist` asks again."""
    settings = config.load(yard.home).yard
    with reader.turn(yard.home, settings.readings) as temporary, for_reading(yard, plan) as (found, check_plan):
        checks = [check_plan, *more_checks]
        if settings.setups + settings.readings >= settings.workers:
            checks.append(_free_worker_check(yard, found))
        return dict(reader.run(partial(work, site_of(yard, found), found), temporary, checks))


def needs_sandboxes(site: Site, plan: Plan) -> bool:
    """Say whether the diff reads the sandboxes, and not only the saved copy of what was applied."""
    return plan.applied is None or plan.cleanup == "retained" or not (site.home.landed / plan.id).exists()


@contextmanager
def for_reading(yard: Yard, plan: str) -> Iterator[tuple[Plan, Callable[[], None]]]:
    """Lock the plan if its diff needs that. Give the plan, and a check that raises once a request wants it."""
    found = plan_of(yard, plan)
    if found.applied is not None and yard.fleet:
        try:
            landed.bring(yard.database, yard.home, config.load(yard.home), found)
        except Busy:
            raise asking.busy(plan) from None
    if not needs_sandboxes(site_of(yard, found), found):
        yield found, lambda: None
        return

    def check() -> None:
        with yard.database.reading() as connection:
            # The version also tells of an apply that waits in line, whose leader will want the lock.
            if assignment.has_due_work(connection, plan) or records.get(connection, plan).version != found.version:
                raise asking.busy(plan)
            # A child wants the lock too, or a dead worker has left half of its apply in the sandboxes.
            if (child := family_order.child_ahead(connection, plan)) and records.get(
                connection, child
            ).state != "stuck":
                raise asking.busy(plan)

    check()
    with holding_now(yard, plan):
        check()
        if found.applied is None:
            check_in_use(found)
        yield found, check


def _free_worker_check(yard: Yard, plan: Plan) -> Callable[[], None]:
    """Make a check that raises once a request on this host has waited a while with no worker to take it up."""
    unblocked_at = time.monotonic()

    def check() -> None:
        nonlocal unblocked_at
        with yard.database.reading() as connection:
            due = assignment.due_plans(connection).get(plan.host, ())
        if not yard.broker.backlog(plan.host) or all(yard.broker.redis.exists(key(each)) for each in due):
            unblocked_at = time.monotonic()
        if time.monotonic() - unblocked_at > _LAST_WORKER_SECONDS:
            raise asking.crowded()

    return check


def check_in_use(plan: Plan) -> None:
    if plan.state != "open" and plan.cleanup != "retained":
        raise states.refusal(plan.id, plan.state)


def plan_of(yard: Yard, plan: str) -> Plan:
    with yard.database.reading() as connection:
        return records.get(connection, plan)


def destination_of(yard: Yard, plan: str) -> Plan | None:
    with yard.database.reading() as connection:
        return family.destination(connection, records.get(connection, plan))


def site_of(yard: Yard, plan: Plan) -> Site:
    return Site(yard.home, plan.id, config.load(yard.home).limits.plan_disk, plan.base)


@contextmanager
def holding_now(yard: Yard, plan: str) -> Iterator[Plan]:
    """Take the plan's lock if it is free. The asker does any waiting, as that takes up no worker."""
    try:
        with holding(yard, plan):
            found = plan_of(yard, plan)
            if found.state == "open" and (found.arriving or yard.host not in {None, found.host}):
                raise WrongState(f"plan {plan} has just been moved to the host {found.host!r}", hint="try again")
            yield found
    except Busy:
        raise asking.busy(plan) from None
    finally:
        runner.wake_if_due(yard, plan)
