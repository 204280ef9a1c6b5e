"""What of a worktree is saved, and what of it lands."""

import pytest

from planyard.errors import NotAsReviewed, PlanyardError, Unsupported
from tests.support.repos import commit, git, make_repo
from tests.support.trees import Folder, texts, write


def subjects(repo):
    return git(repo, "log", "--topo-order", "--format=%s").split("\n")


def state(plan):
    return texts(plan.path), git(plan.path, "status", "--porcelain=v2", "--branch"), git(plan.path, "diff", "--cached")


def clash(repo, plan):
    commit(repo, {"a": "theirs\n"})
    commit(plan.path, {"a": "mine\n"})


def test_uncommitted_work_lands_as_one_commit_on_the_tip(repo, plan):
    tip = commit(repo, {"b": "theirs\n"})
    write(plan.path, {"a": "mine\n"})
    applied = plan.apply()
    assert git(repo, "log", "-1", "--format=%P %B") == f"{tip} Do the work\n\nPlanyard-Plan: p-1\n"
    assert (applied.branch, applied.before, applied.after) == ("main", tip, git(repo, "rev-parse", "main"))


def test_the_agents_own_commits_fast_forward(repo, plan):
    own = commit(plan.path, {"a": "mine\n"})
    assert (plan.apply().after, git(repo, "rev-parse", "main")) == (own, own)


def test_the_agents_own_commits_are_merged_with_a_branch_that_moved(repo, plan):
    tip, own = commit(repo, {"b": "theirs\n"}), commit(plan.path, {"a": "mine\n"})
    write(plan.path, {"c": "uncommitted\n"})
    plan.apply()
    assert git(repo, "rev-parse", "main^1", "main^2^").split() == [tip, own]
    assert texts(repo) == texts(plan.path) | {"b": "theirs\n"}


def test_edits_to_different_lines_of_one_file_are_merged(repo, opened):
    commit(repo, {"a": "1\n2\n3\n4\n5\n"})
    plan = opened(repo)
    commit(repo, {"a": "one\n2\n3\n4\n5\n"})
    write(plan.path, {"a": "1\n2\n3\n4\nfive\n"})
    plan.apply()
    assert texts(repo)["a"] == "one\n2\n3\n4\nfive\n"


@pytest.mark.parametrize("switch", [("-b", "side"), ("--detach",), ("--orphan", "new")], ids=lambda words: words[0])
def test_head_and_files_land_even_if_the_agent_switched_branch(repo, plan, switch):
    git(plan.path, "checkout", *switch)
    commit(plan.path, {"a": "mine\n"})
    write(plan.path, {"c": "uncommitted\n"})
    plan.apply()
    assert texts(repo) == texts(plan.path)


def test_commits_that_the_agent_left_behind_on_the_plans_branch_are_refused_until_given_up(repo, plan):
    commit(plan.path, {"a": "left behind\n"})
    git(plan.path, "checkout", "-b", "side", "main")
    write(plan.path, {"b": "mine\n"})
    with pytest.raises(Unsupported, match="planyard/p-1 has commits"):
        plan.apply()
    git(plan.path, "branch", "-D", "planyard/p-1")
    plan.apply()
    assert texts(repo) == texts(plan.path)


def test_commits_dropped_from_the_branch_do_not_come_back(repo, opened):
    commit(repo, {"secret": "oops"}, "Dropped")
    plan = opened(repo)
    commit(plan.path, {"a": "mine\n"})
    git(repo, "reset", "--hard", "HEAD~")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")
    plan.apply()
    assert subjects(repo) == ["Do the work", "First"]
    assert texts(repo) == {"a": "mine\n", "b": "2\n", ".gitignore": "*.log\n"}


