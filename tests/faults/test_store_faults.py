"""A fleet's store fails, or a host is lost with its disk. It includes a sample of `python -m tests.sweep.store`."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import update

from planyard import urls
from planyard.events import requests
from planyard.events.requests import ApplyRequested as Apply
from planyard.events.requests import CheckpointRequested as Checkpoint
from planyard.jobs import landed, saving, takeover
from planyard.landing.direct_migration import DirectMigration
from planyard.plans import parcels
from planyard.plans.store import tables
from planyard.sandbox.atomic import AtomicChange
from planyard.sandbox.databases.postgres.sandbox import PostgresSandbox
from tests.support.postgres import PASSWORD, postgres, sql  # noqa: F401
from tests.support.repos import git
from tests.support.stores import S3Server, table
from tests.support.trees import write
from tests.sweep.store_cases import Case, Run, StoreFleet

pytestmark = pytest.mark.long


class Died(BaseException):
    """Ends a worker with no chance to tidy up."""


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory, postgres):  # noqa: F811
    with StoreFleet(tmp_path_factory.mktemp("store"), postgres.database(), names="ab") as fleet:
        yield fleet


@pytest.fixture
def fleet(running_fleet):
    for name in "ab":
        running_fleet.start(name)
    return running_fleet


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "data", {"file": "old"})
    return tmp_path / "data"


@pytest.fixture
def remote(repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def db(postgres):  # noqa: F811
    sql(url := postgres.database(), "CREATE TABLE t (name text PRIMARY KEY)")
    return url


def offer(fleet, more="", **sources):
    fleet.configure("".join(f'[resources.{name}]\nsource = "{source}"\n' for name, source in sources.items()) + more)


def with_work(fleet, name, *resources, host="a"):
    """A plan with a file and, if it has the resource `db`, a row of this name."""
    plan = fleet.opened(resources=list(resources), host=host)
    if "code" in resources:
        write(fleet.folder(plan), {name: name})
    if "db" in resources:
        sql(fleet.plan(plan).variables["PLANYARD_RESOURCE_DB"], f"INSERT INTO t VALUES ('{name}')")
    return plan


def copy_of(fleet, plan):
    return urls.database(fleet.plan(plan).sandboxes["db"].url)


def kinds(fleet, plan):
    with fleet.database.reading() as connection:
        return [kind for kind in ("saved", "frozen", "attempt", "landed") if parcels.find(connection, plan, kind)]


def files(remote):
    return set(git(remote, "ls-tree", "--name-only", "main").split())


def revert(fleet, plan):
    fleet.succeed(f"undo-{plan}", requests.RevertRequested, plan=plan)
    fleet.succeed(f"undo-{plan}", Apply)


def die_at(fleet, plan, owner, name, *, after=False):
    real = getattr(owner, name)

    def die(*arguments):
        if after:
            real(*arguments)
        raise Died

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, die)
        with pytest.raises(Died):
            fleet.wake("a", plan)


@contextmanager
def store_away(fleet, before=None):
    """The store's folder is missing in the block: throughout, or from the first call of the function `before`."""
    store, away = fleet.root / "store", fleet.root / "unmounted"
    with pytest.MonkeyPatch.context() as patch:
        if before:
            real = getattr(*before)
            patch.setattr(*before, lambda *arguments: (away.exists() or store.rename(away), real(*arguments))[1])
        else:
            store.rename(away)
        try:
            yield
        finally:
            away.rename(store)


def test_a_fault_at_a_step_in_the_store_breaks_no_promise(postgres, tmp_path):  # noqa: F811
    # On a fleet of its own, as the whole store must be empty afterwards.
    with StoreFleet(tmp_path, postgres.database(), names="ab") as fleet:
        for case in (Case("checkpoint", "once", "goes on", 6), Case("apply", "kill", "lost", 33)):
            assert Run(fleet, case).run()


