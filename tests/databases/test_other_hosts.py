"""Another host makes a database sandbox again, or lands its frozen work, from a parcel alone."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from planyard import urls
from planyard.errors import Conflict
from planyard.events.values import Copying
from planyard.landing.batch import Member
from planyard.landing.land import land
from planyard.sandbox import arriving, forks, registry
from planyard.sandbox.databases.postgres import shared_copies
from planyard.sandbox.interface import FROZEN
from tests.support.databases import DatabasePlan, Postgres, contents, rows, run, written
from tests.support.plans import MemoryCollector, resource
from tests.support.postgres import PASSWORD

TABLES = """
    CREATE TABLE t (id {key}, v text); INSERT INTO t (v) VALUES ('one'), ('two');
    CREATE TABLE other (id integer PRIMARY KEY, v text); INSERT INTO other VALUES (1, 'left alone')"""
on_postgres = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


@pytest.fixture
def script(engine):
    return TABLES.format(
        key="serial PRIMARY KEY" if isinstance(engine, Postgres) else "INTEGER PRIMARY KEY AUTOINCREMENT"
    )


@pytest.fixture
def elsewhere(tmp_path):
    """Gives a function that sends a parcel of a plan to a new host, and returns the plan there and the folder."""
    plans = []

    def send(plan, parcel):
        assert not [name for name in parcel if PASSWORD.encode() in contents(parcel[name])]
        assert {name for name in parcel if bytes(plan.site.home.path) in contents(parcel[name])} <= {".plan"}
        plans.append(there := DatabasePlan(tmp_path / f"host {len(plans)}", *plan.resources, plan=plan.site.plan))
        there.site = replace(plan.site, home=there.site.home, moves=plan.site.moves + 1)
        there._bases = dict(plan._bases)  # noqa: SLF001
        there.site.make(list(plan.resources))
        return there, written(parcel, tmp_path / f"parcel {len(plans)}")

    yield send
    for plan in plans:
        plan.manager.cleanup_all()


def sandbox(plan):
    return plan.manager.sandboxes[0]


def moved(elsewhere, plan, checkpoints, at):
    there, parcel = elsewhere(plan, arriving.pack_plan(plan.manager, checkpoints))
    arriving.unpack_plan(there.manager, parcel, at)
    shutil.rmtree(parcel)
    return there


def values(url):
    return [value for (value,) in rows(url, "SELECT v FROM t ORDER BY v")]


def add(url, value):
    return rows(url, f"INSERT INTO t (v) VALUES ('{value}') RETURNING id")[0][0]


def test_a_moved_plan_has_its_past_and_its_ids_and_goes_on_to_land_and_be_reverted(open_on, script, elsewhere):
    plan = open_on(script, setup="INSERT INTO other VALUES (2, 'setup')", id_ranges=True)
    add(plan.url, "first")
    first = plan.checkpoint()
    add(plan.source, "live")
    plan.refresh()
    last_id = add(plan.url, "second")
    second, shown = plan.checkpoint(), plan.diff()
    add(plan.url, "never saved")

    there = moved(elsewhere, plan, [first, plan.site.baseline, second], second)
    assert "never saved" in values(plan.url)
    plan.manager.cleanup_all()
    assert (there.diff(), there.manager.differ_from(second)) == (shown, False)
    assert add(there.url, "third") == last_id + 1
    present = there.rollback(first)
    assert values(there.url) == ["first", "one", "two"]
    there.rollback(present)
    add(there.source, "later")
    assert there.refresh() == {}
    assert rows(there.url, "SELECT v FROM other ORDER BY id") == [("left alone",), ("setup",)]
    there.apply()
    there.end()
    assert values(there.source) == ["first", "later", "live", "one", "second", "third", "two"]
    assert rows(there.source, "SELECT v FROM other") == [("left alone",)]
    reverting = there.revert()
    reverting.apply()
    reverting.end()
    assert values(there.source) == ["later", "live", "one", "two"]


def test_a_moved_child_lands_in_its_moved_parent_and_a_fork_of_that_in_the_source(open_on, script, elsewhere, engine):
    parent = open_on(script, setup="CREATE TABLE by_setup (id integer PRIMARY KEY)")
    child = parent.child()
    child.__class__ = DatabasePlan
    add(child.url, "of the child")
    parcel = sandbox(child).pack_saved([saved := child.checkpoint()])
    new_parent = moved(elsewhere, parent, ["c-1"], "c-1")
    new_child, folder = elsewhere(child, parcel)
    new_child.site, new_child.into = replace(new_child.site, home=new_parent.site.home), new_parent
    new_child.site.make(list(child.resources))
    sandbox(new_child).unpack_saved(folder, saved)
    child.manager.cleanup_all()
    new_child.apply()
    new_child.end()
    assert (values(new_parent.url), values(parent.url)) == (["of the child", "one", "two"], ["one", "two"])
    fork = DatabasePlan(new_parent.site.home.path, *parent.resources, plan="p-fork")
    forks.fork(new_parent.manager, new_parent.checkpoint(), "p-fork")
    fork.apply()
    fork.end()
    assert values(parent.source) == ["of the child", "one", "two"]
    assert "by_setup" not in str(engine.objects(parent.source))


def test_a_partial_scratch_copy_moves_with_its_newest_checkpoint_when_the_rest_was_frozen(open_on, script, elsewhere):
    plan = open_on(script, apply=False, copying=Copying(tables=("t",), seconds=60))
    add(plan.url, "saved")
    there = moved(elsewhere, plan, [plan.checkpoint(), FROZEN], FROZEN)
    assert (values(there.url), rows(there.url, "SELECT * FROM other")) == (["one", "saved", "two"], [])
    there.rollback()
    assert values(there.url) == ["one", "two"]
    list(shared_copies.collect(plan.site.home, timedelta(), dry_run=False))  # other tests share the server


def test_frozen_work_lands_from_another_host_which_can_then_revert_it(open_on, script, elsewhere, engine):
    plan = open_on(script)
    add(plan.source, "live")
    plan.refresh()
    run(plan.url, "UPDATE t SET v = 'changed' WHERE v = 'one'; ALTER TABLE t ADD note text; DROP TABLE other")
    before = engine.objects(plan.source)
    plan.freeze()
    there, parcel = elsewhere(plan, sandbox(plan).pack_frozen())
    plan.manager.cleanup_all()
    manager = there.manager
    manager.sandboxes[0].unpack_frozen(parcel)
    run(plan.source, "UPDATE t SET v = 'in the way' WHERE v = 'one'")
    with pytest.raises(Conflict):
        manager.rehearse_all("Do the work")
    run(plan.source, "UPDATE t SET v = 'one' WHERE v = 'in the way'")
    there.applied = land(
        Member(manager, "Do the work", manager.sandboxes), MemoryCollector(), None, there.journal
    ).applied
    there.end()
    assert values(plan.source) == ["changed", "live", "two"]
    reverting = there.revert()
    reverting.apply()
    reverting.end()
    assert (values(plan.source), engine.objects(plan.source)) == (["live", "one", "two"], before)
    assert rows(plan.source, "SELECT v FROM other") == [("left alone",)]


@on_postgres
def test_a_parcel_holds_an_unchanged_table_once_and_frozen_work_holds_it_not_at_all(open_on, script):
    plan, checkpoints = open_on(script), []
    for value in "ab":
        add(plan.url, value)
        checkpoints.append(plan.checkpoint())
    plan.freeze()
    parcels = sandbox(plan).pack_saved(checkpoints), sandbox(plan).pack_frozen()
    assert [sum(b"left alone" in contents(file) for file in parcel.values()) for parcel in parcels] == [1, 0]


def test_a_host_with_no_records_removes_the_marker_of_a_lost_host(engine, script, tmp_path):
    database = resource(engine.database(script), "transaction_rollback", "db")
    lost, live = (DatabasePlan(tmp_path / host, database) for host in ("lost", "live"))
    for plan in (lost, live):
        plan.site = replace(plan.site, seed=str(tmp_path))
    add(lost.open().url, "landed")
    lost.apply()
    assert engine.markers(lost.source)
    sandbox(live).drop_all_sites(None)
    assert (engine.markers(lost.source), values(lost.source)) == ([], ["landed", "one", "two"])
    lost.manager.cleanup_all()


@on_postgres
def test_any_host_drops_the_copies_of_a_left_site_a_whole_plan_or_a_lost_host_and_no_others(
    engine, script, elsewhere, tmp_path
):
    def copies():
        return set(engine.server.databases()) - before

    def name(url):
        return urls.database(url)

    scratch = resource(engine.database(script), "transaction_rollback", "db", apply=False, copying=Copying(seconds=60))
    before = set(engine.server.databases())
    plan, bystander = DatabasePlan(tmp_path / "lost", scratch), DatabasePlan(tmp_path / "lost", scratch, plan="p-2")
    plan.site = replace(plan.site, host="0123abcd", seed="opened at noon")
    plan.open()
    [shared] = copies() - {name(plan.url)}
    bystander.open()
    plan.manager.new_gate_sandboxes().sandboxes[0].create()
    there = moved(elsewhere, plan, [], None)
    stand_in = DatabasePlan(tmp_path / "stand-in", scratch)
    stand_in.site.make([scratch])
    sandbox(stand_in).aim_at(sandbox(plan).ref())
    sandbox(stand_in).drop_site(but_for_sandbox=True)
    assert copies() == {shared, name(bystander.url), name(there.url), name(plan.url)}
    sandbox(stand_in).drop_site(but_for_sandbox=False)
    assert copies() == {shared, name(bystander.url), name(there.url)}
    # This host knows no seed, which is as for a plan that an older release has named at random.
    sandbox(DatabasePlan(tmp_path / "third", scratch)).drop_all_sites(sandbox(plan).ref())
    for fleet, spared, left in (
        ("ffff", [], {shared}),
        ("0123", ["0123abcd"], {shared}),
        ("0123", ["0123ffff"], set()),
    ):
        for driver in registry.host_drivers():
            driver.drop_shared(scratch.source, fleet, spared, dry_run=False)
        assert copies() == {name(bystander.url), *left}
    bystander.manager.cleanup_all()
