"""Drops what lost and wiped hosts have left on the sources' servers. One host does this for the whole fleet."""

from contextlib import suppress
from typing import Any

from planyard import config, sources
from planyard.errors import BadSource, PlanyardError, Unavailable, Unsupported
from planyard.jobs.left_copies import LeftCopies
from planyard.plans import records, states, store_rounds
from planyard.plans.fleet import hosts, left_sites
from planyard.plans.records import Plan
from planyard.plans.store.tables import now
from planyard.plans.yard import Yard
from planyard.sandbox import registry
from planyard.sandbox.host import locks
from planyard.sandbox.host.site import Site, host_mark
from planyard.sandbox.parallel import explain


def collect_copies(yard: Yard, *, dry_run: bool, named: list[str], everything: bool) -> dict[str, list[dict[str, Any]]]:
    """Do this part of `gc`, and report what was removed and what failed."""
    settings = config.load(yard.home)
    fleet = store_rounds.follow(yard.database, yard.home).fleet
    with yard.database.reading() as connection:
        plans = records.by_id(connection, left_sites.plans_with_lost_copies(connection)).values()
        spared = [host_mark(fleet, key) for key in hosts.keys_in_use(connection)]
    names: list[str] = []
    failed = []
    for plan in plans:
        try:
            with suppress(locks.Busy):  # its clean-up is at it
                names += _of_plan(yard, settings, plan, is_asked=everything or plan.id in named, dry_run=dry_run)
        except (PlanyardError, OSError) as error:
            failed.append(explain(error).to_json())
    for address in dict.fromkeys(each.source for each in settings.resources.values()):
        try:
            # A source that cannot be used is in `status`, and the next run looks again.
            with suppress(Unavailable, BadSource, Unsupported):
                driver = registry.on_host(sources.driver(address))
                names += driver.drop_shared(address, host_mark(fleet), spared, dry_run=dry_run)
        except PlanyardError as error:
            failed.append(error.to_json())
    return {"removed": [{"kind": "database", "name": name, "bytes": None} for name in names], "failed": failed}


def _of_plan(yard: Yard, settings: config.Config, plan: Plan, *, is_asked: bool, dry_run: bool) -> list[str]:
    """Drop what can go of a plan's copies, and name them. A dry run leaves out those that it would have to compare."""
    site = Site(yard.home, plan.id, settings.limits.plan_disk, moves=plan.moves, seed=plan.created_at.isoformat())
    copies = LeftCopies(yard.database, settings, plan, site)
    if not copies.are_possible:
        if not dry_run:
            copies.note_none()
        return []
    if plan.state in states.UNFINISHED or plan.cleanup == "retained":
        # Until it has arrived, it may yet go back.
        due = [] if dry_run or (plan.arriving and plan.state in states.UNFINISHED) else copies.unchecked()
        return [name for left in due if copies.drop_those_without_work(left) for name in copies.addresses(left)]
    in_use = copies.in_use()
    is_due = is_asked or plan.updated_at + settings.sandbox.retention <= now()
    if plan.cleanup == "pending" or (in_use and not is_due):
        return []
    if not dry_run:
        copies.drop_all()
    return [name for left in in_use for name in copies.addresses(left)]
