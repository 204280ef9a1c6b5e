"""What the API asks of a worker, because the answer lies in this host's files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from planyard import config
from planyard.errors import WrongState
from planyard.plans import records, states
from planyard.plans.yard import Yard
from planyard.sandbox.locks import Busy
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.strategy import Site
from planyard.workers import runner
from planyard.workers.leftovers import collect
from planyard.workers.locks import holding

_PATIENCE_SECONDS = 20


def diff(yard: Yard, plan: str, *, patch: bool) -> dict[str, Any]:
    with _sandboxes(yard, plan) as sandboxes:
        diffs = sandboxes.diff_all(patch=patch)
    return {name: each.model_dump(mode="json") for name, each in diffs.items()}


def revive(yard: Yard, plan: str) -> None:
    """Mount again what a restart has unmounted."""
    with _sandboxes(yard, plan) as sandboxes:
        sandboxes.revive_all()


@contextmanager
def _sandboxes(yard: Yard, plan: str) -> Iterator[SandboxManager]:
    try:
        with holding(yard, plan, _PATIENCE_SECONDS):
            with yard.database.reading() as connection:
                found = records.get(connection, plan)
            if found.state != "open" and found.cleanup != "retained":
                raise states.refusal(plan, found.state)
            yield SandboxManager(Site(yard.home, plan, config.load(yard.home).limits.plan_disk), found.resources)
    except Busy:
        raise WrongState(f"plan {plan} is busy", hint=f"wait for it with `planyard wait {plan}`") from None
    finally:
        runner.wake_if_due(yard, plan)


QUESTIONS: dict[str, Callable[..., object]] = {"diff": diff, "revive": revive, "collect": collect}
