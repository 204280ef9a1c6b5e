"""Git's side of a plan comes to another host as it was, whatever has become of the source."""

import os
import random
import shutil
from datetime import timedelta

import pytest

from planyard.errors import PlanyardError
from planyard.sandbox.git.moving import indexes
from tests.contract.test_moves import everything_in, files_of
from tests.support.lfs import find_lfs
from tests.support.moves import arrived, moved, packed
from tests.support.plans import Plan, resource
from tests.support.repos import commit, git
from tests.support.trees import texts, write

STRATEGIES = ["git_worktree", "git_clone"]


@pytest.fixture
def on_remote(tmp_path, remote):
    def open_plan(strategy="git_worktree", host="host"):
        return Plan(tmp_path / host, resource(f"file://{remote}", strategy)).open()

    return open_plan


def publish(repo, files):
    commit(repo, files, "The owner's")
    git(repo, "push", "-qf", "origin", "main")


def lose(plan):
    shutil.rmtree(plan.site.home.path)


def as_git_sees(plan):
    asked = [("status", "--porcelain=v2", "--branch"), ("ls-files", "--stage", "-v"), ("reflog", "--format=%H")]
    status, index, log = (git(plan.path, *words) for words in asked)
    return status, index, set(log.split()) | {plan.manager.sandboxes[0].link.origin}, files_of(plan)


