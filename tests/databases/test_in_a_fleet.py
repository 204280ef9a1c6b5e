"""The hosts of a fleet with a store agree on a database's ranges of ids, and on the names of its copies."""

import pytest

from planyard.events.requests import ApplyRequested, MoveRequested, OpenRequested
from tests.support.databases import Sqlite, rows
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
