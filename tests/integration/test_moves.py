"""Plans move between the hosts of a fleet with a store: when asked, and when their host is lost."""

import subprocess
import uuid
from datetime import timedelta
from unittest.mock import patch

import pytest
from sqlalchemy import update

from planyard import processes
from planyard.errors import StoreFailed
from planyard.events import requests
from planyard.events.requests import ApplyRequested as Apply
from planyard.events.requests import CheckpointRequested as Checkpoint
from planyard.events.requests import MoveRequested as Move
from planyard.events.requests import PushRequested as Push
from planyard.events.requests import RefreshRequested as Refresh
from planyard.jobs import saving
from planyard.plans.fleet import hosts
from planyard.plans.queue import assignment
from planyard.plans.queue.assignment import Superseded
from planyard.plans.store import tables
from planyard.sandbox.atomic import AtomicChange
from planyard.workers.upkeep import leftovers
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.repos import git
from tests.support.stepped_fleets import SteppedFleet
from tests.support.trees import tree, write
from tests.sweep.moves import kill_in_a_move

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def stepped_fleet(tmp_path_factory, postgres):  # noqa: F811
    with SteppedFleet(tmp_path_factory.mktemp("moves"), postgres.database()) as fleet:
        yield fleet


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "source", {"file": "old"})
    return tmp_path / "source"


@pytest.fixture
def fleet(stepped_fleet, source):
    stepped_fleet.configure(offering(source))
    for name in "abc":
        stepped_fleet.start(name)
    return stepped_fleet


def offering(source, more=""):
    return f'[resources.code]\nsource = "{source}"\n{more}\n'


def opened(fleet, files=None, **options):
    plan = uuid.uuid4().hex[:8]
    options = options if "parent" in options else {"resources": ["code"], "host": "a"} | options
    assert fleet.do(plan, requests.OpenRequested, **options).error is None
    write(fleet.folder(plan), files or {})
    return plan


def saved_and_edited(fleet):
    plan = opened(fleet, {"file": "saved"})
    fleet.do(plan, Checkpoint)
    write(fleet.folder(plan), {"file": "newer"})
    return plan


def text(fleet, plan, name="file"):
    return (fleet.folder(plan) / name).read_text()


