"""A host that is paused in an apply holds up no takeover, and changes nothing when it wakes.

Set EVERY_STATEMENT=1 to pause it before each of its statements in turn, rather than a few.
"""

import itertools
import multiprocessing
import os
import signal
import threading
from contextlib import contextmanager, suppress

import psycopg
import pytest

from planyard.errors import PlanyardError
from planyard.sandbox import fence
from tests.support.databases import written
from tests.support.plans import Plan
from tests.support.postgres import scene, sql  # noqa: F401

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old')"
OLD, NEW = [("old",)], [("new",)]
# Before the session has its name; just after the fence is checked; with all locks held; and after the commit.
MOMENTS = ("set_config('application_name', %s", "BEGIN", "COMMIT", "DONE")
MARKERS = "SELECT nspname FROM pg_namespace WHERE starts_with(nspname, 'planyard')"


class Superseded(Exception):
    pass


class Fence:
    """Stands for the journal in the state database, as one host sees it."""

    def __init__(self):
        self.is_raised = multiprocessing.get_context("fork").Event()

    def check_ours(self):
        if self.is_raised.is_set():
            raise Superseded


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def run_pausing(step, journal, moment):
    """Runs in a process of its own, which stops before the statement with that number or with those words."""
    numbers, pauses = itertools.count(), [stop]

    def before(words):
        if threading.current_thread() is threading.main_thread():
            number = next(numbers)
            # The heartbeat's session is named by a statement that also asks for its process.
            is_named = isinstance(moment, str) and words.removeprefix("SELECT ").startswith(moment)
            if pauses and (number == moment or is_named):
                pauses.pop()()

    execute, commit = psycopg.Connection.execute, psycopg.Connection.commit
    psycopg.Connection.execute = lambda self, query, *more: (
        before(query.decode() if isinstance(query, bytes) else str(query)),
        execute(self, query, *more),
    )[1]
    psycopg.Connection.commit = lambda self: (before("COMMIT"), commit(self))[1]
    with suppress(Superseded, PlanyardError), fence.guarding(journal):
        step()
    before("DONE")


@contextmanager
def paused(step, moment):
    """Runs a step until that moment, and fences it out. It is woken as the block ends. Says whether it came so far."""
    journal = Fence()
    host = multiprocessing.get_context("fork").Process(target=run_pausing, args=(step, journal, moment))
    host.start()
    try:
        has_stopped = os.waitid(os.P_PID, host.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
        assert has_stopped or isinstance(moment, int)
        journal.is_raised.set()
        yield has_stopped
        os.kill(host.pid, signal.SIGCONT)
        host.join()
        assert host.exitcode == 0
    finally:
        host.kill()
        host.join()


def taken_over(plan, attempt, home):
    """The sandbox and its attempt on another host, which has only the parcel."""
    there = Plan(home, *plan.resources, plan=plan.site.plan)
    there.site.make(list(plan.resources))
    sandbox = there.manager.sandboxes[0]
    parcel = written(plan.manager.sandboxes[0].pack_attempt(attempt), home / "parcel")
    sandbox.unpack_attempt(parcel, sandbox.attempts / "taken")
    return sandbox, sandbox.attempts / "taken"


def values(scene):  # noqa: F811
    return scene.source("SELECT v FROM t")


@pytest.mark.parametrize(("first", "second"), [("commit", "commit"), ("commit", "undo"), ("undo", "undo")])
def test_a_late_step_changes_nothing_after_the_takeover_has_ended(scene, tmp_path, first, second):  # noqa: F811
    plan = scene.open(TABLE)
    scene.sandbox(plan, "UPDATE t SET v = 'new'")
    change = plan.prepared()
    for number, moment in enumerate(itertools.count() if os.environ.get("EVERY_STATEMENT") else MOMENTS):
        sandbox, attempt = taken_over(plan, change.attempt, tmp_path / f"host {number}")
        scene.source("UPDATE t SET v = 'old'")
        if first == "undo":
            change.commit()
        with paused(getattr(change, first), moment) as has_stopped:
            getattr(sandbox.prepared_apply(attempt), second)()
            assert values(scene) == (NEW if second == "commit" else OLD), moment
            sandbox.finish_apply()
            # A user puts back just what the late step expects, so that only the fence can stop it.
            bait = OLD if first == "commit" else NEW
            scene.source(f"SET lock_timeout = '1s'; UPDATE t SET v = '{bait[0][0]}'")
        assert (values(scene), scene.source(MARKERS)) == (bait, []), moment
        if not has_stopped:
            break


def test_a_late_host_does_not_end_the_session_of_the_host_that_took_over(scene, tmp_path):  # noqa: F811
    plan = scene.open(TABLE)
    scene.sandbox(plan, "UPDATE t SET v = 'new'")
    change = plan.prepared()
    sandbox, attempt = taken_over(plan, change.attempt, tmp_path / "host")
    late = paused(change.commit, MOMENTS[0])
    late.__enter__()
    sandbox.merge(attempt, lambda: late.__exit__(None, None, None))
    assert values(scene) == NEW
    # Nor does its clean-up take the marker, without which a second try would merge again.
    plan.manager.cleanup_all()
    sandbox.prepared_apply(attempt).commit()
    assert len(scene.source(MARKERS)) == 1


def test_another_host_undoes_added_columns_and_tables_after_a_refresh(scene, tmp_path):  # noqa: F811
    plan = scene.open(TABLE)
    scene.source("INSERT INTO t VALUES (2, 'live')")
    plan.refresh()
    scene.sandbox(plan, "ALTER TABLE t ADD at timestamptz DEFAULT now(); CREATE TABLE more AS SELECT 1 AS id")
    before, change = scene.contents(), plan.prepared()
    sandbox, attempt = taken_over(plan, change.attempt, tmp_path / "host")
    plan.manager.cleanup_all()
    sandbox.prepared_apply(attempt).commit()
    assert scene.source("SELECT count(at), (SELECT id FROM more) FROM t") == [(2, 1)]
    sandbox.prepared_apply(attempt).undo()
    assert (scene.contents(), scene.source(MARKERS)) == (before, [])


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_paused_migration_is_found_committed_or_is_ended_for_good(scene, tmp_path, has_committed):  # noqa: F811
    plan = scene.open(TABLE)
    own = plan.manager.sandboxes[0]
    sandbox, _ = taken_over(plan, own.attempts / "none", tmp_path / "host")

    def migrate():
        with own.migrating_source(atomic=True) as migration:
            sql(migration.url, "SET application_name = tool; LOCK t; UPDATE t SET v = 'new'")
            migration.finish(succeeded=True)
            if not has_committed:
                stop()
            migration.commit()

    with paused(migrate, "DONE" if has_committed else -1):
        assert sandbox.has_landed(own.token) == has_committed
        sandbox.finish_apply()
        scene.source("SET lock_timeout = '1s'; UPDATE t SET id = 2")
    assert (values(scene), scene.source(MARKERS)) == (NEW if has_committed else OLD, [])
