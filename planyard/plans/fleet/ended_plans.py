"""Finds another host for a plan that has ended on a host that is down: to clean it up, to show it or to revert it."""

from contextlib import suppress

from sqlalchemy import Connection, exists, select

from planyard.config import Config
from planyard.errors import BadRequest, Unavailable
from planyard.events.requests import PlanCancelled
from planyard.plans import parcels, records
from planyard.plans.fleet import hosts, moves
from planyard.plans.fleet.placement import FleetPlacement
from planyard.plans.records import Plan
from planyard.plans.store import tables
from planyard.plans.store.database import Database
from planyard.plans.store.tables import plans, requests

_pending = requests.c.outcome.is_(None)
_WANTED = (
    select(plans.c.id, tables.hosts.c.lost_at)
    .join(tables.hosts, tables.hosts.c.name == plans.c.host)
    .where(~tables.hosts.c.live, ~records.IS_UNFINISHED, exists().where(requests.c.subject == plans.c.id, _pending))
    .order_by(plans.c.number)
)


def give_away(database: Database, config: Config) -> list[str]:
    """Give each ended plan that a lost host has yet to clean up to another host. Returns the plans to wake."""
    with database.reading() as connection:
        lost = [plan for plan, lost_at in connection.execute(_WANTED).all() if hosts.is_lost(lost_at)]
        wanted = [plan for plan in lost if cleaner(connection, records.get(connection, plan), config)]
    given = []
    for each in wanted:
        with database.writing() as connection:
            if host := cleaner(connection, plan := records.get(connection, each), config):
                given += [member.id for member in moves.give(connection, plan, host)]
    return given


def cleaner(connection: Connection, plan: Plan, config: Config) -> str | None:
    """Return a host that can clean up after the plan's own, unless the store lacks what has to be kept of it."""
    if not (config.store.url and plan.unreachable):
        return None
    if not _is_in_store(connection, plan, config):
        return None
    with suppress(BadRequest, Unavailable):
        return FleetPlacement(connection).choose(plan.resources, None, None)
    return None


def can_be_removed(connection: Connection, plan: Plan, config: Config) -> bool:
    """Say whether another host would at once take up a request to remove a kept plan."""
    lost_at = connection.scalar(select(tables.hosts.c.lost_at).where(tables.hosts.c.name == plan.host))
    return hosts.is_lost(lost_at) and cleaner(connection, plan, config) is not None


def reader(connection: Connection, plan: Plan) -> str | None:
    """Return a host that can show what an applied plan changed. It is the same each time, for the pages of rows."""
    if plan.applied is not None and parcels.find(connection, plan.id, "landed"):
        with suppress(BadRequest, Unavailable):
            first = next((host.name for host in hosts.every(connection) if host.live and not host.draining), None)
            return FleetPlacement(connection).choose(plan.resources, None, first)
    return None


def reverter(connection: Connection, plan: Plan) -> str:
    """Return the host for a plan that reverts this one. Raises Unavailable."""
    if _has_changes_in_store(connection, plan):
        return FleetPlacement(connection).choose(plan.resources, None, plan.host)
    if plan.unreachable:
        raise Unavailable(f"what plan {plan.id} changed is kept on {plan.host!r}, which is down")
    return plan.host


def _has_changes_in_store(connection: Connection, plan: Plan) -> bool:
    return any(parcels.find(connection, plan.id, kind) for kind in ("landed", "frozen"))


def _is_in_store(connection: Connection, plan: Plan, config: Config) -> bool:
    if plan.cleanup == "retained" or plan.retained_reason:  # only `gc` asks any more of it
        return True
    if plan.applied is not None:
        return bool(plan.applied_into) or _has_changes_in_store(connection, plan)
    cancel = requests.c.subject == plan.id, requests.c.type == PlanCancelled.event_type, _pending
    is_kept = any(data.get("keep") for data in connection.scalars(select(requests.c.data).where(*cancel)))
    return not (is_kept or config.sandbox.cleanup != "always") or bool(parcels.find(connection, plan.id, "saved"))
