"""A fleet of real processes with a store. tests/faults/test_store_faults.py has what goes wrong there."""

import asyncio
from datetime import timedelta

import pytest

from planyard import AsyncYard, PlanyardError
from planyard.mcp import results
from planyard.plans.fleet import hosts
from tests.support.fleets import RunningFleet
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.stores import folder_store
from tests.support.trees import write
from tests.support.yards import eventually, sandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):  # noqa: F811
    root = tmp_path_factory.mktemp("fleet")
    with RunningFleet(root, postgres.database(), hosts="ab", store=folder_store(root / "store")) as running:
        yield running


def test_another_host_shows_and_reverts_a_lost_ones_plan_and_gc_then_empties_the_store(fleet, postgres, tmp_path):  # noqa: F811
    write(data := tmp_path / "data", {"first": ""})
    sql(db := postgres.database(), "CREATE TABLE t (name text PRIMARY KEY)")
    store = fleet.root / "store"
    fleet.configure(f'[resources.data]\nsource = "{data}"\n[resources.db]\nsource = "{db}"\n')
    fleet.start()
    plan = fleet.open("data", "db", options={"host": "a"})
    write(sandbox(plan, "data"), {"work": ""})
    sql(plan["sandboxes"]["db"]["url"], "INSERT INTO t VALUES ('work')")
    eventually(lambda: all(host["store"] for host in fleet.get("/v1/status")["hosts"]))
    assert "works on all hosts" in fleet.command("status")[1]
    [of_fleet] = store.iterdir()
    assert fleet.command("exec", "--confine", plan["id"], "--", "ls", of_fleet, host="a") == (0, "")
    assert fleet.do(plan, "apply")["error"] is None
    fleet.hosts["a"].kill()
    with fleet.database.writing() as connection:
        hosts.mark_down(connection, "a", grace=timedelta())

    shown = fleet.get(f"/v1/plans/{plan['id']}/diff")["resources"]
    assert [len(shown[resource]["changes"]) for resource in ("data", "db")] == [1, 1]
    status, said = fleet.command("revert", plan["id"])
    assert (status, (data / "work").exists(), sql(db, "TABLE t")) == (0, False, []), said
    eventually(lambda: not (fleet.post("/v1/gc", all=True)["failed"] or list(store.glob("*/*/*"))))


def test_a_host_is_drained_and_one_that_is_stopped_saves_its_plans_first(fleet, tmp_path):
    write(data := tmp_path / "data", {"file": "old"})
    fleet.configure(f'[resources.data]\nsource = "{data}"\n')
    fleet.start()
    parent = fleet.open("data", options={"host": "a"})
    child = fleet.open(options={"parent": parent["id"]})
    status, said = fleet.command("drain", "a", "--move")
    assert status == 0, said
    assert f"to b at checkpoint c-1, with {child['id']}" in said
    assert "has 0 unfinished" in said
    fleet.post("/v1/hosts/a/drain", draining=False)
    write(sandbox(fleet.plan(parent), "data"), {"file": "unsaved"})

    fleet.hosts["b"].kill("SIGTERM")
    assert f"`planyard move {parent['id']}`" in fleet.command("diff", parent["id"])[1]
    with fleet.database.writing() as connection:
        hosts.mark_down(connection, "b", grace=timedelta())
    assert fleet.do(parent, "apply")["error"]["code"] == "not_as_reviewed"
    assert "may lack work" in fleet.command("show", parent["id"])[1]

    async def land():
        plan = await AsyncYard(fleet.url, token=fleet.token).get(parent["id"])
        with pytest.raises(PlanyardError, match="already"):
            await plan.move("a")
        [warning] = results.Plan.of(plan).warnings
        assert "read `diff`, redo what is missing, and name a checkpoint with `expect=" in warning
        await plan.apply(expect="host-stopped")
        return plan.host

    assert (asyncio.run(land()), (data / "file").read_text()) == ("a", "unsaved")
    fleet.do(child, "cancel")
