"""What a batch's leader does with plans of other hosts, on a fleet whose hosts act only when they are told to."""

import json
import os
import signal
import uuid
from datetime import timedelta
from itertools import count

import pytest

from planyard.events import requests
from planyard.landing import freezing, sent_work
from planyard.landing.gates import Gates
from planyard.workers.upkeep import leftovers, store_gc
from tests.integration.test_migrate import AGE, MIGRATE, TABLES, TOOL
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.queues import Turnstile, landed
from tests.support.repos import commit, git
from tests.support.stepped_fleets import SteppedFleet
from tests.support.trees import texts, write
from tests.support.yards import PATIENCE
from tests.sweep.steps import Steps

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def stepped_fleet(tmp_path_factory, postgres):  # noqa: F811
    with SteppedFleet(tmp_path_factory.mktemp("members"), postgres.database(), "ab") as fleet:
        yield fleet


@pytest.fixture
def fleet(stepped_fleet):
    for name in "ab":
        stepped_fleet.start(name)
    return stepped_fleet


@pytest.fixture
def gate(tmp_path):
    return Turnstile(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "source", {"old": "old"})


def bare(repo):
    git(repo.parent, "clone", "-q", "--bare", repo, "remote.git")
    return repo.parent / "remote.git"


def offering(**resources):
    settings = ((name, key, value) for name, table in resources.items() for key, value in table.items())
    return "\n".join(f"resources.{name}.{key} = {json.dumps(value, default=str)}" for name, key, value in settings)


def opened(fleet, hosts):
    """A plan on each host, with a new file that has the plan's id for a name."""
    plans = [f"p{uuid.uuid4().hex[:8]}" for _ in hosts]
    for plan, host in zip(plans, hosts, strict=True):
        assert fleet.do(plan, requests.OpenRequested, resources=["code"], host=host).error is None
        write(fleet.folder(plan), {plan: ""})
    return plans


def lined_up(fleet, plans, *, frozen=True):
    """Apply the plans, and have their hosts freeze all but the first, which no worker has taken up yet."""
    asked = [fleet.ask(plan, requests.ApplyRequested) for plan in plans]
    for plan in plans[1:] if frozen else ():
        fleet.wake(fleet.plan(plan).host, plan)
    return asked


def endings(fleet, asked):
    fleet.work()
    assert all(fleet.receipt(each).outcome for each in asked)
    return [(error := fleet.receipt(each).error) and error.code for each in asked]


def revert(fleet, plan):
    inverse = f"r{plan}"
    assert fleet.do(inverse, requests.RevertRequested, plan=plan).error is None
    assert fleet.do(inverse, requests.ApplyRequested).error is None


def after_the_next_gate(monkeypatch, mishap):
    def run(*arguments):
        monkeypatch.setattr(Gates, "run", real)
        failure = real(*arguments)
        mishap()
        return failure

    real = Gates.run
    monkeypatch.setattr(Gates, "run", run)