def test_a_store_that_is_away_fails_requests_with_nothing_changed(fleet, remote):
    offer(fleet, code=f"file://{remote}")
    plan, before = with_work(fleet, "work", "code"), files(remote)
    with store_away(fleet):
        for kind in (Checkpoint, requests.RollbackRequested, requests.RefreshRequested, requests.ApprovalRequested):
            assert "cannot be used" in fleet.do(plan, kind).error.message
        assert "cannot be used" in fleet.do("unopened", requests.OpenRequested, resources=["code"]).error.message
    with store_away(fleet, before=(takeover, "send_attempt")):
        assert "cannot be used" in fleet.do(plan, Apply).error.message
    found = fleet.plan(plan)
    assert (found.state, found.checkpoints, files(remote)) == ("open", [], before)
    assert (fleet.folder(plan) / "work").exists()

    fleet.configure(f'[resources.code]\nsource = "file://{remote}"\n', store=False)
    assert (fleet.do(plan, Checkpoint).error, kinds(fleet, plan)) == (None, [])
    offer(fleet, code=f"file://{remote}")
    assert (fleet.do(plan, Checkpoint).error, kinds(fleet, plan)) == (None, ["saved"])


@pytest.mark.parametrize("is_resolved", [False, True])
def test_a_child_whose_store_fails_after_its_commit_is_stuck_and_then_applied(fleet, data, is_resolved):
    offer(fleet, code=data)
    child = fleet.opened(parent=(parent := with_work(fleet, "work", "code")))
    write(fleet.folder(child), {"file": "the child's"})
    with store_away(fleet, before=(saving, "_finish_handover")):
        request = fleet.ask(child, Apply)
        for _ in range(3):
            fleet.step("a")
        assert (fleet.plan(child).state, fleet.receipt(request).outcome) == ("stuck", None)
        if is_resolved:
            assert fleet.do(child, requests.ResolveRequested).error is None
    fleet.work()

    names = [f"before-{child}", f"after-{child}"][: 2 - is_resolved]
    assert (fleet.plan(child).state, [each.name for each in fleet.plan(parent).checkpoints]) == ("applied", names)
    assert ("in no checkpoint" in str(fleet.receipt(request).outcome)) == is_resolved
    fleet.lose("a")
    assert fleet.do(parent, requests.MoveRequested).error is None
    assert (fleet.folder(parent) / "file").read_text() == ("old" if is_resolved else "the child's")


def test_a_store_that_fails_after_a_landing_holds_up_the_clean_up_but_not_after_apply(fleet, data, tmp_path):
    with closing(sqlite3.connect(rows := tmp_path / "rows.db")) as source:
        source.execute("CREATE TABLE t (name text PRIMARY KEY)")
    offer(fleet, f'after_apply = "echo ran >> {tmp_path}/log"\n', rows=rows, code=data)
    plan = with_work(fleet, "work", "code", "rows")
    with closing(sqlite3.connect(fleet.plan(plan).sandboxes["rows"].url.removeprefix("sqlite:///"))) as copy, copy:
        copy.execute("INSERT INTO t VALUES ('work')")
    with store_away(fleet, before=(landed, "keep")):
        fleet.do(plan, Apply)
        assert (fleet.plan(plan).cleanup, (tmp_path / "log").read_text()) == ("pending", "ran\n")
    fleet.up.remove("a")
    with fleet.database.writing() as connection:
        connection.execute(update(tables.hosts).where(tables.hosts.c.name == "a").values(draining=True))
    assert "is not saved yet" in fleet.do("early", requests.RevertRequested, plan=plan).error.message
    with fleet.database.writing() as connection:
        connection.execute(update(tables.hosts).values(draining=False))

    fleet.lose("a")
    fleet.work()
    assert (kinds(fleet, plan), (tmp_path / "log").read_text()) == (["landed"], "ran\n")
    revert(fleet, plan)
    with closing(sqlite3.connect(rows)) as source:
        assert (source.execute("SELECT * FROM t").fetchall(), (data / "work").exists()) == ([], False)


def test_a_host_that_cannot_use_the_store_is_chosen_last(fleet, data):
    offer(fleet, code=data)
    with fleet.database.writing() as connection:
        broken = {"url": "file:///store", "fault": "it is not mounted"}
        connection.execute(update(tables.hosts).where(tables.hosts.c.name == "a").values(store=broken))
    assert fleet.plan(fleet.opened(resources=["code"], near="a")).host == "b"


