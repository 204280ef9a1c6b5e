"""What the API asks of a worker, because the answer lies in this host's files."""

from collections.abc import Callable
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
    try:
        with holding(yard, plan, _PATIENCE_SECONDS):
            with yard.database.reading() as connection:
                found = records.get(connection, plan)
            if found.state != "open" and found.cleanup != "retained":
                raise states.refusal(plan, found.state)
            site = Site(yard.home, plan, config.load(yard.home).limits.plan_disk)
            diffs = SandboxManager(site, found.resources).diff_all(patch=patch)
    except Busy:
        raise WrongState(f"plan {plan} is busy", hint=f"wait for it with `planyard wait {plan}`") from None
    finally:
        runner.wake_if_due(yard, plan)
    return {name: each.model_dump(mode="json") for name, each in diffs.items()}


QUESTIONS: dict[str, Callable[..., object]] = {"diff": diff, "collect": collect}
