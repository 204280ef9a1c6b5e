"""The hosts of a fleet with a store agree on a database's ranges of ids, and on the names of its copies.

A host that stands still for a while goes on with its request.
"""

from contextlib import closing, contextmanager

import pytest

from planyard.events.requests import ApplyRequested, MoveRequested, OpenRequested, PlanCancelled, RefreshRequested
from planyard.sandbox.databases import heartbeat
from planyard.sandbox.databases.postgres.sandbox import PostgresSandbox
from tests.support.databases import Postgres, Sqlite, connect, rows
from tests.support.plans import Killed, die
from tests.support.stepped_fleets import SteppedFleet

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):
    with SteppedFleet(tmp_path_factory.mktemp("fleet"), postgres.database()) as stepped:
        yield stepped


def do(fleet, plan, kind, **data):
    assert fleet.do(plan, kind, **data).error is None


def test_plans_on_several_hosts_take_different_ids_from_one_sqlite_file_and_all_land(fleet, tmp_path):
    source = Sqlite(tmp_path).database("CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v text)")
    fleet.configure(f'[resources.db]\nsource = "{source}"')
    do(fleet, "first", OpenRequested, resources=["db"], host="a")
    do(fleet, "moved", OpenRequested, resources=["db"], host="b")
    do(fleet, "moved", MoveRequested, host="c")
    do(fleet, "last", OpenRequested, resources=["db"], host="b")
    plans = ["first", "last", "moved"]
    for plan in plans:
        rows(fleet.plan(plan).sandboxes["db"].url, f"INSERT INTO t (v) VALUES ('{plan}')")
    for plan in plans:
        do(fleet, plan, ApplyRequested)
    assert rows(source, "SELECT v FROM t ORDER BY v") == [(plan,) for plan in plans]


def test_another_host_drops_the_copy_of_a_host_that_was_lost_while_it_opened_the_plan(fleet, postgres, monkeypatch):
    fleet.configure(f'[resources.db]\nsource = "{postgres.database()}"')
    before = set(postgres.databases())
    fleet.ask("lost", OpenRequested, resources=["db"], host="a")
    with monkeypatch.context() as patch:
        patch.setattr(PostgresSandbox, "mark_start", lambda _: die())
        with pytest.raises(Killed):
            fleet.wake("a", "lost")
    assert set(postgres.databases()) > before
    fleet.lose("a")
    fleet.work()
    fleet.do("lost", PlanCancelled)
    assert set(postgres.databases()) == before


@pytest.mark.parametrize("kind", [OpenRequested, RefreshRequested])
def test_a_request_starts_again_if_its_host_stalled_and_lost_its_locks(fleet, postgres, monkeypatch, kind):
    source = Postgres(postgres).database("CREATE TABLE t (id integer PRIMARY KEY)")
    fleet.configure(f'[resources.db]\nsource = "{source}"')
    fleet.start("b")
    plan, opening = kind.__name__.lower(), {"resources": ["db"], "host": "b"}
    if kind is RefreshRequested:
        do(fleet, plan, OpenRequested, **opening)
    rows(source, "INSERT INTO t VALUES (1) RETURNING id")
    stalls = []

    @contextmanager
    def stall_once(beat):
        """No sign of life is given, and the dump lasts until the server ends it."""
        stalls.append(beat)
        monkeypatch.undo()
        with closing(connect(source)) as user:
            user.execute("BEGIN; LOCK t")
            yield

    monkeypatch.setattr(heartbeat, "STALL_SECONDS", 1)
    monkeypatch.setattr(heartbeat, "beating", stall_once)
    do(fleet, plan, kind, **opening if kind is OpenRequested else {})
    assert (len(stalls), rows(fleet.plan(plan).variables["PLANYARD_RESOURCE_DB"], "TABLE t")) == (1, [(1,)])
    assert not [event for event in fleet.events(plan) if event["data"].get("error")]