def break_off(fleet, plan, kind, **data):
    """Have the host `a` begin a request, and stop it once its journal is written."""
    request = fleet.ask(plan, kind, **data)
    with patch.object(AtomicChange, "_commit", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        fleet.wake("a", plan)
    return request


def refusal(receipt):
    return receipt.error.code, receipt.error.message


def test_a_plan_moves_with_its_rows_and_its_old_host_keeps_nothing(fleet, repo, tmp_path, postgres):  # noqa: F811
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    sql(database := postgres.database(), "CREATE TABLE t (id integer PRIMARY KEY)")
    fleet.configure(offering(f"file://{tmp_path}/remote.git", f'[resources.db]\nsource = "{database}"'))
    plan, databases = opened(fleet, {"file": "new"}, resources=["code", "db"]), len(postgres.databases())
    sql(fleet.plan(plan).variables["PLANYARD_RESOURCE_DB"], "INSERT INTO t VALUES (1)")
    work = tree(fleet.folder(plan))

    moved = fleet.do(plan, Move, host="b")

    assert (moved.outcome["type"], moved.plan.host, moved.plan.move.host_lost) == ("PLAN_MOVED", "b", False)
    assert (tree(fleet.folder(plan)), fleet.hosts_with(plan), len(postgres.databases())) == (work, ["b"], databases)
    assert fleet.do(plan, Apply).error is None
    assert (git(tmp_path / "remote.git", "show", "main:file"), sql(database, "TABLE t")) == ("new", [(1,)])


def test_what_was_pushed_survives_its_host_and_a_later_push_must_name_a_checkpoint(fleet, repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", repo, remote := tmp_path / "remote.git")
    fleet.configure(offering(f"file://{remote}"))
    plan = opened(fleet, {"pushed": ""})
    fleet.do(plan, Push)
    fleet.lose("a")

    assert f"planyard push {plan} --expect c-1" in fleet.do(plan, Push).error.hint
    write(fleet.folder(plan), {"redone": ""})
    assert fleet.do(plan, Push, expect="c-1").error.code == "not_as_reviewed"
    fleet.do(plan, Checkpoint)
    assert fleet.do(plan, Push, expect="c-2").error is None
    assert git(remote, "diff", "--name-only", "main", f"planyard/{plan}").split() == ["pushed", "redone"]


def test_a_move_that_cannot_be_is_refused_with_its_reason(fleet, source):
    fleet.configure(offering(source), store=False)
    plan = opened(fleet)
    assert "has no store" in fleet.do(plan, Move).error.message
    fleet.configure(offering(source))
    assert refusal(fleet.do(plan, Move, host="a")) == ("bad_request", f"plan {plan} is on the host 'a' already")
    assert refusal(fleet.do(plan, Move, host="z")) == ("not_found", "there is no host 'z'")
    fleet.lose("a")
    assert "opened before there was a store" in fleet.do(plan, Move).error.message
    fleet.start("a")
    fleet.lose("b", "c")
    assert refusal(fleet.do(plan, Move, host="b")) == ("bad_request", "the host 'b' is down")
    assert fleet.do(plan, Move).error.code == "unavailable"


def test_a_running_command_holds_a_move_up_unless_it_is_to_be_stopped(fleet):
    plan = opened(fleet)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as command:
        processes.enrol(fleet.hosts["a"].home.commands(plan), command.pid)
        assert (fleet.do(plan, Move).error.code, command.poll()) == ("command_running", None)
        assert (fleet.do(plan, Move, stop=True).error, command.poll() is None) == (None, False)


def test_a_move_that_fails_on_the_new_host_leaves_the_plan_as_it_was(fleet, source):
    setup = f"setup = 'case $PWD in {fleet.root}/b/*) exit 1;; esac'\nteardown = 'true'"
    fleet.configure(offering(source, setup))
    plan = saved_and_edited(fleet)

    failed = fleet.do(plan, Move, host="b")

    assert (failed.outcome["type"], failed.error.code, failed.plan.host) == ("PLAN_MOVE_FAILED", "setup_failed", "a")
    assert (text(fleet, plan), fleet.hosts_with(plan)) == ("newer", ["a"])
    assert (fleet.do(plan, Move, host="c").error, text(fleet, plan)) == (None, "newer")


def test_a_move_whose_target_is_lost_carries_on_and_an_edit_after_its_checkpoint_is_kept(fleet):
    plan = saved_and_edited(fleet)
    request = fleet.ask(plan, Move, host="b")
    fleet.work("a")
    write(fleet.folder(plan), {"file": "late"})
    fleet.lose("b")
    fleet.work()

    moved = fleet.receipt(request)
    assert (moved.error, moved.plan.host, text(fleet, plan)) == (None, "c", "newer")
    assert [text(fleet, each.plan) for each in moved.plan.kept_work] == ["late"]


def test_a_lost_hosts_plan_moves_at_its_next_request_and_lands_only_with_a_checkpoint_named(fleet, source):
    plan, idle = saved_and_edited(fleet), opened(fleet)
    fleet.lose("a")

    refused = fleet.do(plan, Apply)

    assert (refused.error.exception().exit_status, f"apply {plan} --expect c-1" in refused.error.hint) == (4, True)
    assert (text(fleet, plan), (source / "file").read_text(), fleet.plan(idle).host) == ("saved", "old", "a")
    assert fleet.do(plan, requests.ApprovalRequested).error.code == "not_as_reviewed"
    fleet.do(fork := f"fork-{plan[::-1]}", requests.ForkRequested, plan=plan)
    assert fleet.do(fork, Apply).error.code == "not_as_reviewed"
    assert (fleet.do(plan, Apply, expect="c-1").error, (source / "file").read_text()) == (None, "saved")
    fleet.start("a")
    fleet.work("a")
    [kept] = fleet.plan(plan).kept_work
    assert (text(fleet, kept.plan), fleet.plan(kept.plan).move) == ("newer", None)


def test_a_host_that_returns_is_fenced_out_and_keeps_its_newer_work_and_can_have_the_plan_again(fleet, source):
    plan, unchanged = saved_and_edited(fleet), opened(fleet)
    fleet.ask(plan, Checkpoint)
    paused = assignment.take(fleet.database, plan, "a")
    fleet.lose("a", grace=timedelta(seconds=30))
    moved, at_its_start = fleet.do(plan, Move, host="b"), fleet.do(unchanged, Move, host="b")
    assert "is lost, so plan" in moved.outcome["data"]["warnings"][0]
    assert (moved.plan.move.checkpoint, at_its_start.plan.move.checkpoint) == ("c-1", None)
    with pytest.raises(Superseded):
        paused.stand_back()
    fleet.start("a")
    leftovers.collect(fleet.hosts["a"], dry_run=False, scheduled=False, named=[], everything=False)

    back = fleet.do(plan, Move, host="a")

    [kept] = back.plan.kept_work
    assert (text(fleet, plan), text(fleet, kept.plan), fleet.plan(kept.plan).cleanup) == ("saved", "newer", "retained")
    assert "PLAN_WORK_KEPT" in [event["type"] for event in fleet.events(plan)]
    assert (fleet.hosts_with(unchanged), fleet.plan(unchanged).kept_work) == (["b"], [])
    assert (fleet.do(plan, Apply).error, (source / "file").read_text()) == (None, "saved")


def test_a_host_that_is_back_in_time_keeps_its_plans_and_their_unsaved_work(fleet):
    plan = saved_and_edited(fleet)
    fleet.lose("a", grace=timedelta(seconds=30))
    assert not fleet.do(plan, requests.DryRunRequested).done
    fleet.lose("a")
    fleet.work("a")
    assert fleet.plan(plan).arriving

    fleet.start("a")
    fleet.work()

    assert (fleet.plan(plan).host, fleet.plan(plan).move, text(fleet, plan)) == ("a", None, "newer")
    assert fleet.events(plan)[-1]["type"] == "PLAN_DRY_RUN_PASSED"


def test_a_family_moves_together_and_so_does_a_child_or_a_fork_that_is_asked_of_a_lost_host(fleet, source):
    parent = opened(fleet, {"file": "parent"})
    child = opened(fleet, {"own": "child"}, parent=parent)
    assert fleet.do(child, Move, host="b").outcome["data"]["relatives"] == [parent]
    fleet.lose("b")
    fleet.ask(fork := f"fork-{parent[::-1]}", requests.ForkRequested, plan=parent, checkpoint="c-1")

    second = opened(fleet, parent=parent)

    assert len({fleet.plan(each).host for each in (parent, child, second, fork)} - {"b"}) == 1
    assert [text(fleet, second), text(fleet, fork)] == ["parent", "parent"]
    assert fleet.do(child, Apply, expect="c-1").error is None
    assert (text(fleet, parent, "own"), (source / "file").read_text()) == ("child", "old")


def test_requests_that_a_lost_host_had_pending_are_carried_out_by_another(fleet, source):
    rolling, refreshing = opened(fleet, {"file": "unsaved"}), opened(fleet, {"own": ""})
    dropped, kept = opened(fleet), saved_and_edited(fleet)
    write(source, {"news": ""})
    asked = [break_off(fleet, rolling, requests.RollbackRequested), break_off(fleet, refreshing, Refresh)]
    asked += [fleet.ask(new := f"new-{kept[::-1]}", requests.OpenRequested, resources=["code"], host="a")]
    asked += [fleet.ask(dropped, requests.PlanCancelled), fleet.ask(kept, requests.PlanCancelled, keep=True)]
    fleet.lose("a")

    fleet.work()

    outcomes = ["CHECKPOINT_ROLLED_BACK", "PLAN_REFRESHED", "PLAN_OPENED", "PLAN_CLEANED_UP", "PLAN_RETAINED"]
    assert [fleet.receipt(each).outcome["type"] for each in asked] == outcomes
    assert [text(fleet, each) for each in (rolling, new, kept)] == ["old", "old", "saved"]
    assert sorted(each.name for each in fleet.folder(refreshing).iterdir()) == ["file", "news", "own"]
    fleet.do(rolling, requests.RollbackRequested, checkpoint=fleet.receipt(asked[0]).outcome["data"]["saved"]["id"])
    assert text(fleet, rolling) == "unsaved"


def test_a_childs_apply_that_loses_its_host_begins_again_with_the_parents_unsaved_work(fleet):
    parent = opened(fleet)
    child = opened(fleet, {"own": "child"}, parent=parent)
    fleet.do(child, Checkpoint, name="done")
    write(fleet.folder(parent), {"file": "unsaved"})
    asked = break_off(fleet, child, Apply, expect="done")
    fleet.lose("a")

    fleet.work()

    assert (fleet.receipt(asked).error, text(fleet, parent), text(fleet, parent, "own")) == (None, "unsaved", "child")


def test_a_lost_hosts_plan_comes_back_as_its_last_rollback_or_refresh_left_it(fleet, source):
    plan = saved_and_edited(fleet)
    fleet.do(plan, requests.RollbackRequested, checkpoint="c-1")
    fleet.lose("a")
    assert (fleet.do(plan, Move, host="b").error, text(fleet, plan)) == (None, "saved")

    write(source, {"news": "first"})
    fleet.do(plan, Refresh)
    fleet.lose("b")
    assert (fleet.do(plan, Move, host="c").error, text(fleet, plan, "news")) == (None, "first")

    write(source, {"news": "second"})
    assert fleet.do(plan, Apply, expect="after-refresh").error is None
    assert [(source / name).read_text() for name in ("file", "news")] == ["saved", "second"]


def test_a_rollback_whose_result_the_store_refuses_is_stuck_until_it_is_resolved(fleet, monkeypatch):
    plan, send = saved_and_edited(fleet), saving._send  # noqa: SLF001

    def refuse_the_result(*arguments):
        if "c-3" in arguments[-1]:
            raise StoreFailed("the store is full")
        return send(*arguments)

    monkeypatch.setattr(saving, "_send", refuse_the_result)
    asked = fleet.ask(plan, requests.RollbackRequested)
    for _ in range(3):
        fleet.step("a")
    assert fleet.plan(plan).error.message.endswith("its rollback is done, but not yet in the store: the store is full")

    fleet.do(plan, requests.ResolveRequested)

    assert "is in no checkpoint" in fleet.receipt(asked).outcome["data"]["warnings"][0]
    assert (text(fleet, plan), [each.id for each in fleet.plan(plan).checkpoints]) == ("old", ["c-1", "c-2"])


def test_an_apply_goes_on_from_its_frozen_work_though_its_family_has_moved_while_it_waited(fleet, source):
    ahead, plan = opened(fleet, {"first": ""}, host="c"), opened(fleet, {"file": "frozen"})
    child = opened(fleet, parent=plan)
    fleet.ask(ahead, Apply)
    asked = fleet.ask(plan, Apply)
    fleet.ask(child, Move, host="b")
    fleet.work("a", "b")
    assert (fleet.plan(plan).host, fleet.plan(plan).state) == ("b", "applying")
    fleet.ask(ahead, requests.PlanCancelled)
    fleet.lose("b")

    fleet.work()

    assert (fleet.receipt(asked).error, fleet.plan(plan).move.frozen) == (None, True)
    assert (source / "file").read_text() == "frozen"


def test_an_overlay_from_before_there_was_a_store_moves_with_its_checkpoints(fleet, source):
    fleet.configure(settings := offering(source, 'strategy = "overlay"'), store=False)
    plan = saved_and_edited(fleet)
    fleet.configure(settings)

    assert (fleet.do(plan, Move, host="b").error, text(fleet, plan)) == (None, "newer")
    assert fleet.do(plan, requests.RollbackRequested, checkpoint="c-1").error is None
    assert (fleet.do(plan, Apply).error, (source / "file").read_text()) == (None, "saved")


def test_a_lost_hosts_idle_plan_expires_and_its_checkpoint_is_kept_on_another_host(fleet):
    plan = opened(fleet, {"file": "saved"}, ttl="1h")
    fleet.do(plan, Checkpoint)
    with fleet.database.writing() as connection:
        connection.execute(update(tables.plans).where(tables.plans.c.id == plan).values(expires_at=tables.now()))
    fleet.lose("a")

    fleet.work()

    assert (fleet.plan(plan).retained_reason, fleet.plan(plan).host != "a", text(fleet, plan)) == (
        "expired",
        True,
        "saved",
    )


def test_a_host_that_comes_back_with_an_empty_disk_gets_its_plans_from_the_store(tmp_path, postgres, source):  # noqa: F811
    with SteppedFleet(tmp_path / "fleet", postgres.database(), names="a") as fleet:
        fleet.configure(offering(source))
        plan = saved_and_edited(fleet)
        fleet.lose("a")
        fleet.start("a", with_empty_disk=True)
        with fleet.database.writing() as connection:
            hosts.drain(connection, "a", draining=True)
        assert fleet.receipt(fleet.ask(plan, Move)).error.code == "unavailable", "a drained host must not keep it"
        fleet.work()

        assert (text(fleet, plan), fleet.do(plan, Apply).error.code) == ("saved", "not_as_reviewed")


@pytest.mark.parametrize("at", [3, 6])
def test_a_worker_that_is_killed_in_a_move_loses_nothing(fleet, at):
    """`python -m tests.sweep.moves` tries every step."""
    assert kill_in_a_move(fleet, opened(fleet), at, wanted=lambda step: step == "state write")