def test_staging_after_a_review_counts_only_if_it_changes_what_lands(repo, plan):
    write(plan.path, {"a": "mine\n", "secret.log": "ignored\n"})
    reviewed = plan.checkpoint()
    git(plan.path, "add", "--force", "a", "secret.log")
    with pytest.raises(NotAsReviewed):
        plan.apply(reviewed)

    git(plan.path, "rm", "--cached", "secret.log")
    plan.apply(reviewed)
    assert ((repo / "a").read_text(), (repo / "secret.log").exists()) == ("mine\n", False)


def test_a_deleted_target_branch_is_named(repo, plan):
    git(repo, "branch", "-m", "trunk")
    with pytest.raises(PlanyardError, match="'main' no longer exists"):
        plan.apply()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("merge", "main"), "a merge is unfinished"),
        (("rebase", "main"), "a rebase is unfinished"),
        (("cherry-pick", "main"), "a cherry-pick is unfinished"),
        (("bisect", "start"), "a bisect is unfinished"),
        (("merge", "--squash", "main"), "a has an unsettled merge conflict"),
    ],
)
def test_an_unfinished_operation_is_refused(repo, plan, command, cause):
    clash(repo, plan)
    git(plan.path, *command, check=False)
    with pytest.raises(Unsupported, match=cause):
        plan.apply()


@pytest.mark.parametrize("staged", [False, True])
def test_a_new_nested_repository_is_refused(plan, staged):
    make_repo(plan.path / "vendor/lib", {"x": "1"})
    if staged:
        git(plan.path, "add", "-A")
    with pytest.raises(Unsupported, match="vendor/lib is a new git repository"):
        plan.apply()


def test_a_name_that_git_cannot_store_is_refused(plan):
    write(plan.path, {"x/.GIT/y": "1"})
    with pytest.raises(Unsupported, match=r"x/\.GIT/y"):
        plan.apply()


def test_ignored_files_and_empty_folders_are_listed_and_forced_ones_land(repo, plan):
    write(plan.path, {"out.log": "1", "forced.log": "2", "empty": Folder()})
    make_repo(plan.path / "clone.log", {})
    git(plan.path, "add", "-f", "forced.log")
    listed, applied = plan.diff().left_out, plan.apply()
    assert [path for path in listed if not path.startswith("clone.log/")] == ["empty/", "out.log"]
    assert (applied.left_out, texts(repo).keys()) == (listed, {"a", "b", ".gitignore", "forced.log"})


def test_a_file_written_into_a_submodules_empty_folder_is_refused_by_name(repo, opened):
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(repo, "commit", "-m", "Link")
    plan = opened(repo)
    write(plan.path, {"lib/x": "1"})
    with pytest.raises(Unsupported, match="lib/x was changed inside a submodule"):
        plan.apply()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_overlook_lands(repo, plan, flag):
    git(plan.path, "update-index", flag, "a")
    write(plan.path, {"a": "mine\n"})
    plan.apply()
    assert texts(repo)["a"] == "mine\n"


def test_files_outside_the_agents_sparse_checkout_are_not_deleted(repo, opened):
    commit(repo, {"in/x": "1", "out/x": "1"})
    plan, before = opened(repo), texts(repo)
    git(plan.path, "sparse-checkout", "set", "in")
    write(plan.path, {"in/x": "2", "beyond/y": "2"})
    plan.apply()
    assert texts(repo) == before | {"in/x": "2", "beyond/y": "2"}


def test_a_missing_index_or_git_file_loses_nothing(repo, plan):
    write(plan.path, {"a": "mine\n", "b": None, ".git": None})
    (repo / ".git/worktrees/planyard-p-1/index").unlink()
    plan.apply()
    assert texts(repo) == {"a": "mine\n", ".gitignore": "*.log\n"}


@pytest.mark.parametrize("settings", [{"include": ("env",)}, {"exclude": ("env",)}], ids=["include", "exclude"])
def test_withheld_files_that_the_agent_committed_enter_no_history(repo, opened, settings):
    plan = opened(repo, **settings)
    commit(plan.path, {"env": "secret", "a": "mine\n"})
    plan.apply()
    assert (git(repo, "log", "--oneline", "--", "env"), texts(repo)["a"]) == ("", "mine\n")


