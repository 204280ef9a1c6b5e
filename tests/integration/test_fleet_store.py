"""A fleet of real processes with a store. tests/faults/test_store_faults.py has what goes wrong there."""

from datetime import timedelta

import pytest

from planyard.plans.fleet import hosts
from tests.support.fleets import RunningFleet
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.stores import folder_store
from tests.support.trees import write
from tests.support.yards import eventually, sandbox

pytestmark = pytest.mark.long


def test_another_host_shows_and_reverts_a_lost_ones_plan_and_gc_then_empties_the_store(postgres, tmp_path):  # noqa: F811
    write(data := tmp_path / "data", {"first": ""})
    sql(db := postgres.database(), "CREATE TABLE t (name text PRIMARY KEY)")
    store = tmp_path / "store"
    with RunningFleet(tmp_path / "fleet", postgres.database(), hosts="ab", store=folder_store(store)) as fleet:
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
