"""One apply on a remote and PostgreSQL, whose host is taken away at a given point, on a fleet of real processes."""

import itertools
import json
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select

from planyard import urls
from planyard.plans.fleet import hosts
from planyard.plans.store.tables import claims, journals, parcels
from tests.support.fleets import RunningFleet
from tests.support.postgres import sql
from tests.support.queues import Turnstile
from tests.support.repos import commit, git, make_repo
from tests.support.stores import folder_store
from tests.support.trees import File, write
from tests.support.yards import eventually, sandbox

OUTCOME = "before outcome of ApplyRequested"
# At this point the remote has been sent a push, and has yet to move its branch.
SENDING = "sending"
_PUSH = ("after journal", "before push", SENDING, "after push")
_FORWARD = (*_PUSH, "before merge", "before rows commit", "after merge", OUTCOME)
_UNDO = ("before undo", "before undo push", "after undo push", "before close", "after close")
POINTS = {
    "forward": _FORWARD,
    # Someone changes the plan's row once the journal is written, so the database refuses.
    "refused": (*_PUSH, "before merge", *_UNDO),
    "batch": _FORWARD,
    "migrate": (*_PUSH, "before migration", "after migration", OUTCOME),
}
# - lost: killed, with its disk. - paused: stopped until the apply has ended, and then continued.
# - emptied: back with an empty disk, while no other host could take over.
# - twice: lost, and so is the host that takes over, before it ends.
WAYS = ("lost", "paused", "emptied", "twice")
LIMIT_SECONDS = 60
_TABLE = "CREATE TABLE counts (id int PRIMARY KEY, n int); INSERT INTO counts VALUES (0, 0), (1, 0), (2, 0)"
_MIGRATE = 'test ! -e work-0 || psql "$DB" -c "UPDATE counts SET n = n + 1 WHERE id = 0"'


@dataclass(frozen=True)
class Case:
    scenario: str
    way: str
    point: str


class TakeoverFleet(RunningFleet):
    """With `patient`, the server must notice a host's silence by itself."""

    def __init__(self, path, postgres, hosts="abc", *, patient=False):
        self.postgres, self.patient, self._numbers = postgres, patient, itertools.count()
        super().__init__(path, postgres.database(), hosts, store=folder_store(Path(path) / "store"))

    def worker_for(self, name):
        worker = super().worker_for(name)
        worker.argv = [sys.executable, "-m", "tests.support.rigged_host", "worker", "--host", name]
        self.hold(name)
        return worker

    def hold(self, host, *points):
        """Have the host wait at these points, and at no other. It also notes the end of each attempt."""
        home = self.root / host
        home.mkdir(exist_ok=True)
        (home / "reached").touch()
        (home / "rigging.part").write_text(json.dumps({"after attempt": "note", **dict.fromkeys(points, "hold")}))
        (home / "rigging.part").replace(home / "rigging.json")

    def visits(self, host):
        return [tuple(json.loads(line)) for line in (self.root / host / "reached").read_text().splitlines()]

    def held_at(self, host, *points):
        """The worker that has come to one of the points."""
        return eventually(lambda: [pid for at, pid in self.visits(host) if at in points], lambda: self.trouble(host))[0]

    def trouble(self, host):
        return self.hosts[host].logs()[-3000:]

    def take_away(self, host, way):
        self.hosts[host].kill("SIGSTOP" if way == "paused" else "SIGKILL")
        if way != "paused":
            shutil.rmtree(self.root / host)
            self.hold(host)
        if not self.patient:
            with self.database.writing() as connection:
                hosts.mark_down(connection, host, grace=timedelta())

    def drain(self, names):
        with self.database.writing() as connection:
            for name in self.hosts:
                hosts.drain(connection, name, draining=name in names)

    def run(self, case):
        """Raises AssertionError on a violation. Returns the seconds from the fault to the end of the journal."""
        folder = self.root / f"case-{next(self._numbers)}"
        try:
            return Run(self, case, folder).run()
        finally:
            self.drain("")
            for name, worker in self.hosts.items():
                self.hold(name)
                (self.root / name / "reached").write_text("")
                worker.kill("SIGCONT")
            with suppress(FileNotFoundError):
                (folder / "shut").unlink()


