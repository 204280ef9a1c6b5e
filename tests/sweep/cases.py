"""Running one scenario once for each step and each way in which that step can go wrong."""

import gc
import json
import logging
import os
import random
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from planyard.plans.queue.assignment import Assignment
from planyard.sandbox.atomic import AtomicChange
from planyard.workers.journal import SqlJournal
from tests.sweep import children, forks, migrations, row_batches
from tests.sweep.repeats import SparingSteps
from tests.sweep.scenarios import REQUEST, SCENARIOS
from tests.sweep.steps import MODES, Steps

_SECONDS = 60
# A few steps come by the clock, so a run may lack the one that is to go wrong.
_TRIES = 4
_SCENARIOS = SCENARIOS | migrations.SCENARIOS | forks.SCENARIOS | children.SCENARIOS | row_batches.SCENARIOS


def _forget_the_journal():
    SqlJournal.begin = SqlJournal.rewrite = lambda *_: None


def _skip_the_undo():
    AtomicChange._undo = lambda *_: None  # noqa: SLF001


# With either taken out, the sweep must find violations.
MUTATIONS = {"journal": _forget_the_journal, "undo": _skip_the_undo}


@dataclass(frozen=True)
class Stretch:
    """The steps of a scenario between two writes to the state database, named as `Assignment` names them.

    Cases start from a copy of the yard at `after`, or just before `before`, so the earlier steps are not run each time.
    """

    scenario: str
    after: str | None = None
    before: str | None = None
    until: str | None = None


STRETCHES = {
    "open": Stretch("open"),
    "reopen": Stretch("reopen"),
    "checkpoint": Stretch("checkpoint"),
    "rollback": Stretch("rollback"),
    "rollback-only": Stretch("rollbackparts"),
    "approve": Stretch("approve"),
    "prepare": Stretch("apply", until="open_journal"),
    "commit": Stretch("apply", after="open_journal", until="finish"),
    "undo": Stretch("undo", before="rewrite_journal", until="close_journal"),
    "clean-up": Stretch("apply", after="finish"),
    "cancel": Stretch("cancel"),
    "refresh": Stretch("refresh"),
    "install": Stretch("install"),
    "reinstall": Stretch("reinstall"),
    "shared-copy": Stretch("sharedcopy"),
    "revert": Stretch("revert"),
    "clone-open": Stretch("openclone"),
    "clone-apply": Stretch("applyclone"),
    "fork": Stretch("fork"),
    "fork-installed": Stretch("forkinstalled"),
    "fork-git": Stretch("forkgit"),
    "batch": Stretch("batch", until="finish"),
    "batch-undo": Stretch("undobatch", before="rewrite_journal", until="close_journal"),
    "row-batch": Stretch("rowbatch"),
    "row-batch-undo": Stretch("undorowbatch", before="rewrite_journal", until="close_journal"),
    "dirty-open": Stretch("opendirty"),
    "dirty-commit": Stretch("applydirty", after="open_journal"),
    "dirty-undo": Stretch("undodirty", before="rewrite_journal", until="close_journal"),
    "child-open": Stretch("openchild"),
    "child-refresh": Stretch("refreshchild"),
    "child-prepare": Stretch("applychild", until="open_journal"),
    "child-commit": Stretch("applychild", after="open_journal"),
    "child-undo": Stretch("undochild", before="rewrite_journal", until="close_journal"),
    "child-undo-edited": Stretch("undoeditedchild", before="rewrite_journal", until="close_journal"),
    # An open transaction cannot be copied, so these reach the journal in each case.
    "migrate": Stretch("migrate"),
    "migrate-undo": Stretch("undomigrate", until="close_journal"),
    "migrate-direct": Stretch("migratedirectly", until="finish"),
    "child-migrate": Stretch("migratechild"),
    "migrate-recovery": Stretch("migrate", after="open_journal", until="close_journal"),
}
# A safeguard must be out from the start, so this one is run whole.
WHOLE = {"apply": Stretch("apply")}


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _at(method, then, *, first=False):
    real = getattr(Assignment, method)

    def hooked(*arguments):
        if not first:
            real(*arguments)
        then()

    setattr(Assignment, method, hooked)


@dataclass
class Findings:
    """`runs` is less than `cases` by those that would repeat another. `missed` names those whose step never came."""

    steps: int = 0
    cases: int = 0
    runs: int = 0
    missed: list = field(default_factory=list)
    violations: int = 0


