"""Running the config's commands for a plan."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from planyard import urls
from planyard.plans.records import Plan
from planyard.sandbox import commands
from planyard.sandbox.strategy import Site


def run_in(
    plan: Plan, site: Site, resource: str, command: str, limit: timedelta, check: Callable[[], None]
) -> commands.Ran:
    """In the root of that resource's sandbox. The output comes without the passwords of the plan's sources."""
    where = Path(plan.sandboxes[resource].path or site.sandboxes)
    ran = commands.run(command, where, plan.variables, register=site.commands, limit=limit, check=check)
    for each in plan.resources:
        ran = replace(ran, output=urls.scrub(ran.output, each.source))
    return ran