class Run:
    """One case, on sources of its own."""

    def __init__(self, fleet, case, folder):
        self.fleet, self.case = fleet, case
        git(make_repo(folder / "repo", {"first": ""}), "clone", "-q", "--bare", ".", folder / "remote.git")
        self.remote, self.turnstile, self.db = folder / "remote.git", Turnstile(folder), fleet.postgres.database()
        write(self.remote, {"hooks/pre-receive": File(f"#!/bin/sh\n{self.turnstile.command}\n", 0o755)})
        sql(self.db, _TABLE)
        self.names = f"code-{folder.name}", f"db-{folder.name}"
        migrate = f"env = 'DB'\nmigrate = '{_MIGRATE}'\n" * (case.scenario == "migrate")
        fleet.configure(
            f'[resources.{self.names[0]}]\nsource = "file://{self.remote}"\n'
            f'[resources.{self.names[1]}]\nsource = "{self.db}"\n{migrate}'
        )
        fleet.start()
        eventually(lambda: all(self.names[1] in host["resources"] for host in fleet.get("/v1/status")["hosts"]))

    def run(self):
        fleet, case = self.fleet, self.case
        plans = [
            self.plan_with_work(number, host) for number, host in enumerate("aab" if case.scenario == "batch" else "a")
        ]
        asked = self._ask(plans)
        worker, attempt = self._reach_the_point(len(plans))
        began = time.monotonic()
        self._fault(plans[0])
        eventually(lambda: self._attempt() != attempt or not attempt, lambda: "the journal stays open", LIMIT_SECONDS)
        seconds = time.monotonic() - began
        errors = [fleet.wait(each)["error"] for each in asked]
        if case.scenario == "refused":
            self._check_refused(plans[0], errors[0])
        else:
            assert errors == [None] * len(plans), errors
            self.check_sources(len(plans))
        for plan in plans:
            eventually(lambda plan=plan: fleet.plan(plan)["cleanup"] == "done", lambda plan=plan: fleet.plan(plan))
        if case.way == "paused":
            self._check_late_steps(worker)
        self._check_nothing_is_left(plans)
        return seconds

    def plan_with_work(self, number, host):
        """A plan with a commit, and with a file and a row that no checkpoint has."""
        plan = self.fleet.open(*self.names, options={"host": host})
        commit(sandbox(plan, self.names[0]), {f"committed-{number}": "work\n"})
        write(sandbox(plan, self.names[0]), {f"work-{number}": "work\n"})
        if self.case.scenario != "migrate":
            sql(self._copy(plan), f"UPDATE counts SET n = n + 1 WHERE id = {number}")
        return plan

    def _copy(self, plan):
        return urls.with_database(self.db, urls.database(plan["sandboxes"][self.names[1]]["url"]))

    def _ask(self, plans):
        """All are in line, and have sent their frozen work, before the first is taken up."""
        fleet = self.fleet
        fleet.hold("a", "after journal")
        if len(plans) == 1:
            return [fleet.ask(plans[0], "apply")]
        fleet.hold("b", "before journal")
        fleet.ask(fleet.open(*self.names, options={"host": "b"}), "apply")
        fleet.held_at("b", "before journal")
        asked = [fleet.ask(plan, "apply") for plan in plans]
        sent = select(parcels.c.plan_id).where(parcels.c.kind == "frozen", parcels.c.plan_id == plans[-1]["id"])
        eventually(lambda: self._ask_state(sent))
        fleet.hold("b")
        return asked

    def _reach_the_point(self, size):
        fleet, point = self.fleet, self.case.point
        worker, attempt = fleet.held_at("a", "after journal"), self._attempt()
        assert len(self._ask_state(select(journals.c.plan_id))) == size, "the plans are not one batch"
        if self.case.scenario == "refused":
            sql(self.db, "UPDATE counts SET n = 7 WHERE id = 0")
        if point == SENDING:
            self.turnstile.shut()
        fleet.hold("a", point)
        self.turnstile.reached() if point == SENDING else fleet.held_at("a", point)
        return worker, attempt

    def _fault(self, plan):
        fleet, way = self.fleet, self.case.way
        ending = OUTCOME, "before close"
        for host in "bc" * (way == "twice"):
            fleet.hold(host, *ending)
        fleet.drain("bc" * (way == "emptied"))
        fleet.take_away("a", way)
        if self.case.point == SENDING:
            self.turnstile.open()
        if way == "emptied":
            eventually(lambda: "a" not in fleet.live_hosts())
            eventually(lambda: fleet.plan(plan)["state"] == "stuck" or not self._attempt())
            fleet.start()
        if way == "twice":
            taker = eventually(lambda: fleet.plan(plan)["host"].replace("a", ""))
            fleet.held_at(taker, *ending)
            fleet.hold("bc".replace(taker, ""))
            fleet.take_away(taker, "lost")

    def check_sources(self, landed, *, row=0):
        files = {"first", *(f"{kind}-{number}" for number in range(landed) for kind in ("committed", "work"))}
        assert set(git(self.remote, "ls-tree", "--name-only", "main").split()) - {".gitignore"} == files
        assert self._counts(self.db) == [1 if number < landed else row * (number == 0) for number in range(3)]

    def _check_refused(self, plan, error):
        """Nothing has landed, and all the work is in the plan, which lands once the row is put back."""
        assert error, "it was applied"
        assert error["code"] == "conflict", error
        self.check_sources(0, row=7)
        sql(self.db, "UPDATE counts SET n = 0 WHERE id = 0")
        assert (error := self.fleet.do(plan, "apply")["error"]) is None, error
        self.check_sources(1)

    def _check_late_steps(self, worker):
        """The paused host goes on, and changes no source, although its rows would merge again."""
        fleet = self.fleet
        sql(self.db, "UPDATE counts SET n = 0")
        tip, ended = git(self.remote, "rev-parse", "main"), fleet.visits("a").count(("after attempt", worker))
        fleet.hold("a")
        fleet.hosts["a"].kill("SIGCONT")
        eventually(lambda: fleet.visits("a").count(("after attempt", worker)) > ended, lambda: fleet.trouble("a"))
        assert (git(self.remote, "rev-parse", "main"), self._counts(self.db)) == (tip, [0, 0, 0])

    def _check_nothing_is_left(self, plans):
        for plan in plans:
            story = self.fleet.story(plan)
            outcomes = story.count("PLAN_APPLIED"), story.count("PLAN_APPLY_FAILED")
            assert outcomes == (1, int(self.case.scenario == "refused")), story
        attempts = select(parcels.c.plan_id).where(parcels.c.kind == "attempt")
        assert not self._ask_state(attempts.union(select(claims.c.plan_id), select(journals.c.plan_id)))
        assert sql(self.db, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^planyard'") == []
        assert git(self.remote, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
        assert not list(self.fleet.root.glob("[bc]/plans/*/takeover"))

    def _attempt(self):
        entries = self._ask_state(select(journals.c.entry).where(journals.c.leader.is_(None)))
        return entries[0]["attempt"] if entries else None

    def _ask_state(self, query):
        with self.fleet.database.reading() as connection:
            return connection.scalars(query).all()

    def _counts(self, url):
        return [n for (n,) in sql(url, "SELECT n FROM counts ORDER BY id")]