class Sweep:
    """On PostgreSQL only that engine's steps are swept; the others are the same as beside SQLite."""

    def __init__(self, world, name, without=None):
        self.world, self.name, self.without = world, name, without
        self.stretch = (STRETCHES | WHOLE)[name]
        self.scenario = _SCENARIOS[self.stretch.scenario](world)
        # A migration's transaction is open across these, so a fault there is one of that engine's too.
        migrates = isinstance(self.scenario, migrations.Migrate | children.MigrateChild)
        around = ("state write", "run git update-ref") if migrates else ()
        kinds = ("postgresql", "run pg_", *around)
        self.wanted = lambda step: not world.server or step.startswith(kinds)

    def run(self, chosen):
        """`chosen` picks from the list of all (step, mode)."""
        tempfile.gettempdir()  # whose first call writes a file
        self.scenario.arrange()
        self.scenario.remember()
        if begin := self.stretch.after or self.stretch.before:
            self._in_a_process(Steps(), prelude=lambda _: _at(begin, _die, first=bool(self.stretch.before)))
        self.world.save("before")
        self._run_cleanly()
        self.scenario.learn()
        self.scenario.check()
        steps = self._run_cleanly()  # the first run has steps that later ones lack, such as loading Redis's scripts
        gc.freeze()  # or each child would copy the whole heap, just to look through it
        found, covered = Findings(len(steps)), set()
        for at, mode in chosen([(at, mode) for at in range(1, len(steps) + 1) for mode in MODES]):
            found.cases += 1
            if (at, mode) in covered:
                continue
            found.runs += 1
            try:
                for _ in range(1 if self.without else _TRIES):
                    fault = SparingSteps(mode, at, self.wanted, steps, self.world.picture)
                    covered |= self._case(fault, len(steps))
                    if (at, mode) in covered:
                        break
                else:
                    found.missed.append(f"{mode} at step {at} ({steps[at - 1]})")
            except Exception as error:  # noqa: BLE001
                where = traceback.extract_tb(error.__traceback__)[-1]
                said = f"{where.name}: {where.line} -> {error!r}"[:600]
                sys.stderr.write(f"{self.name}, {mode} at step {fault.at} ({steps[fault.at - 1]}): {said}\n")
                found.violations += 1
        return found

    def _run_cleanly(self):
        self.scenario.restore("before")
        return self._in_a_process(Steps(wanted=self.wanted), prelude=self._count_until_the_end)["steps"]

    def _count_until_the_end(self, steps):
        if self.stretch.until:
            _at(self.stretch.until, lambda: setattr(steps, "armed", False))

    def _case(self, fault, total):
        """Returns the cases that this one stands for."""
        at, mode = fault.at, fault.mode
        self.scenario.restore("before")
        report = self._in_a_process(fault)
        if mode == "kill twice":
            again = Steps(mode, random.Random(at).randint(1, min(40, total - at + 10)), self.wanted)
            again.armed = True
            self._in_a_process(again, recovering=True)
        # An outcome is a promise even while the fault lasts.
        if mode == "always" and (outcome := self.scenario.outcome()):
            self.scenario.check_outcome(outcome)
        if self.without:
            self._in_a_process(Steps(), recovering=True)
        with self.scenario.while_the_world_moves():
            self.world.do(self.scenario.request, self.scenario.data, REQUEST)
        self.scenario.check()
        return fault.covered(has_ended=report.get("has_ended"))

    def _in_a_process(self, steps, *, recovering=False, prelude=None):
        """Returns the steps taken and whether the work came to its end, unless it was killed."""
        report = self.world.root / "steps.json"
        report.write_text("{}")
        self.world.yard.database.engine.dispose()
        if not (child := os.fork()):
            try:
                signal.alarm(_SECONDS)
                if prelude:
                    prelude(steps)
                elif self.without:
                    MUTATIONS[self.without]()
                steps.install()
                if not recovering:
                    self.scenario.arm(steps)
                for _ in range(2):  # a client that gets no answer sends its request again
                    with suppress(Exception):
                        self.world.send(self.scenario.request, self.scenario.data, REQUEST)
                        break
                has_ended = self.world.work(rounds=3 if steps.mode == "always" else 12)
                if steps.mode == "always" and not (has_ended or steps.broken):  # its step comes in a later round
                    has_ended = self.world.work(rounds=3)
                steps.armed = False
                report.write_text(json.dumps({"steps": steps.seen, "has_ended": has_ended}))
            finally:
                os._exit(0)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert ending in {0, -signal.SIGKILL}, "it hung"
        return json.loads(report.read_text())


def keep_quiet():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[lambda *_: ""])
    logging.disable()
