"""A plan's frozen work lands from another host as it would from its own."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from planyard.errors import NotFound, PlanyardError, Unsupported
from planyard.landing.batch import Batch, Member
from planyard.landing.land import land
from planyard.sandbox.git.plumbing import runner
from planyard.sandbox.git.remote.mirrors import Mirror
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.portable import NeedsItsSandbox
from tests.support.habits import HABITS
from tests.support.lfs import find_lfs
from tests.support.plans import MemoryCollector, Plan, resource
from tests.support.repos import commit, git
from tests.support.trees import write

LINES = "".join(f"{number}\n" for number in range(20))


@pytest.fixture
def on(tmp_path, remote):
    def open_plan(host, strategy="git_worktree", source=f"file://{remote}", **settings):
        return Plan(tmp_path / host, resource(source, strategy, **settings), plan=f"p-{host}").open()

    return open_plan


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return lambda *words: git(tmp_path, "config", "--global", *words)


def publish(repo, files):
    commit(repo, files, "The owner's")
    git(repo, "push", "-qf", "origin", "main")


def received(member, leader):
    """A frozen plan's stand-in on the leader's host."""
    [own] = member.manager.applicable
    folder = leader.site.members / member.plan
    site = replace(own.site, home=leader.site.home, elsewhere=folder)
    site.make([own.resource])
    for name, file in own.pack_frozen().items():
        (copy := folder / "parcel" / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file if isinstance(file, bytes) else file.read_bytes())
    [stand_in] = (manager := SandboxManager(site, [own.resource])).applicable
    stand_in.unpack_frozen(folder / "parcel")
    stand_in.prepare_to_stack()
    return Member(manager, member.message, [stand_in])


def land_behind(leader, *members):
    """What each member changed, and the errors of those that were refused."""
    collector = MemoryCollector(members)
    entry = land(leader.freeze(), collector, None, leader.journal)
    return {plan: applied["code"] for plan, applied in entry.riders.items()}, collector.refused


def rehearsed(member):
    try:
        return member.manager.rehearse_all(member.message)["code"]
    except PlanyardError as error:
        return error.to_json()


@pytest.mark.parametrize(("habit", "is_dropped"), [(habit, bool(n % 2)) for n, habit in enumerate(HABITS)])
def test_whatever_the_agent_did_with_git_another_host_makes_the_same_commit(repo, on, monkeypatch, habit, is_dropped):
    plan, leader = on("b"), on("a")
    commit(plan.path, {"mine": "1\n"}, "Mine")
    publish(repo, {"a": "the owner's\n"})
    git(plan.path, "fetch", "-q")
    HABITS[habit](plan.path, "origin/main")
    if is_dropped:
        git(repo, "reset", "-q", "--hard", "HEAD~")
    publish(repo, {"later": ""})
    git(plan.path, "fetch", "-q")
    write(plan.path, {"uncommitted": "", "left-out.log": ""})
    monkeypatch.setattr(runner, "GIT_LOCAL_VARIABLES", frozenset())  # so that these dates reach git
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "1700000000 +0000")
    member = plan.freeze()

    assert rehearsed(received(member, leader)) == rehearsed(member)


@pytest.mark.parametrize("strategy", ["git_worktree", "git_clone"])
@pytest.mark.parametrize("is_remote", [True, False])
def test_a_member_lands_with_its_commits_and_warnings_once_its_host_is_gone(repo, remote, on, strategy, is_remote):
    source = {} if is_remote else {"source": repo}
    plan, leader = on("b", strategy, **source), on("a", **source)
    own = commit(plan.path, {"a": "committed\n"}, "Mine")
    write(plan.path, {"notes.log": "ignored\n"})
    (plan.path / "out").symlink_to("../elsewhere")
    write(leader.path, {"b": "the leader's\n"})
    member = received(plan.freeze(), leader)
    shutil.rmtree(plan.site.home.path)

    applied, refused = land_behind(leader, member)

    target = remote if is_remote else repo
    assert (refused, applied["p-b"].left_out) == ({}, ["notes.log"])
    assert applied["p-b"].warnings == ["the new link out points out of the sandbox, to ../elsewhere"]
    assert git(target, "show", "main:a", "main:b", "main:out") == "committed\nthe leader's\n../elsewhere"
    assert own in git(target, "rev-list", "main")


def test_a_member_that_conflicts_is_refused_and_leaves_nothing_in_the_mirror(repo, on):
    plan, leader = on("b"), on("a")
    write(plan.path, {"a": "the plan's\n"})
    publish(repo, {"a": "the owner's\n"})

    applied, refused = land_behind(leader, received(plan.freeze(), leader))

    assert (applied, [each["path"] for each in refused["p-b"].conflicts]) == ({}, ["a"])
    mirror = Mirror(leader.site.home, leader.resources[0].source).path
    assert "p-b" not in git(mirror, "for-each-ref") + git(mirror, "worktree", "list")


def test_a_member_is_merged_by_its_own_attributes(repo, remote, on):
    publish(repo, {"docs/news": LINES})
    plan, leader = on("b"), on("a")
    write(plan.path, {"docs/.gitattributes": "news merge=union\n", "docs/news": f"{LINES}b\n"})
    write(leader.path, {"docs/news": f"{LINES}a\n"})

    land_behind(leader, received(plan.freeze(), leader))

    assert git(remote, "show", "main:docs/news") == f"{LINES}a\nb"


def test_a_merge_that_needs_a_driver_is_left_to_the_plans_own_host(repo, remote, on, settings):
    settings("merge.theirs.driver", "sh ./take %A %B")
    publish(repo, {".gitattributes": "a merge=theirs\n", "take": 'cp "$2" "$1"\n'})
    plan, leader = on("b"), on("a")
    write(plan.path, {"a": "the plan's\n"})
    publish(repo, {"a": "the owner's\n"})

    applied, refused = land_behind(leader, received(plan.freeze(), leader))
    plan.apply()

    assert (applied, type(refused["p-b"]), git(remote, "show", "main:a")) == ({}, NeedsItsSandbox, "the plan's")


def test_a_members_large_files_reach_the_gate_and_the_remote(repo, on, settings, tmp_path, monkeypatch):
    (write(tmp_path / "programs", {}) / "git-lfs").symlink_to(find_lfs())
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}{os.pathsep}{os.environ['PATH']}")
    for step, command in {"clean": "clean -- %f", "smudge": "smudge -- %f", "process": "filter-process"}.items():
        settings(f"filter.lfs.{step}", f"git-lfs {command}")
    publish(repo, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"})
    plan, leader = on("b"), on("a")
    commit(plan.path, {"committed.bin": "one"})
    write(plan.path, {"new.bin": "two"})
    member = received(plan.freeze(), leader)
    shutil.rmtree(plan.site.home.path)
    (batch := Batch(leader.freeze())).stack([member])

    gate = Path(batch.lay_out(2)[1]["code"].path)
    land_behind(leader, member)

    for root in (gate, on("c").path):
        assert [(root / name).read_text() for name in ("committed.bin", "new.bin")] == ["one", "two"]


def test_work_that_was_pushed_and_squashed_is_not_landed_twice(repo, remote, on):
    plan, leader = on("b"), on("a")
    write(plan.path, {"a": "pushed\n"})
    plan.push()
    publish(repo, {"a": "pushed\n"})
    write(plan.path, {"a": "after the review\n"})

    assert land_behind(leader, received(plan.freeze(), leader))[1] == {}
    assert git(remote, "show", "main:a") == "after the review"


def test_a_host_that_lacks_what_the_work_stands_on_does_not_take_it(repo, remote, on):
    publish(repo, {"dropped": ""})
    member = on("b").freeze()
    git(repo, "reset", "-q", "--hard", "HEAD~")
    publish(repo, {"other": ""})

    with pytest.raises(NotFound, match=f"main on file://{remote} no longer has the commit"):
        received(member, on("a"))


def test_a_commit_with_an_included_file_is_not_sent(repo, on):
    write(repo, {"secret.log": "password\n"})
    plan = on("b", source=repo, include=["secret.log"])
    git(plan.path, "add", "-f", "secret.log")
    commit(plan.path, {})

    with pytest.raises(Unsupported, match="may be a secret"):
        plan.freeze().changed[0].pack_frozen()
