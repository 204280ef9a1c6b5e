"""A full disk under the yard and under a source. Run by `test_full_disk.py`, in a mount namespace."""

import errno
import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from planyard import reserve
from tests.cli.conftest import Cli
from tests.support.repos import git, make_repo
from tests.support.trees import texts, tree, write
from tests.support.yards import RIGGED_WORKER, RunningYard, eventually, sandbox

MEGABYTES = 48
LARGE = os.urandom(3 << 20)


@pytest.fixture(autouse=True)
def _nothing_stays_mounted():
    """The yard's disk outlasts a test here, and every mount ends with the namespace."""


@contextmanager
def small_disk(path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={MEGABYTES}m", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError, match=str(errno.ENOSPC)):  # noqa: PT012
        for _ in range(MEGABYTES + 1):
            filler.write(bytes(1 << 20))


@contextmanager
def full(disk):
    fill(disk)
    try:
        yield
    finally:
        (disk / "filler").unlink()


def has_its_reserve(home):
    file = reserve.file_in(home / "state")
    return file.exists() and file.stat().st_size >= reserve.SIZE


def assert_names_the_cause(ended, disk, cause="no space left on device"):
    status, said = ended
    assert (status, cause in said.lower(), "hint: free some space" in said) == (1, True, True), said
    assert str(disk) in said
    assert "Traceback" not in said
    assert "unexpected" not in said


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    with small_disk(tmp_path_factory.mktemp("disk")) as path, RunningYard(path / "home", RIGGED_WORKER) as yard:
        eventually(lambda: has_its_reserve(yard.home.path))
        yield yard


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk") as path:
        yield path


def test_a_full_yard_refuses_to_open_save_and_apply_until_there_is_room(cramped, folder, repo):
    plan = cramped.open(data=folder, code=repo)
    for name in ("data", "code"):
        write(sandbox(plan, name), {"large": LARGE + name.encode()})
    write(folder.with_name("big"), {"large": LARGE})
    before = tree(folder), tree(repo)

    with full(cramped.home.path.parent):
        assert_names_the_cause(cramped.command("open", "-r", folder.with_name("big")), cramped.home.path)
        for verb in ("checkpoint", "apply"):
            fill(cramped.home.path.parent)
            assert_names_the_cause(cramped.command(verb, plan["id"]), cramped.home.path)
        assert (tree(folder), tree(repo)) == before

    assert [cramped.do(plan, verb)["error"] for verb in ("checkpoints", "apply")] == [None, None]
    assert [(source / "large").read_bytes() for source in (folder, repo)] == [LARGE + b"data", LARGE + b"code"]
    assert list(cramped.home.plans.iterdir()) == []


def test_a_cancel_frees_a_yard_that_its_plan_has_filled(cramped, repo):
    plan = cramped.open(code=repo)
    fill(sandbox(plan, "code"))

    assert cramped.command("cancel", plan["id"]) == (0, f"Plan {plan['id']} is cancelled.\n")
    assert (cramped.remains(plan), git(repo, "branch")) == ([], "* main")


@pytest.mark.parametrize("kind", ["folder", "repository"])
def test_a_full_source_is_left_as_it_was_and_takes_the_plan_once_there_is_room(cramped, disk, folder, kind):
    source = disk / "source"
    (write if kind == "folder" else make_repo)(source, {"a.txt": "a\n"})
    plan = cramped.open(tight=source, roomy=folder)
    for name in ("tight", "roomy"):
        write(sandbox(plan, name), {"a.txt": "plan\n", "new.txt": "plan\n"})
    before = tree(source), tree(folder)

    with full(disk):
        assert_names_the_cause(cramped.command("apply", plan["id"]), disk)
        assert (tree(source), tree(folder), cramped.plan(plan)["state"]) == (*before, "open")
        assert [*source.glob(".git/**/*.lock"), *source.glob(".git/.planyard*")] == []

    assert cramped.do(plan, "apply")["error"] is None
    assert texts(source) == {"a.txt": "plan\n", "new.txt": "plan\n"}


def test_a_full_repository_opens_no_plan_and_lets_one_be_cancelled(cramped, disk):
    repo = make_repo(disk / "repo", {"a.txt": "a\n"})
    plan = cramped.open(code=repo)

    with full(disk):
        assert_names_the_cause(cramped.command("open", "-r", repo), disk)
        fill(disk)
        assert cramped.command("cancel", plan["id"]) == (0, f"Plan {plan['id']} is cancelled.\n")

    assert (git(repo, "for-each-ref", "--format=%(refname)"), [*repo.glob(".git/worktrees/*")]) == (
        "refs/heads/main",
        [],
    )


def test_a_waiting_command_is_told_when_the_outcome_cannot_be_stored(cramped, folder):
    plan = cramped.open(data=folder)
    write(sandbox(plan, "data"), {"a.txt": "plan\n"})
    cramped.rig({f"outcome:{plan['id']}": "hold"})
    cramped.ask(plan, "apply")
    cramped.reached(f"outcome:{plan['id']}")
    cramped.worker.kill("SIGSTOP")
    cramped.rig({})
    # The write-ahead log's slack goes too, and then the reserve.
    with closing(sqlite3.connect(cramped.home.database)) as state:
        eventually(lambda: state.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)

    with full(cramped.home.path.parent):
        reserve.file_in(cramped.home.database.parent).unlink()
        fill(cramped.home.path.parent)
        cramped.worker.kill("SIGCONT")
        waited = cramped.command("wait", plan["id"])
        assert_names_the_cause(waited, cramped.home.path, "disk is full")
        assert "is stored, but its outcome cannot be" in waited[1]
        assert_names_the_cause(cramped.command("open", "-r", folder), cramped.home.path, "disk is full")
        assert cramped.command("list")[0] == 0

    assert cramped.command("wait", plan["id"]) == (0, f"Plan {plan['id']} is applied.\n  data: 1 modified\n")
    assert cramped.story(plan) == ["PLAN_APPLY_REQUESTED", "PLAN_APPLIED", "PLAN_CLEANED_UP"]
    assert texts(folder) == {"a.txt": "plan\n", "b.txt": "b\n"}


def test_a_yard_starts_on_a_full_disk_to_cancel_what_fills_it(disk, folder):
    planyard = Cli(disk / "home", folder)
    try:
        plan, place = planyard.open(folder)
        eventually(lambda: has_its_reserve(planyard.home))
        planyard("down")
        fill(place)

        assert planyard("cancel", plan).out == f"Plan {plan} is cancelled.\n"
        assert not place.exists()
    finally:
        planyard("down")
