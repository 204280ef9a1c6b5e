"""Running the gates on what would land, and finding the plan that they refuse."""

import time
from collections import Counter
from dataclasses import dataclass

from planyard.config import ResourceSettings
from planyard.errors import GateFailed, SourceBroken
from planyard.handlers.boarding import Boarding
from planyard.handlers.commands import run_in
from planyard.handlers.job import Job
from planyard.plans import gate_runs, line
from planyard.plans.tables import now
from planyard.sandbox.batch import Batch
from planyard.sandbox.commands import Ran


@dataclass(frozen=True)
class _Refusal:
    resource: str
    step: str
    ran: Ran

    def of_plan(self, plan: str) -> GateFailed:
        hint = f"`planyard logs {plan}` has the output; `planyard refresh {plan}` brings in what has landed since"
        return GateFailed(f"{self._what} {self.ran.ending}", hint=hint, resource=self.resource)

    def of_source(self, plan: str) -> SourceBroken:
        return SourceBroken(
            f"the source is broken, with or without this plan: {self._what} {self.ran.ending}",
            hint=f"`planyard logs {plan}` has the output; apply a plan that mends the source, then this one again",
            resource=self.resource,
        )

    @property
    def _what(self) -> str:
        return (
            f"the gate of {self.resource!r}" if self.step == "gate" else f"the setup of {self.resource!r} for the gate"
        )


class Gates:
    """Those of all the leader's resources. Implements `Judge`."""

    def __init__(self, job: Job, boarding: Boarding) -> None:
        self._job, self._boarding = job, boarding
        self._settings: dict[str, ResourceSettings] = {
            resource.name: settings
            for resource in job.plan.resources
            if (settings := job.config.settings_for(resource.source, resource.configured_as))
        }
        self.exist = any(settings.gate for settings in self._settings.values())

    def check(self) -> None:
        self._boarding.check()

    def judge(self, batch: Batch) -> int:
        plans = batch.plans
        if not (refusal := self._run(batch, len(plans))):
            return len(plans)
        if self._boarding.broken_at() == batch.footing or self._run(batch, 0):
            # Halving would say nothing. Each is tried alone, as it may be the one that mends the source.
            with self._job.work.database.writing() as connection:
                line.mark_broken(connection, plans, batch.footing)
            if len(plans) > 1 and not (refusal := self._run(batch, 1)):
                return 1
            raise refusal.of_source(plans[0])
        good, bad = 0, len(plans)
        while bad - good > 1:
            if found := self._run(batch, middle := (good + bad) // 2):
                bad, refusal = middle, found
            else:
                good = middle
        if not good:
            raise refusal.of_plan(plans[0])
        self._boarding.refuse(plans[good], refusal.of_plan(plans[good]))
        return good

    def _run(self, batch: Batch, count: int) -> _Refusal | None:
        failures: Counter[str] = Counter()
        while refusal := self._run_once(batch, count):
            failures[refusal.resource] += 1
            if failures[refusal.resource] > self._settings[refusal.resource].gate_retries:
                break
        return refusal

    def _run_once(self, batch: Batch, count: int) -> _Refusal | None:
        steps = [(name, "setup", each.setup, each.setup_timeout) for name, each in self._settings.items()]
        steps += [(name, "gate", each.gate, each.gate_timeout) for name, each in self._settings.items()]
        self.check()
        with batch.trial(count) as (site, refs):
            plan, merged = self._job.plan.model_copy(update={"sandboxes": refs}), batch.plans[:count]
            for name, step, command, limit in steps:
                if not command:
                    continue
                started_at, began = now(), time.monotonic()
                ran = run_in(plan, site, name, command, limit, self.check)
                if step == "gate" or ran.failure:
                    timing = {"started_at": started_at, "seconds": round(time.monotonic() - began, 3)}
                    said = {"failure": ran.failure, "output": ran.output}
                    run = gate_runs.GateRun.model_validate(
                        {"resource": name, "step": step, "plans": merged} | timing | said
                    )
                    with self._job.work.database.writing() as connection:
                        gate_runs.add(connection, run, merged or batch.plans)
                if ran.failure:
                    return _Refusal(name, step, ran)
        return None
