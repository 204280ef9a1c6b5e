"""Pushing a plan's work for review, and applying it once that is merged."""

import hashlib
import os

import pytest

from planyard.errors import BadRequest, Conflict, PlanyardError, WrongState
from planyard.sandbox.git.plumbing import network
from planyard.sandbox.manager import SandboxManager
from tests.support.lfs import find_lfs, set_up_lfs
from tests.support.plans import Plan, resource
from tests.support.repos import commit, git, make_repo
from tests.support.trees import File, texts, tree, write

pytestmark = pytest.mark.long

BRANCH = "planyard/p-1"


@pytest.fixture
def reviewer(remote, tmp_path):
    git(tmp_path, "clone", "-q", "--template=", remote, "reviewer")
    return tmp_path / "reviewer"


def merge(reviewer, how, later=None):
    """As a forge would, on a branch that has moved."""
    commit(reviewer, {"other": git(reviewer, "rev-parse", "HEAD")})
    git(reviewer, "fetch", "-q")
    if how == "rebase":
        git(reviewer, "cherry-pick", f"HEAD..origin/{BRANCH}")
    else:
        git(reviewer, "merge", "--no-commit", f"--{how}", f"origin/{BRANCH}")
        commit(reviewer, {}, "Merged")
    if later:
        commit(reviewer, later)
    git(reviewer, "push", "-q", "origin", "main", f":{BRANCH}")


def pull(repo):
    git(repo, "pull", "-q", "--ff-only", "origin", "main")
    return git(repo, "rev-parse", "HEAD")


def pushed(plan, edits, **where):
    write(plan.path, edits)
    return plan.push(**where).commit


def test_a_push_publishes_the_work_and_changes_neither_sandbox_nor_source(repo, remote, plan):
    own = commit(plan.path, {"a": "committed\n"})
    write(plan.path, {"new": "uncommitted\n", "debug.log": "ignored"})
    before = tree(plan.path), tree(repo / ".git")
    result = plan.push()
    assert (tree(plan.path), tree(repo / ".git")) == before
    assert (result.remote, result.branch, result.commit) == ("origin", BRANCH, git(remote, "rev-parse", BRANCH))
    assert git(remote, "log", "-1", "--format=%P %B", BRANCH) == f"{own} Do the work\n\nPlanyard-Plan: p-1\n"
    assert git(remote, "diff", "--name-only", "main", BRANCH).split() == ["a", "new"]


def test_an_edit_just_after_the_comparison_with_a_checkpoint_is_not_pushed(remote, plan, monkeypatch):
    write(plan.path, {"a": "reviewed\n"})
    reviewed, compare = plan.checkpoint(), SandboxManager.freeze_all
    monkeypatch.setattr(SandboxManager, "freeze_all", lambda *of: (compare(*of), write(plan.path, {"a": "late\n"})))
    plan.push(expected=reviewed)
    assert (git(remote, "show", f"{BRANCH}:a"), (plan.path / "a").read_text()) == ("reviewed", "late\n")


def test_a_repeat_goes_to_the_same_place_and_adds_only_what_is_new(repo, remote, plan):
    git(repo, "remote", "rename", "origin", "forge")
    git(repo, "config", "branch.main.remote", "forge")
    git(repo, "config", "branch.main.merge", "refs/heads/main")
    first = pushed(plan, {"a": "first\n"}, branch="review")
    assert plan.push().commit == first
    second = pushed(plan, {"b": "second\n"})
    assert git(remote, "rev-parse", "review", "review^").split() == [second, first]
    own = commit(plan.path, {"a": "third\n"})
    third = plan.push().commit
    assert git(remote, "rev-parse", "review^@").split() == [second, own]
    assert (git(remote, "show", "review:a"), plan.push().commit) == ("third", third)


def test_only_a_named_remote_and_a_branch_for_review_are_taken(repo, remote, plan):
    for name in ("upstream", str(remote), "--mirror", "file://me:secret@/nowhere"):
        with pytest.raises(BadRequest, match="it has 'origin'") as raised:
            plan.push(remote=name)
        assert "secret" not in raised.value.message
    git(remote, "branch", "trunk", "main")
    git(remote, "symbolic-ref", "HEAD", "refs/heads/trunk")
    for branch in ("main", "refs/heads/main", "trunk", "a:main", "--all", "refs/tags/v1"):
        with pytest.raises(BadRequest):
            pushed(plan, {"a": "x"}, branch=branch)
    assert set(git(remote, "for-each-ref", "--format=%(objectname)").split()) == {git(repo, "rev-parse", "HEAD")}


def test_commits_of_others_are_never_overwritten_and_can_be_merged(remote, reviewer, plan):
    commit(plan.path, {"a": "first\n"})
    plan.push()
    git(reviewer, "pull", "-q", "origin", BRANCH)
    theirs = commit(reviewer, {"b": "theirs\n"})
    git(reviewer, "push", "-q", "origin", f"HEAD:{BRANCH}")
    with pytest.raises(Conflict, match="commits that the plan lacks"):
        pushed(plan, {"a": "second\n"})
    assert git(remote, "rev-parse", BRANCH) == theirs
    git(plan.path, "pull", "-q", "--no-rebase", "origin", BRANCH)
    assert git(remote, "rev-parse", f"{plan.push().commit}^") == theirs


def test_a_commit_that_comes_during_the_push_is_not_overwritten(remote, reviewer, plan, monkeypatch):
    theirs = commit(reviewer, {"b": "theirs\n"})
    monkeypatch.setattr(
        network.Remote, "upload_large_files", lambda *_: git(reviewer, "push", "origin", f"HEAD:refs/heads/{BRANCH}")
    )
    with pytest.raises(Conflict):
        pushed(plan, {"a": "x"})
    assert git(remote, "rev-parse", BRANCH) == theirs