def test_an_apply_to_a_folder_is_stuck_while_its_host_is_down_and_says_why(fleet, data):
    offer(fleet, code=data)
    request = fleet.ask(plan := with_work(fleet, "work", "code"), Apply)
    die_at(fleet, plan, AtomicChange, "_commit")
    fleet.lose("a")
    fleet.work()
    found = fleet.plan(plan)
    assert (found.state, found.host, fleet.receipt(request).outcome) == ("stuck", "a", None)
    assert "only an apply to git remotes and PostgreSQL" in found.error.message
    fleet.start("a")
    fleet.work()
    assert (fleet.plan(plan).state, (data / "work").exists()) == ("applied", True)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_migration_outside_a_transaction_is_taken_over_only_before_it_begins(fleet, remote, db, has_begun):
    migrate = """test ! -e work || psql "$DB" -c "INSERT INTO t VALUES ('migrated') ON CONFLICT DO NOTHING\""""
    offer(fleet, f"env = 'DB'\nmigrate_atomic = false\nmigrate = '''{migrate}'''\n", code=f"file://{remote}", db=db)
    write(fleet.folder(plan := fleet.opened(resources=["code", "db"], host="a")), {"work": ""})
    fleet.ask(plan, Apply)
    die_at(fleet, plan, DirectMigration, "_note" if has_begun else "commit", after=has_begun)
    fleet.lose("a")
    fleet.work()
    if has_begun:
        assert (fleet.plan(plan).state, "may be partly migrated" in fleet.plan(plan).error.message) == ("stuck", True)
        fleet.start("a")
        fleet.work()
    found = fleet.plan(plan)
    assert (found.state, found.host) == ("applied", "a" if has_begun else "b"), found.error
    assert ("work" in files(remote), sql(db, "TABLE t")) == (True, [("migrated",)])


def test_gc_drops_a_lost_hosts_kept_plans_and_shared_copies_and_only_when_asked_those_with_work(
    fleet,
    db,
    postgres,  # noqa: F811
):
    def copies():
        return set(postgres.databases()) - others

    offer(fleet, 'apply = false\ncopy_age = "1h"\n', db=db, shared=postgres.database())
    others = set(postgres.databases())
    cancelled = with_work(fleet, "gone", "shared")
    kept, saved, unsaved = (with_work(fleet, name, "db") for name in ("kept", "saved", "unsaved"))
    fleet.do(kept, requests.PlanCancelled, keep=True)
    fleet.do(saved, Checkpoint)
    with_newer_rows = copy_of(fleet, unsaved)
    assert len(copies()) == 5
    fleet.lose("a")
    fleet.do(cancelled, requests.PlanCancelled)
    for plan in (saved, unsaved):
        assert fleet.do(plan, requests.MoveRequested).error is None

    assert fleet.gc()["failed"] == []
    assert copies() == {with_newer_rows, *(copy_of(fleet, plan) for plan in (kept, saved, unsaved))}
    fleet.do(unsaved, Apply)
    assert with_newer_rows in str(fleet.events(unsaved)[-1]["data"]["warnings"])
    fleet.do(saved, requests.PlanCancelled)
    assert fleet.gc(kept, unsaved)["failed"] == []
    assert (copies(), kinds(fleet, kept), kinds(fleet, unsaved)) == (set(), [], [])


def test_a_batch_is_taken_over_through_s3_and_one_of_its_plans_is_then_reverted(remote, db, postgres, tmp_path):  # noqa: F811
    with S3Server(tmp_path / "s3") as s3, StoreFleet(tmp_path / "fleet", postgres.database(), names="ab") as fleet:
        fleet.store = table(**s3.settings("fleet"))
        offer(fleet, code=f"file://{remote}", db=db)
        first, second, before = *(with_work(fleet, name, "code", "db") for name in ("first", "second")), files(remote)
        asked = [fleet.ask(plan, Apply) for plan in (first, second)]
        fleet.wake("a", second)
        die_at(fleet, first, PostgresSandbox, "merge")
        assert (files(remote) - before, sql(db, "TABLE t")) == ({"first", "second"}, [])
        assert PASSWORD.encode() not in fleet.all_content()
        fleet.lose("a")
        assert fleet.gc()["failed"] == []
        fleet.work()

        assert ([fleet.receipt(each).error for each in asked], len(sql(db, "TABLE t"))) == ([None, None], 2)
        revert(fleet, first)
        assert (files(remote) - before, sql(db, "TABLE t")) == ({"second"}, [("second",)])
        assert (fleet.gc(everything=True)["failed"], fleet.objects()) == ([], [])
        assert sql(db, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^planyard'") == []
