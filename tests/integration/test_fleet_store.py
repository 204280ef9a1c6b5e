"""A fleet with a store: what is reported is in it, and no host is needed for a plan that has ended."""

import shutil
from datetime import timedelta

import pytest

from planyard import urls
from planyard.plans import parcels
from planyard.plans.fleet import hosts
from tests.support.fleets import RunningFleet
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.repos import git
from tests.support.stores import folder_store
from tests.support.trees import write
from tests.support.yards import RunningYard, eventually, sandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory, postgres):  # noqa: F811
    root = tmp_path_factory.mktemp("fleet")
    with RunningFleet(root, postgres.database(), hosts="ab", store=folder_store(root / "store")) as fleet:
        yield fleet


@pytest.fixture
def fleet(running_fleet):
    running_fleet.start()
    return running_fleet


def offer(fleet, more="", **sources):
    fleet.configure("".join(f'[resources.{name}]\nsource = "{source}"\n' for name, source in sources.items()) + more)


def kinds(fleet, plan):
    with fleet.database.reading() as connection:
        return [kind for kind in ("saved", "frozen", "attempt", "landed") if parcels.find(connection, plan["id"], kind)]


def test_a_store_that_is_away_fails_requests_with_nothing_changed_and_is_emptied_after_the_plan(fleet, tmp_path):
    write(tmp_path / "data", {"a": "one"})
    offer(fleet, data=tmp_path / "data")
    plan, store = fleet.open("data"), fleet.root / "store"
    assert kinds(fleet, plan) == ["saved"]
    write(sandbox(plan, "data"), {"a": "two"})
    store.rename(away := fleet.root / "unmounted")
    for verb in ("checkpoints", "rollback", "refresh", "approve"):
        assert "cannot be used" in fleet.do(plan, verb)["error"]["message"]
    assert "cannot be used" in fleet.wait(fleet.ask_open("data"))["error"]["message"]
    found = fleet.plan(plan)
    assert (found["state"], found["checkpoints"], (sandbox(plan, "data") / "a").read_text()) == ("open", [], "two")
    away.rename(store)

    child = fleet.open(options={"parent": plan["id"]})
    write(sandbox(child, "data"), {"b": "the child's"})
    assert fleet.do(child, "apply")["error"] is None
    assert [each["name"] for each in fleet.plan(plan)["checkpoints"]] == [
        f"{at}-{child['id']}" for at in ("before", "after")
    ]
    eventually(lambda: "works on all hosts" in fleet.command("status")[1])
    [parcels_of_fleet] = store.iterdir()
    assert fleet.command("exec", "--confine", plan["id"], "--", "ls", parcels_of_fleet, host=plan["host"]) == (0, "")

    RunningYard.configure(fleet, f'[resources.data]\nsource = "{tmp_path}/data"\n')
    assert (fleet.do(plan, "checkpoints")["error"], kinds(fleet, plan)) == (None, [])
    offer(fleet, data=tmp_path / "data")
    assert (fleet.do(plan, "checkpoints")["error"], kinds(fleet, plan)) == (None, ["saved"])

    fleet.do(plan, "cancel")
    eventually(lambda: all(host["store"] for host in fleet.get("/v1/status")["hosts"]))
    collected = fleet.post("/v1/gc", all=True)
    assert (collected["failed"], "store" in [each["kind"] for each in collected["removed"]]) == ([], True)
    assert [path for path in store.glob("*/*/*") if path.is_file()] == []


def lose(fleet, host):
    fleet.hosts[host].kill()
    with fleet.database.writing() as connection:
        hosts.mark_down(connection, host, grace=timedelta())


def test_another_host_cleans_up_shows_and_reverts_for_a_lost_one_and_keeps_only_copies_with_work(
    fleet,
    repo,
    postgres,  # noqa: F811
    tmp_path,
):
    def opened(name):
        plan = fleet.open("code", "db", options={"host": "a"})
        write(sandbox(plan, "code"), {name: name})
        sql(plan["sandboxes"]["db"]["url"], f"INSERT INTO t VALUES ('{name}')")
        return plan

    def copies():
        return {name for name in postgres.databases() if name.startswith("planyard_")}

    def copy_of(plan):
        return urls.database(plan["sandboxes"]["db"]["url"])

    sql(db := postgres.database(), "CREATE TABLE t (name text PRIMARY KEY)")
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    offer(fleet, code=f"file://{tmp_path}/remote.git", db=db)
    tidy, untidy, cancelled, saved, unsaved = map(opened, ("tidy", "untidy", "cancelled", "saved", "unsaved"))
    assert fleet.do(tidy, "apply")["error"] is None
    fleet.do(saved, "checkpoints")
    # With a file in place of that folder, the clean-up cannot save what a revert needs.
    shutil.rmtree(fleet.root / "a/landed")
    (fleet.root / "a/landed").touch()
    assert fleet.wait(fleet.ask(untidy, "apply"), until="done")["error"] is None
    eventually(lambda: fleet.plan(untidy)["error"])
    lose(fleet, "a")
    (fleet.root / "a/landed").unlink()
    fleet.ask(cancelled, "cancel")
    for plan in (saved, unsaved):
        assert fleet.do(plan, "move")["error"] is None
    for plan in (untidy, cancelled):
        eventually(lambda plan=plan: fleet.plan(plan)["cleanup"] == "done", lambda plan=plan: fleet.plan(plan))
    assert [kinds(fleet, plan) for plan in (tidy, untidy, cancelled)] == [["landed"], ["landed"], []]
    assert fleet.post("/v1/gc", all=False)["failed"] == []
    saved, moved = fleet.plan(saved), fleet.plan(unsaved)
    assert copies() == {copy_of(saved), copy_of(moved), copy_of(unsaved)}

    for plan, name in ((tidy, "tidy"), (untidy, "untidy")):
        shown = fleet.get(f"/v1/plans/{plan['id']}/diff")["resources"]
        assert [len(shown[resource]["changes"]) for resource in ("code", "db")] == [1, 1]
        status, said = fleet.command("revert", plan["id"])
        assert status == 0, said
        assert name not in git(tmp_path / "remote.git", "ls-tree", "--name-only", "HEAD").split()
    assert sql(db, "SELECT * FROM t") == []

    assert fleet.do(moved, "apply")["error"] is None
    assert copy_of(unsaved) in str(fleet.events(moved)[-1]["data"]["warnings"])
    fleet.do(saved, "cancel")
    assert copies() == {copy_of(unsaved)}
    assert fleet.post("/v1/gc", all=True)["failed"] == []
    assert (copies(), kinds(fleet, tidy)) == (set(), [])