def test_a_push_whose_answer_was_lost_can_be_run_again(remote, plan, monkeypatch):
    def losing(*arguments, send=network.Remote.push):
        send(*arguments)
        raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(network.Remote, "push", losing)
        with pytest.raises(PlanyardError):
            pushed(plan, {"a": "x"})
    arrived = git(remote, "rev-parse", BRANCH)
    assert plan.push().commit == arrived


def test_a_push_that_fails_for_one_repository_names_the_other_that_it_reached(repo, remote, tmp_path):
    alone = make_repo(tmp_path / "alone", {"a": "a"})
    both = resource(repo, "git_worktree"), resource(alone, "git_worktree", "alone")
    plan = Plan(tmp_path / "yard", *both).open()
    write(plan.path, {"new": "new"})
    with pytest.raises(PlanyardError, match=f"^'alone': .*; 'code' was pushed to origin {BRANCH}$"):
        plan.push()
    assert git(remote, "show", f"{BRANCH}:new") == "new"


def test_a_refusal_is_quoted_without_credentials(remote, plan):
    hook = "#!/bin/sh\necho 'see https://me:secret@forge.invalid/why?token=secret' >&2\nexit 1\n"
    write(remote, {"hooks/pre-receive": File(hook, 0o755)})
    with pytest.raises(PlanyardError, match=r"forge\.invalid/why") as raised:
        pushed(plan, {"a": "x"})
    assert "secret" not in str(raised.value.to_json())


@pytest.mark.usefixtures("remote")
def test_a_remote_that_stalls_is_given_up(repo, opened, monkeypatch):
    git(repo, "config", "remote.origin.uploadpack", "sleep 30 #")
    monkeypatch.setattr(network, "LOOK_SECONDS", 0.2)
    with pytest.raises(PlanyardError, match="took more than"):
        opened(repo).push()


def test_large_files_are_uploaded(repo, remote, opened, tmp_path, monkeypatch):
    (write(tmp_path / "programs", {}) / "git-lfs").symlink_to(find_lfs())
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}{os.pathsep}{os.environ['PATH']}")
    set_up_lfs(repo)
    git(repo, "remote", "set-url", "origin", remote.as_uri())
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    pushed(opened(repo), {"art.bin": "content"})
    assert [file.read_text() for file in remote.rglob(hashlib.sha256(b"content").hexdigest())] == ["content"]


@pytest.mark.parametrize("how", ["no-ff", "squash", "rebase"])
def test_merged_work_is_not_applied_again_but_what_followed_it_is(repo, reviewer, plan, how):
    commit(plan.path, {"a": "first\n"})
    pushed(plan, {"draft": "x"})
    pushed(plan, {"a": "second\n"})
    merge(reviewer, how, later={"a": "later\n"})
    with pytest.raises(WrongState, match="has not pulled"):
        plan.apply()
    tip = pull(repo)
    assert plan.freeze().manager.rehearse_all("Again")["code"].after == tip

    # The last push takes back a part of the merged one, and is not merged itself.
    pushed(plan, {"draft": None})
    write(plan.path, {"b": "answer\n"})
    plan.apply()
    assert git(repo, "diff", "--name-status", tip, "HEAD").split() == ["M", "b", "D", "draft"]
    assert (git(repo, "rev-parse", "HEAD^@"), texts(repo)["a"]) == (tip, "later\n")


def test_commits_that_were_squashed_do_not_land_after_a_refresh(repo, reviewer, plan):
    commit(plan.path, {"a": "first\n"})
    plan.push()
    merge(reviewer, "squash")
    tip = pull(repo)
    assert (plan.refresh(), plan.apply().after) == ({}, tip)


def test_commits_made_after_a_true_merge_are_kept(repo, reviewer, plan):
    commit(plan.path, {"a": "first\n"})
    plan.push()
    merge(reviewer, "no-ff")
    pull(repo)
    own = commit(plan.path, {"a": "second\n"})
    plan.apply()
    assert git(repo, "rev-parse", "HEAD^2") == own


def test_a_remote_that_cannot_be_reached_is_not_taken_for_unmerged(repo, remote, reviewer, plan):
    pushed(plan, {"a": "first\n"})
    commit(reviewer, {"b": "unrelated\n"})
    git(reviewer, "push", "-q", "origin", "main")
    away = remote.rename(remote.with_name("away"))
    with pytest.raises(PlanyardError, match="is not known"):
        plan.apply()
    away.rename(remote)
    plan.apply()
    assert (texts(repo)["a"], git(repo, "for-each-ref", "refs/remotes")) == ("first\n", "")


@pytest.mark.parametrize("again", [False, True])
def test_a_refresh_between_push_and_merge_changes_nothing_of_that(repo, remote, reviewer, plan, again):
    first = pushed(plan, {"a": "first\n"})
    commit(reviewer, {"b": "newer\n"})
    git(reviewer, "push", "-q", "origin", "main")
    newer = pull(repo)
    plan.refresh()
    if again:
        assert git(remote, "rev-parse", f"{plan.push().commit}^@").split() == [first, newer]
    merge(reviewer, "squash", later={"a": "later\n", "b": "later\n"})
    tip = pull(repo)
    write(plan.path, {"new": "x"})
    plan.apply()
    assert git(repo, "diff", "--name-only", tip, "HEAD") == "new"
