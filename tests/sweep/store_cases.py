"""One request in a fleet with a folder store, with a fault at one of its steps in the store or the state database."""

import itertools
import os
import signal
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

from sqlalchemy import update

import planyard
from planyard import config
from planyard.events import requests
from planyard.parcels.store import ParcelStore
from planyard.plans import collecting, store_rounds
from planyard.plans.store import tables
from planyard.service import lost_hosts
from planyard.workers.questions import QUESTIONS
from tests.support.repos import git, make_repo
from tests.support.stepped_fleets import SteppedFleet
from tests.support.trees import write
from tests.support.yards import PATIENCE
from tests.sweep.steps import Steps

SCENARIOS = ("checkpoint", "apply", "child")
MODES = ("kill", "once", "always", "lie")
# After the fault the host goes on, or is lost with its disk.
WAYS = ("goes on", "lost")


@dataclass(frozen=True)
class Case:
    scenario: str
    mode: str
    way: str
    step: int


class StoreFleet(SteppedFleet):
    """Its server also gives away the journals of lost hosts, and runs `gc`."""

    def start(self, name, **how):
        super().start(name, **how)
        with self.database.writing() as connection:  # `gc` asks only a host of the server's version
            connection.execute(update(tables.hosts).values(version=planyard.__version__))

    def work(self, *only):
        with self.database.writing() as connection:
            connection.execute(update(tables.requests).values(due_at=tables.now()))
        lost_hosts._act_for_lost_hosts(self.server)  # noqa: SLF001
        super().work(*only)

    def gc(self, *named, **options):
        def ask(host, question, _seconds, **arguments):
            with patch.dict(os.environ, PLANYARD_HOME=str(self.hosts[host].home.path)):
                return QUESTIONS[question](self.hosts[host], **arguments)

        waiting = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: self.work())
        with patch.object(self.server.broker, "ask", ask), patch.object(collecting, "time", waiting):
            return collecting.collect(self.server, named, **options)

    def opened(self, **options):
        plan = uuid.uuid4().hex[:8]
        self.succeed(plan, requests.OpenRequested, **options)
        return plan

    def succeed(self, plan, kind, /, **data):
        receipt = self.do(plan, kind, **data)
        assert receipt.outcome, f"{kind.event_type} has no outcome"
        assert not receipt.error, receipt.error

    def objects(self):
        """The names of all that the fleet has in the store."""
        content = self._content()
        return [name.removeprefix(f"{content.prefix}/") for name, _ in content.objects.below(content.prefix)]

    def all_content(self):
        return b"".join(map(self._content().get, self.objects()))

    def _content(self):
        home = self.hosts["b"].home
        store_rounds.follow(self.database, home)
        return ParcelStore(config.load(home).store, home).content()


class Run:
    """One case, on a source of its own. `run` raises AssertionError on a violation."""

    _numbers = itertools.count()

    def __init__(self, fleet, case):
        self.fleet, self.case, self.folder = fleet, case, fleet.root / f"case-{next(self._numbers)}"
        self.source = self.folder / ("remote.git" if case.scenario == "apply" else "source")
        if case.scenario == "apply":
            git(make_repo(self.folder / "repo", {"file": "old"}), "clone", "-q", "--bare", ".", self.source)
        else:
            write(self.source, {"file": "old"})
        fleet.configure(f'[resources.code]\nsource = "{"file://" * (case.scenario == "apply")}{self.source}"\n')
        for name in "ab":
            fleet.start(name)

    def run(self):
        """Returns the step that went wrong, or None if the request has fewer steps."""
        fleet, scenario = self.fleet, self.case.scenario
        root = fleet.opened(resources=["code"], host="a")
        plan = fleet.opened(parent=root) if scenario == "child" else root
        write(fleet.folder(plan), {"file": "new"})
        request = fleet.ask(plan, requests.CheckpointRequested if scenario == "checkpoint" else requests.ApplyRequested)
        step = self._with_fault(plan)
        was_reported = fleet.receipt(request).outcome is not None
        if self.case.way == "lost":
            fleet.lose("a")
        assert fleet.gc()["failed"] == []
        fleet.work()
        receipt = fleet.receipt(request)
        assert receipt.outcome, "the request has no outcome"
        if scenario == "apply":
            self._check_apply(plan, receipt.error)
        else:
            self._check_checkpoint(root, receipt.error, was_reported=was_reported)
        self._check_nothing_is_left(root)
        return step

    def _with_fault(self, plan):
        store, reached = f"{self.fleet.root}/store/", self.folder / "reached"
        self.fleet.disconnect()
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                notes = os.open(reached, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

                def is_swept(step):
                    return (step == "state write" or store in step) and os.write(notes, f"{step}\n".encode())

                steps = Steps(self.case.mode, self.case.step, is_swept)
                steps.install()
                steps.armed = True
                self.fleet.wake("a", plan)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in {0, -signal.SIGKILL}, "it hung"
        with suppress(IndexError):
            return reached.read_text().splitlines()[self.case.step - 1].replace(store, "")

    def _check_checkpoint(self, plan, error, *, was_reported):
        """What was reported outlives the host, and what was not is in the sandbox for as long as that is there."""
        fleet, is_lost = self.fleet, self.case.way == "lost"
        if not is_lost:
            kept = "old" if error and self.case.scenario == "child" else "new"
            assert (fleet.folder(plan) / "file").read_text() == kept
            assert len(fleet.plan(plan).checkpoints) == (0 if error else 1 + (self.case.scenario == "child"))
            fleet.lose("a")
        assert fleet.gc()["failed"] == []
        if fleet.plan(plan).host == "a":
            fleet.succeed(plan, requests.MoveRequested)
        is_saved = not error and (was_reported or not is_lost)
        assert (fleet.folder(plan) / "file").read_text() == ("new" if is_saved else "old")

    def _check_apply(self, plan, error):
        """The outcome is true, the work has landed at most once, and another host can revert it."""
        fleet = self.fleet
        assert self._landed() == (("old", 1) if error else ("new", 2)), error
        if error and self.case.way == "lost":
            return
        if error:
            fleet.succeed(plan, requests.ApplyRequested)
        assert (self._landed(), fleet.plan(plan).cleanup) == (("new", 2), "done")
        fleet.lose("a")
        assert fleet.gc()["failed"] == []
        fleet.succeed(f"undo-{plan}", requests.RevertRequested, plan=plan)
        assert (fleet.folder(f"undo-{plan}") / "file").read_text() == "old"
        fleet.do(f"undo-{plan}", requests.PlanCancelled)

    def _landed(self):
        return git(self.source, "show", "main:file"), int(git(self.source, "rev-list", "--count", "main"))

    def _check_nothing_is_left(self, plan):
        fleet = self.fleet
        fleet.start("a", with_empty_disk=True)
        if fleet.plan(plan).state == "open":
            fleet.succeed(plan, requests.PlanCancelled)
        left = fleet.gc(everything=True)["failed"], fleet.objects()
        assert left == ([], []), left