def test_a_staged_file_in_an_excluded_folder_is_not_taken_for_deleted(repo, opened):
    commit(repo, {"cache/keep": "1"})
    plan = opened(repo, exclude=("cache/", "!cache/keep"))
    commit(plan.path, {"cache/keep": "2"})
    plan.apply()
    assert texts(repo)["cache/keep"] == "1"


def test_undoing_a_rollback_brings_back_commits_and_the_index_after_garbage_collection(repo, plan):
    start = state(plan)
    commit(plan.path, {"a": "committed\n"})
    git(write(plan.path, {"b": "staged\n"}), "add", "b")
    write(plan.path, {"b": "unstaged\n", "out.log": "ignored"})
    before, present = state(plan), plan.rollback()
    assert state(plan) == start
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")
    plan.rollback(present)
    assert state(plan) == before


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_a_checkpoint_holds_an_unfinished_operation(repo, plan, command):
    clash(repo, plan)
    start, checkpoint = state(plan), plan.checkpoint()
    git(plan.path, command, "main", check=False)
    midway, present = state(plan), plan.rollback(checkpoint)
    assert state(plan) == start
    plan.rollback(present)
    assert state(plan) == midway
    git(plan.path, command, "--abort")
    assert state(plan) == start


def test_a_rollback_gets_past_a_commit_that_a_power_cut_took(repo, plan):
    checkpoint, before = plan.checkpoint(), state(plan)
    lost = commit(plan.path, {"a": "unflushed\n"})
    (repo / ".git/objects" / lost[:2] / lost[2:]).unlink()
    plan.rollback(checkpoint)
    assert state(plan) == before


def test_a_rollback_moves_no_branch_but_the_plans_own(repo, plan):
    git(plan.path, "checkout", "-b", "side")
    first, checkpoint = commit(plan.path, {"a": "first\n"}), plan.checkpoint()
    second = commit(plan.path, {"a": "second\n"})
    plan.rollback(checkpoint)
    assert (git(plan.path, "rev-parse", "HEAD"), git(repo, "rev-parse", "side")) == (first, second)


def test_a_commit_made_during_a_rollback_is_saved_with_the_present(plan):
    write(plan.path, {"untracked": "1"})
    plan.journal.on_begin = [lambda: git(plan.path, "commit", "--allow-empty", "-m", "Late")]
    present = plan.rollback()
    assert subjects(plan.path) == ["First"]
    plan.rollback(present)
    assert subjects(plan.path) == ["Late", "First"]


def test_a_rollback_restores_the_bytes_that_git_would_convert(repo, opened):
    commit(repo, {".gitattributes": "* text=auto\n"})
    plan = opened(repo)
    write(plan.path, {"a": "mixed\r\nends\n"})
    plan.rollback(plan.rollback())
    assert texts(plan.path)["a"] == "mixed\r\nends\n"


@pytest.mark.parametrize(
    ("act", "newer"),
    [
        (lambda path: write(path, {"new.log": "1", "old.log": None}), []),
        (lambda path: write(path, {"a": Folder()}), ["code"]),
        (lambda path: write(path, {"a": "1\n"}), ["code"]),
        (lambda path: git(path, "commit", "--allow-empty", "-m", "Late"), ["code"]),
        (lambda path: make_repo(path / "nested", {"x": "1"}), ["code"]),
    ],
    ids=["ignored files", "file to folder", "edit taken back", "commit", "nested repository"],
)
def test_only_what_could_land_counts_as_work_after_the_freeze(plan, act, newer):
    write(plan.path, {"a": "mine\n", "old.log": "1"})
    plan.apply()
    act(plan.path)
    assert plan.manager.changed_since_apply() == newer
