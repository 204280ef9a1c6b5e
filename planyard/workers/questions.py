"""What the API asks of a worker, because the answer lies in this host's files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from planyard import config
from planyard.errors import WrongState
from planyard.plans import records, states
from planyard.plans.records import Plan
from planyard.plans.yard import Yard
from planyard.sandbox import landed
from planyard.sandbox.locks import Busy
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.strategy import Site
from planyard.workers import runner
from planyard.workers.leftovers import collect
from planyard.workers.locks import holding

_PATIENCE_SECONDS = 20


def diff(yard: Yard, plan: str, *, patch: bool) -> dict[str, Any]:
    with _holding(yard, plan) as (found, sandboxes):
        if found.applied is not None and found.cleanup != "retained":
            if sandboxes.are_whole():  # its clean-up has not come yet
                landed.keep(sandboxes, found.applied)
            diffs = landed.diff(sandboxes, found.applied, patch=patch)
        else:
            _check_in_use(found)
            diffs = sandboxes.diff_all(patch=patch)
    return {name: each.model_dump(mode="json") for name, each in diffs.items()}


def revive(yard: Yard, plan: str) -> None:
    """Mount again what a restart has unmounted."""
    with _holding(yard, plan) as (found, sandboxes):
        _check_in_use(found)
        sandboxes.revive_all()


def mounts(yard: Yard, plan: str) -> list[str]:
    with _holding(yard, plan) as (found, sandboxes):
        _check_in_use(found)
        return [str(path) for path in sandboxes.mounts()]


def _check_in_use(plan: Plan) -> None:
    if plan.state != "open" and plan.cleanup != "retained":
        raise states.refusal(plan.id, plan.state)


@contextmanager
def _holding(yard: Yard, plan: str) -> Iterator[tuple[Plan, SandboxManager]]:
    try:
        with holding(yard, plan, _PATIENCE_SECONDS):
            with yard.database.reading() as connection:
                found = records.get(connection, plan)
            site = Site(yard.home, plan, config.load(yard.home).limits.plan_disk, found.base)
            yield found, SandboxManager(site, found.resources)
    except Busy:
        raise WrongState(f"plan {plan} is busy", hint=f"wait for it with `planyard wait {plan}`") from None
    finally:
        runner.wake_if_due(yard, plan)


QUESTIONS: dict[str, Callable[..., object]] = {"diff": diff, "revive": revive, "mounts": mounts, "collect": collect}