def test_a_member_reverts_only_its_own_rows_and_files_by_a_note_that_is_not_public(fleet, gate, folder, postgres):  # noqa: F811
    sql(db := postgres.database(), "CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    fleet.configure(offering(code={"source": folder, "gate": gate.command, "with": ["db"]}, db={"source": db}))
    leader, member = plans = opened(fleet, "ab")
    for place, plan in enumerate(plans, 2):
        write(fleet.folder(plan), {"old": None})
        sql(fleet.plan(plan).variables["PLANYARD_RESOURCE_DB"], f"DELETE FROM t WHERE id IN (1, {place})")

    assert (endings(fleet, lined_up(fleet, plans)), len(gate.runs)) == ([None, None], 1)
    assert "already_made" not in json.dumps(fleet.events(member)) + fleet.plan(member).model_dump_json()
    revert(fleet, member)
    assert (texts(folder), sql(db, "SELECT id FROM t")) == ({leader: ""}, [(3,)])


def test_a_leader_whose_config_lacks_a_members_gate_leaves_it_to_its_own_host(fleet, folder):
    fleet.configure(offering(code={"source": folder}))
    plans = opened(fleet, "ab")
    fleet.hosts["b"].home.config.write_text(f'resources.code.gate = "false"\n{fleet.config}')

    assert endings(fleet, lined_up(fleet, plans)) == [None, "source_broken"]


def test_a_members_approval_is_checked_on_its_host_and_again_if_it_comes_to_lead(fleet, gate, folder):
    fleet.configure(offering(code={"source": folder, "gate": gate.command, "approval": True}))
    leader, approved, unapproved, clashing = plans = opened(fleet, "abbb")
    for plan in (leader, clashing):
        write(fleet.folder(plan), {"old": plan})
    for plan in (leader, approved, clashing):
        fleet.do(plan, requests.ApprovalRequested)
    asked = lined_up(fleet, plans)
    for plan in (approved, clashing):
        write(fleet.folder(plan), {"old": "old", "unseen": ""})

    assert endings(fleet, asked) == [None, None, "not_approved", "not_approved"]
    assert (texts(folder), len(gate.runs)) == ({leader: "", approved: "", "old": leader}, 1)
    assert (fleet.plan(approved).cleanup, fleet.plan(unapproved).state) == ("retained", "open")


def test_what_one_hosts_leader_learns_of_bad_plans_spares_another_hosts_runs_of_the_gate(fleet, gate, folder):
    fleet.configure(offering(code={"source": folder, "gate": f"{gate.command}; test ! -e bad"}))
    plans = opened(fleet, "aba")
    for plan in plans:
        write(fleet.folder(plan), {"bad": ""})

    # The batch, a halving and the folder; the second batch and its leader; the last plan.
    assert (endings(fleet, lined_up(fleet, plans)), len(gate.runs)) == (["gate_failed"] * 3, 3 + 2 + 1)


def test_a_members_migration_runs_once_with_the_batch(fleet, gate, repo, postgres):  # noqa: F811
    sql(db := postgres.database(), TABLES)
    commit(repo, {"tool.py": TOOL})
    code = {"source": f"file://{bare(repo)}", "gate": gate.command, "with": ["db"]}
    fleet.configure(offering(code=code, db={"source": db, "env": "DB", "migrate": MIGRATE}))
    plans = opened(fleet, "ab")
    write(fleet.folder(plans[1]), AGE)

    assert (endings(fleet, lined_up(fleet, plans)), len(gate.runs)) == ([None, None], 1)
    assert (sql(db, "SELECT age FROM users"), fleet.plan(plans[1]).applied["db"].migrated) == ([(7,)], True)


def test_a_leader_goes_on_without_a_plan_that_is_never_frozen(fleet, gate, folder, monkeypatch):
    monkeypatch.setattr(sent_work, "QUIET_SECONDS", 0.1)
    fleet.configure(offering(code={"source": folder, "gate": gate.command}))
    plans = opened(fleet, "aba")
    asked = lined_up(fleet, plans, frozen=False)

    fleet.work("a")

    assert [fleet.plan(plan).state for plan in plans] == ["applied", "applying", "applying"]
    assert (endings(fleet, asked), len(gate.runs)) == ([None] * 3, 2)


def test_a_leader_that_was_paused_lands_no_member_a_second_time(fleet, gate, repo, monkeypatch):
    fleet.configure(offering(code={"source": f"file://{(remote := bare(repo))}", "gate": gate.command}))
    leader, far, near = plans = opened(fleet, "aba")
    asked = lined_up(fleet, plans)

    def pause():
        fleet.lose("a", grace=timedelta(hours=1))
        fleet.wake("b", far)
        fleet.start("a")

    after_the_next_gate(monkeypatch, pause)

    assert (endings(fleet, asked), landed(remote)) == ([None] * 3, [far, near, leader])
    assert [fleet.hosts_with(plan) for plan in plans] == [[]] * 3


def test_gc_during_the_gate_takes_nothing_that_the_batch_needs(fleet, gate, folder, monkeypatch):
    fleet.configure(offering(code={"source": folder, "gate": gate.command}))
    leader, member = plans = opened(fleet, "ab")
    asked = lined_up(fleet, plans)

    def collect():
        for yard in [*fleet.hosts.values()] * 2:
            assert not leftovers.collect(yard, dry_run=False, scheduled=False, named=[], everything=True)["failed"]
            assert not store_gc.collect_store(yard, dry_run=False)["failed"]
        fleet.lose("b")

    after_the_next_gate(monkeypatch, collect)

    assert (endings(fleet, asked), len(gate.runs)) == ([None, None], 1)
    revert(fleet, member)
    assert texts(folder) == {"old": "old", leader: ""}


def test_a_member_whose_upload_gc_overtakes_is_sent_again_and_joins_the_batch(fleet, gate, folder, monkeypatch):
    def send_frozen(*arguments):
        monkeypatch.setattr(freezing, "send_frozen", real)
        return {kind: f"-1/{digest.partition('/')[2]}" for kind, digest in real(*arguments).items()}  # a closed round

    fleet.configure(offering(code={"source": folder, "gate": gate.command}))
    plans, real = opened(fleet, "ab"), freezing.send_frozen
    monkeypatch.setattr(freezing, "send_frozen", send_frozen)
    asked = lined_up(fleet, plans)

    fleet.wake("b", plans[1])

    assert (endings(fleet, asked), len(gate.runs)) == ([None, None], 1)


def is_killed(fleet, steps, wakings):
    fleet.disconnect()
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            steps.install()
            steps.armed = True
            for host, plan in wakings:
                fleet.wake(host, plan)
        finally:
            os._exit(0)
    ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert ending in {0, -signal.SIGKILL}, "it hung"
    return bool(ending)


def test_a_worker_that_is_killed_at_any_write_of_a_batch_across_hosts_loses_nothing(fleet, folder, monkeypatch):
    monkeypatch.setattr(sent_work, "QUIET_SECONDS", 0)
    fleet.configure(offering(code={"source": folder}))
    for at in count(1):
        leader, member = plans = opened(fleet, "ab")
        expected, asked = texts(folder) | dict.fromkeys(plans, ""), lined_up(fleet, plans, frozen=False)
        was_killed = is_killed(fleet, Steps("kill", at, "state write".__eq__), [("b", member), ("a", leader)])

        assert (endings(fleet, asked), texts(folder)) == ([None, None], expected)
        assert [fleet.hosts_with(plan) for plan in plans] == [[], []]
        if not was_killed:
            break
    assert at > 6
