"""Batches of plans from two hosts, which share a store."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from planyard.plans import parcels
from planyard.plans.fleet import hosts
from tests.support.fleets import RunningFleet
from tests.support.postgres import postgres  # noqa: F401
from tests.support.queues import Turnstile, endings, gated, landed
from tests.support.repos import commit, git
from tests.support.stores import folder_store
from tests.support.trees import write
from tests.support.yards import eventually, sandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory, postgres):  # noqa: F811
    root = tmp_path_factory.mktemp("fleet")
    with RunningFleet(root, postgres.database(), hosts="ab", store=folder_store(root / "store")) as fleet:
        yield fleet


class Line:
    """A remote with a gate, at which a first plan holds up those that are applied behind it."""

    def __init__(self, fleet, repo, folder):
        git(folder, "clone", "-q", "--bare", repo, "remote.git")
        self.fleet, self.remote, self.turnstile = fleet, folder / "remote.git", Turnstile(folder)
        fleet.configure("")
        eventually(lambda: not any(host["resources"] for host in fleet.get("/v1/status")["hosts"]))
        gated(fleet, f"file://{self.remote}", self.turnstile.command)
        eventually(lambda: all(host["resources"] for host in fleet.get("/v1/status")["hosts"]))

    def opened(self, hosts, *others):
        """A plan on each host, with a new file that has its place for a name."""
        asked = [self.fleet.ask_open("code", *others, options={"host": host}) for host in hosts]
        plans = [self.fleet.wait(each)["plan"] for each in asked]
        for place, plan in enumerate(plans):
            write(sandbox(plan, "code"), {str(place): "new\n"})
        return plans

    def places(self):
        """The places of the plans whose files are on the branch."""
        return "".join(filter(str.isdigit, git(self.remote, "ls-tree", "--name-only", "main").split()))

    def hold(self, first):
        self.turnstile.shut()
        asked = self.fleet.ask(first, "apply")
        self.turnstile.reached()
        return asked

    def sent(self, plan):
        """The digest of the plan's frozen work, once its host has sent that."""

        def look():
            with self.fleet.database.reading() as connection:
                return parcels.find(connection, plan["id"], "frozen")

        return eventually(look)


def rows(database, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def fleet(running_fleet):
    running_fleet.start()
    return running_fleet


@pytest.fixture
def line(fleet, repo, tmp_path):
    return Line(fleet, repo, tmp_path)


def test_plans_of_two_hosts_share_a_run_of_the_gate_and_each_keeps_its_own_outcome(fleet, line):
    first, leader, committed, conflicting, unreviewed, edited, local = plans = line.opened("aabbbba")
    own = commit(sandbox(committed, "code"), {}, "The agent's")
    write(sandbox(conflicting, "code"), {"0": "another\n"})
    fleet.do(unreviewed, "checkpoints")
    write(sandbox(unreviewed, "code"), {"unreviewed": ""})
    asked = [line.hold(first)]
    asked += [fleet.ask(plan, "apply", **{"expect": "c-1"} if plan is unreviewed else {}) for plan in plans[1:]]
    refused_in_line = fleet.wait(asked[4])["error"]["code"]
    line.sent(edited)
    write(sandbox(edited, "code"), {"later": ""})

    line.turnstile.open()

    assert endings(fleet, asked) == [None, None, None, "conflict", refused_in_line, None, None]
    batch = [plan["id"] for plan in (leader, committed, edited, local)]
    assert (refused_in_line, len(line.turnstile.runs)) == ("not_as_reviewed", 2)
    assert line.places() == "01256"
    assert own in git(line.remote, "rev-list", "main")
    assert [run["plans"] for run in fleet.get(f"/v1/plans/{edited['id']}/logs")["runs"]] == [batch]
    assert (fleet.plan(edited)["cleanup"], "later" in git(line.remote, "ls-tree", "main")) == ("retained", False)
    assert list((fleet.root / "a" / "plans").iterdir()) == []
    assert fleet.do(fleet.do(committed, "revert")["plan"], "apply")["error"] is None
    assert line.places() == "0156"


def test_files_and_rows_of_another_host_land_in_the_batch_and_are_reverted_alone(fleet, line, tmp_path):
    folder, database = write(tmp_path / "folder", {"old": ""}), tmp_path / "app.db"
    rows(database, "CREATE TABLE t (id integer PRIMARY KEY)")
    others = f'[resources.data]\nsource = "{folder}"\n[resources.db]\nsource = "sqlite:///{database}"\n'
    fleet.configure(others + fleet.home.config.read_text().partition("[store]")[0])
    eventually(lambda: all(len(host["resources"]) == 3 for host in fleet.get("/v1/status")["hosts"]))
    plans = line.opened("aab", "data", "db")
    for place, plan in enumerate(plans):
        write(sandbox(plan, "data"), {str(place): ""})
        rows(plan["sandboxes"]["db"]["url"].removeprefix("sqlite:///"), f"INSERT INTO t VALUES ({place})")
    asked = [line.hold(plans[0]), *(fleet.ask(plan, "apply") for plan in plans[1:])]

    line.turnstile.open()

    assert (endings(fleet, asked), len(line.turnstile.runs)) == ([None] * 3, 2)
    assert rows(database, "SELECT id FROM t") == [(0,), (1,), (2,)]
    assert fleet.do(fleet.do(plans[2], "revert")["plan"], "apply")["error"] is None
    assert (line.places(), sorted(path.name for path in folder.iterdir())) == ("01", ["0", "1", "old"])
    assert rows(database, "SELECT id FROM t") == [(0,), (1,)]


def test_a_plan_that_cannot_be_read_leads_the_next_batch_and_none_passes_it(fleet, line):
    plans = line.opened("aaba")
    asked = [line.hold(plans[0]), *(fleet.ask(plan, "apply") for plan in plans[1:])]
    [manifest] = (fleet.root / "store").rglob(f"*{line.sent(plans[2])[-40:]}")
    manifest.unlink()

    line.turnstile.open()

    assert endings(fleet, asked) == [None] * 4
    assert (landed(line.remote), len(line.turnstile.runs)) == ([plan["id"] for plan in plans], 3)


def test_a_plan_lands_though_its_host_is_lost_once_it_is_frozen(fleet, line):
    plans = line.opened("aab")
    asked = [line.hold(plans[0]), *(fleet.ask(plan, "apply") for plan in plans[1:])]
    line.sent(plans[2])
    fleet.hosts["b"].kill()
    shutil.rmtree(fleet.root / "b")
    with fleet.database.writing() as connection:
        hosts.mark_down(connection, "b")

    line.turnstile.open()

    assert [fleet.wait(each, until="done")["error"] for each in asked] == [None] * 3
    assert (landed(line.remote), len(line.turnstile.runs)) == ([plan["id"] for plan in plans], 2)
