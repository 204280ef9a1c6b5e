"""Answers what the API asks of a worker, because the answer lies in this host's files."""

from collections.abc import Callable

from planyard import command_notes
from planyard.plans.yard import Yard
from planyard.sandbox.manager import SandboxManager
from planyard.workers.access import check_in_use, holding_now, plan_of, site_of
from planyard.workers.diffs import diff, rows
from planyard.workers.measuring import measure
from planyard.workers.source_sides import source_sides
from planyard.workers.upkeep.leftovers import collect
from planyard.workers.upkeep.lost_copies import collect_copies
from planyard.workers.upkeep.store_gc import collect_store


def revive(yard: Yard, plan: str) -> None:
    """Mount again what a restart has unmounted."""
    with holding_now(yard, plan) as found:
        check_in_use(found)
        SandboxManager(site_of(yard, found), found.resources).revive_all()


def follow(yard: Yard, plan: str) -> None:
    """Bring the sandboxes' own copies of their target branches up to date."""
    with holding_now(yard, plan) as found:
        check_in_use(found)
        SandboxManager(site_of(yard, found), found.resources).follow_all()


def mounts(yard: Yard, plan: str) -> list[str]:
    """List the paths that a container needs. They are fixed when the plan opens, so this takes no lock."""
    found = plan_of(yard, plan)
    check_in_use(found)
    return [str(path) for path in SandboxManager(site_of(yard, found), found.resources).mounts()]


def outputs(yard: Yard, plan: str, ids: list[str]) -> object:
    """Return what these commands, which still run, have printed so far."""
    return command_notes.outputs(yard.home.commands(plan), ids)


QUESTIONS: dict[str, Callable[..., object]] = {
    "diff": diff,
    "rows": rows,
    "source_sides": source_sides,
    "revive": revive,
    "follow": follow,
    "mounts": mounts,
    "measure": measure,
    "outputs": outputs,
    "collect": collect,
    "collect_copies": collect_copies,
    "collect_store": collect_store,
}