@pytest.mark.parametrize(("strategy", "operation"), [("git_worktree", "rebase"), ("git_clone", "merge")])
def test_an_unfinished_merge_or_rebase_is_finished_on_the_new_host(repo, remote, on_remote, strategy, operation):
    plan = on_remote(strategy)
    git(plan.path, "checkout", "-qb", "side")
    side = commit(plan.path, {"a": "on the side\n"})
    git(plan.path, "checkout", "-q", "planyard/p-1")
    commit(plan.path, {"a": "mine\n"})
    commit(plan.path, {"second": "mine\n"})
    git(plan.path, operation, "side", check=False)
    before = as_git_sees(plan)
    there = moved(plan)
    lose(plan)
    publish(repo, {"b": "theirs\n"})

    assert (as_git_sees(there), git(there.path, "rev-parse", "side"), there.warnings) == (before, side, [])
    git(write(there.path, {"a": "settled\n"}), "add", "a")
    git(there.path, "-c", "core.editor=true", operation, "--continue")
    git(there.path, "fsck", "--connectivity-only")
    there.apply()
    assert [git(remote, "show", f"main:{name}") for name in ("a", "b", "second")] == ["settled", "theirs", "mine"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_checkpoint_keeps_its_commits_and_index_and_a_lost_stash_is_named(on_remote, strategy):
    plan, states = on_remote(strategy), {}
    git(write(plan.path, {"b": "stashed\n"}), "stash", "-q")
    for step in range(2):
        git(write(plan.path, {"a": f"committed {step}\n"}), "commit", "-qam", "Mine", *["--amend"] * step)
        git(write(plan.path, {"a": f"staged {step}\n"}), "add", "a")
        git(write(plan.path, {"a": f"edited {step}\n", f"intended-{step}": ""}), "add", "-N", f"intended-{step}")
        states[plan.checkpoint()] = as_git_sees(plan)[:2], git(plan.path, "show", ":a")
        packed(plan)
    there = moved(plan)
    lose(plan)
    assert there.warnings == ["'code': what `git stash` held did not come along, as no checkpoint has it"]
    for checkpoint, state in states.items():
        there.rollback(checkpoint)
        assert (as_git_sees(there)[:2], git(there.path, "show", ":a")) == state


@pytest.mark.parametrize("is_pruned", [False, True])
def test_what_a_force_push_has_dropped_does_not_come_back_with_a_moved_plan(repo, remote, on_remote, is_pruned):
    plan = on_remote()
    publish(repo, {"dropped": "a password"})
    git(plan.path, "pull", "-q", "origin", "main")
    commit(plan.path, {"mine": "1\n"})
    checkpoint, parcel = plan.checkpoint(), packed(plan)
    git(repo, "reset", "-q", "--hard", "HEAD~")
    publish(repo, {"later": ""})
    if is_pruned:
        git(remote, "gc", "-q", "--prune=now")
        with pytest.raises(PlanyardError, match="no longer has the commits that the plan's work builds on"):
            arrived(plan, parcel, checkpoint)
        parcel = packed(plan, is_leaving=True)

    there = arrived(plan, parcel, checkpoint)
    assert there.diff() == plan.diff()
    there.apply()
    assert git(remote, "ls-tree", "--name-only", "main").split() == [".gitignore", "a", "b", "later", "mine"]


def test_a_parcel_lacks_what_the_remote_has_and_keeps_the_record_of_a_push(repo, remote, on_remote):
    publish(repo, {"first": os.urandom(100_000).hex()})
    plan = on_remote()
    write(plan.path, {"a": "pushed\n"})
    plan.push()
    publish(repo, {"second": os.urandom(100_000).hex()})
    plan.refresh()
    checkpoint, parcel = plan.checkpoint(), packed(plan)
    assert sum(map(len, parcel.values())) < 10_000
    there = arrived(plan, parcel, checkpoint)
    assert files_of(there) == files_of(plan)
    lose(plan)

    write(there.path, {"a": "pushed again\n"})
    there.push()
    publish(repo, {"a": "pushed again\n"})
    write(there.path, {"a": "after the review\n"})
    there.apply()
    assert git(remote, "show", "main:a") == "after the review"


def test_large_files_that_only_the_plan_has_come_along(repo, on_remote, tmp_path, monkeypatch):
    (write(tmp_path / "programs", {}) / "git-lfs").symlink_to(find_lfs())
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    git(repo, "lfs", "install", "--skip-repo")
    publish(repo, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"})
    plan = on_remote()
    commit(plan.path, {"large.bin": "only in a commit"})
    commit(plan.path, {"large.bin": "newest"})
    there = moved(plan)
    lose(plan)
    git(there.path, "checkout", "HEAD~", "large.bin")
    assert (there.path / "large.bin").read_text() == "only in a commit"


def test_a_clone_keeps_its_own_settings_and_takes_the_sources_from_the_new_host(repo, opened):
    git(repo, "config", "http.extraHeader", "a-token")
    plan = opened(repo, "git_clone")
    git(plan.path, "config", "core.editor", f"{plan.path}/edit")
    there = moved(plan)
    assert b"a-token" not in everything_in(packed(plan))
    found = [git(there.path, "config", key) for key in ("http.extraHeader", "core.editor")]
    assert found == ["a-token", f"{there.path}/edit"]


def test_uncommitted_work_that_a_plan_began_with_is_taken_over_after_a_move(repo, opened):
    git(write(repo, {"a": "staged\n"}), "add", "a")
    write(repo, {"a": "edited\n", "untracked": "1\n"})
    plan = opened(repo, dirty=True)
    before = as_git_sees(plan)
    there = moved(plan)
    plan.clean_up()
    assert as_git_sees(there) == before
    write(there.path, {"b": "mine\n"})
    there.apply()
    assert (git(repo, "status", "--porcelain"), texts(repo)["b"]) == ("", "mine\n")


def test_an_included_file_whose_name_the_branch_came_to_track_neither_travels_nor_lands(repo, opened):
    commit(repo, {".gitignore": ".env\n"})
    plan = opened(write(repo, {".env": "KEY=a-secret"}), include=[".env"])
    commit(repo, {".gitignore": "", ".env": "KEY=public"})
    plan.refresh()
    write(plan.path, {"a": "mine\n"})
    checkpoint, parcel = plan.checkpoint(), packed(plan)
    assert b"a-secret" not in everything_in(parcel)
    assert not [name for name in parcel if name.endswith(".pack")]
    write(repo, {".env": "KEY=this host's"})
    there = arrived(plan, parcel, checkpoint)
    there.apply()
    assert git(repo, "show", "main:.env", "main:a").split("\n") == ["KEY=publicmine"]


@pytest.mark.parametrize("comes_back", [True, False])
def test_an_old_site_on_a_shared_repository_cannot_move_or_remove_the_plans_branch(repo, opened, comes_back):
    plan = opened(repo)
    own = commit(plan.path, {"a": "mine\n"})
    checkpoint = plan.checkpoint()
    there = arrived(plan, packed(plan), checkpoint)
    newer = commit(there.path, {"a": "on the new host\n"})
    assert not plan.manager.differ_from(checkpoint)
    commit(plan.path, {"a": "by a paused agent\n"})
    assert plan.manager.differ_from(checkpoint)
    plan.clean_up(timedelta(0)) if comes_back else lose(plan)

    assert git(there.path, "rev-parse", "planyard/p-1", "HEAD~").split() == [newer, own]
    there.clean_up(timedelta(0))
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not (repo / ".git/worktrees").exists()


def test_an_index_is_sent_as_little_more_than_its_changed_entries():
    chance = random.Random(1)
    entries = [chance.randbytes(chance.randrange(70, 130)) for _ in range(5000)]
    old = b"".join(entries)
    for _ in range(10):
        place = chance.randrange(len(entries))
        entries[place : place + chance.randrange(3)] = [chance.randbytes(80)] * chance.randrange(3)
    for new in (b"", b"short", chance.randbytes(300_000), b"".join(entries)):
        assert indexes.edited(old, edits := indexes.edits(old, new)) == new
    assert sum(len(each) for each in edits if isinstance(each, bytes)) < 3000
