"""Running one scenario once for each step and each way in which that step can go wrong."""

import json
import logging
import os
import random
import signal
import traceback
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from planyard.sandbox.atomic import AtomicChange
from planyard.workers.journal import SqlJournal
from tests.sweep.scenarios import REQUEST, SCENARIOS
from tests.sweep.steps import MODES, Steps

_SECONDS = 60


def _forget_the_journal():
    SqlJournal.begin = SqlJournal.rewrite = lambda *_: None


def _skip_the_undo():
    AtomicChange._undo = lambda *_: None  # noqa: SLF001


# With either taken out, the sweep must find violations.
MUTATIONS = {"journal": _forget_the_journal, "undo": _skip_the_undo}


@dataclass
class Findings:
    steps: int = 0
    cases: int = 0
    violations: list[str] = field(default_factory=list)


class Sweep:
    """On PostgreSQL only that engine's steps are swept; the others are the same as beside SQLite."""

    def __init__(self, world, name, without=None):
        self.world, self.name, self.without = world, name, without
        self.scenario = SCENARIOS[name](world)
        self.wanted = lambda step: not world.server or step.startswith(("postgresql", "run pg_"))

    def run(self, chosen):
        """`chosen` picks from the list of all (step, mode)."""
        self.scenario.arrange()
        self.scenario.remember()
        self.world.save("before")
        self.world.restore("before")
        steps = self._in_a_process(Steps(wanted=self.wanted), mutated=False)
        self.scenario.learn()
        self.scenario.check()
        found = Findings(len(steps))
        for at, mode in chosen([(at, mode) for at in range(1, len(steps) + 1) for mode in MODES]):
            found.cases += 1
            try:
                self._case(at, mode, len(steps))
            except Exception as error:  # noqa: BLE001
                where = traceback.extract_tb(error.__traceback__)[-1]
                said = f"{where.name}: {where.line} -> {error!r}"[:600]
                found.violations.append(f"{self.name}, {mode} at step {at} ({steps[at - 1]}): {said}")
        return found

    def _case(self, at, mode, total):
        self.world.restore("before")
        self._in_a_process(Steps(mode, at, self.wanted))
        if mode == "kill twice":
            again = Steps(mode, random.Random(at).randint(1, min(40, total - at + 10)), self.wanted)
            again.armed = True
            self._in_a_process(again, recovering=True)
        # An outcome is a promise even while the fault lasts.
        if mode == "always" and (outcome := self.scenario.outcome()):
            self.scenario.check_outcome(outcome)
        if self.without:
            self._in_a_process(Steps(), recovering=True)
        self.world.do(self.scenario.request, self.scenario.data, REQUEST)
        self.scenario.check()

    def _in_a_process(self, steps, *, recovering=False, mutated=True):
        """Returns the steps taken, unless it was killed."""
        report = self.world.root / "steps.json"
        report.write_text("null")
        self.world.yard.database.engine.dispose()
        if not (child := os.fork()):
            try:
                signal.alarm(_SECONDS)
                if self.without and mutated:
                    MUTATIONS[self.without]()
                steps.install()
                if not recovering:
                    self.scenario.arm(steps)
                for _ in range(2):  # a client that gets no answer sends its request again
                    with suppress(Exception):
                        self.world.send(self.scenario.request, self.scenario.data, REQUEST)
                        break
                self.world.work(rounds=3 if steps.mode == "always" else 12)
                steps.armed = False
                report.write_text(json.dumps(steps.seen))
            finally:
                os._exit(0)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert ending in {0, -signal.SIGKILL}, "it hung"
        return json.loads(report.read_text())


def keep_quiet():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[lambda *_: ""])
    logging.disable()
