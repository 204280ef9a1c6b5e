"""What sets `git_clone` apart. Each command that an agent defines here would only make a marker file."""

import shutil

import pytest

from planyard.errors import PlanyardError, Unsupported
from planyard.sandbox.git.clone.intake import Intake
from tests.sandbox.test_git_lfs import large, pointer, program  # noqa: F401
from tests.support.plans import Plan, resource
from tests.support.repos import commit, git, make_repo
from tests.support.trees import texts, tree, write

LOCAL = ("-c", "protocol.file.allow=always")
ATTRIBUTES = {".gitattributes": "* filter=own merge=own diff=own\n"}
_COMMANDS = (
    "filter.own.clean filter.own.smudge merge.own.driver diff.own.textconv diff.external core.fsmonitor core.sshCommand"
    " credential.helper gpg.program remote.origin.uploadpack remote.origin.receivepack core.alternateRefsCommand"
)


@pytest.fixture
def plan(opened, repo):
    return opened(repo, "git_clone")


def define_commands(checkout, marker):
    """Name a command wherever the checkout's git directory can, partly by way of an included file."""
    git_dir, script = checkout / ".git", f"#!/bin/sh\ntouch '{marker}'\nexit 1\n"
    hooks = ("reference-transaction", "post-index-change", "post-checkout", "pre-push", "own")
    for hook in hooks:
        write(git_dir, {f"hooks/{hook}": script})
        (git_dir / "hooks" / hook).chmod(0o755)
    settings = dict.fromkeys(_COMMANDS.split(), f"touch '{marker}'; false") | {"commit.gpgsign": "true"}
    lines = "".join('[{}]\n{} = "{}"\n'.format(*_spelt(key), value) for key, value in settings.items())
    write(git_dir, {"included": lines, "config.worktree": lines, "info/attributes": ATTRIBUTES[".gitattributes"]})
    with (git_dir / "config").open("a") as config:
        config.write(f"[include]\npath = included\n{lines}")


def _spelt(key):
    section, *middle, name = key.split(".")
    return " ".join([section, *(f'"{each}"' for each in middle)]), name


def collect_garbage(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


def test_nothing_that_the_agent_defines_is_run_or_reaches_the_source(repo, remote, opened, tmp_path):
    git(repo, "config", "extensions.worktreeConfig", "true")
    commit(repo, {"a": "1\n\n\n\n2\n"})
    config, marker = (repo / ".git/config").read_text(), tmp_path / "ran"
    plan = opened(repo, "git_clone")
    git(plan.path, "branch", "mine")
    write(plan.path, {"b": "stashed"})
    git(plan.path, "stash", "-q")
    commit(plan.path, {"a": "plan\n\n\n\n2\n"} | ATTRIBUTES)
    define_commands(plan.path, marker)
    commit(repo, {"a": "1\n\n\n\nowner\n"})

    child = plan.child()
    write(child.path, {"b": "child\n"})
    child.apply()
    child.end()
    assert {change.path for change in plan.diff().changes} == {".gitattributes", "a", "b"}
    plan.push()
    assert plan.refresh() == {}
    plan.rollback(plan.rollback())
    warnings = plan.apply().warnings

    assert (marker.exists(), warnings) == (False, [])
    assert (texts(repo)["a"], texts(repo)["b"]) == ("plan\n\n\n\nowner\n", "child\n")
    assert git(remote, "show", "planyard/p-1:b") == "child"
    assert (repo / ".git/config").read_text() == config
    assert (git(repo, "branch", "--format=%(refname)"), git(repo, "stash", "list")) == ("refs/heads/main", "")
    git(plan.path, "add", "-A", "--renormalize", check=False)
    assert marker.exists(), "the agent's own git would run them"


def test_nothing_that_a_submodule_or_a_nested_repository_defines_is_run(repo, opened, tmp_path):
    git(repo, *LOCAL, "submodule", "add", "-q", make_repo(tmp_path / "lib", {"code": "lib\n"} | ATTRIBUTES), "lib")
    commit(repo, {})
    plan, marker = opened(repo, "git_clone"), tmp_path / "ran"
    nested = make_repo(plan.path / "nested", {"file": "new"})
    for checkout in (plan.path / "lib", nested):
        define_commands(checkout, marker)
    write(plan.path, {"lib/code": "bil\n"})

    with pytest.raises(Unsupported, match="lib/code was changed inside a submodule"):
        plan.apply()
    write(plan.path, {"lib/code": "lib\n", "a": "new\n"})
    with pytest.raises(Unsupported, match="nested is a new git repository"):
        plan.apply()
    shutil.rmtree(nested)
    plan.apply()

    assert (marker.exists(), texts(repo)["a"]) == (False, "new\n")


@pytest.mark.parametrize("replacement", ["link", pytest.param("file", marks=pytest.mark.long), "repository"])
def test_a_replaced_git_directory_is_neither_obeyed_nor_written_through(replacement, plan, repo, tmp_path):
    other, marker = make_repo(tmp_path / "other", {"theirs": "1"}), tmp_path / "ran"
    define_commands(other, marker)
    made, before = commit(plan.path, {"a": "committed\n"} | ATTRIBUTES), tree(other / ".git")
    saved = plan.checkpoint()

    def replace():
        shutil.rmtree(plan.path / ".git")
        if replacement == "link":
            (plan.path / ".git").symlink_to(other / ".git")
        elif replacement == "file":
            (plan.path / ".git").write_text(f"gitdir: {other}/.git\n")
        else:
            shutil.copytree(other / ".git", plan.path / ".git")

    replace()
    plan.rollback(saved)
    assert (git(plan.path, "rev-parse", "HEAD"), git(plan.path, "status", "--porcelain")) == (made, "")
    replace()
    plan.apply()

    assert (texts(repo)["a"], "theirs" in texts(repo)) == ("committed\n", False)
    assert (marker.exists(), tree(other / ".git")) == (False, before)


@pytest.mark.long
@pytest.mark.parametrize("name", ["index", "refs/heads"])
def test_a_link_inside_the_git_directory_is_refused_by_name(name, plan, repo, tmp_path):
    other = make_repo(tmp_path / "other", {"theirs": "1"})
    before = tree(other / ".git")
    commit(plan.path, {"a": "committed\n"})
    (plan.path / ".git" / name).rename(tmp_path / "aside")
    (plan.path / ".git" / name).symlink_to(other / ".git" / name)

    with pytest.raises(PlanyardError, match=f"{name}.* is a link"):
        plan.rollback()

    assert (tree(other / ".git"), texts(repo)["a"]) == (before, "1\n")


def test_an_object_under_a_false_name_or_a_replacement_changes_nothing_that_lands(plan, repo):
    made = commit(plan.path, {"a": "real\n"})
    write(plan.path, {"forged.log": "forged\n"})
    real, forged = git(plan.path, "rev-parse", "HEAD:a"), git(plan.path, "hash-object", "-w", "forged.log")
    git(plan.path, "replace", real, forged)
    objects = plan.path / ".git/objects"
    shutil.move(objects / forged[:2] / forged[2:], objects / real[:2] / real[2:])

    plan.checkpoint()
    collect_garbage(repo)
    plan.apply()

    assert (git(repo, "show", "main:a"), git(repo, "rev-parse", "main") == made) == ("real", False)
    git(repo, "fsck", "--no-dangling")


def test_the_clone_survives_the_sources_rewrite_and_gc(repo, opened):
    root = git(repo, "rev-parse", "main")
    git(repo, "switch", "-qc", "side")
    commit(repo, {"side": "only there"})
    git(repo, "tag", "-am", "A release", "v1")
    git(repo, "switch", "-q", "main")
    commit(repo, {"first": "at the open"})
    plan = opened(repo, "git_clone")
    commit(plan.path, {"work": "committed"})
    commit(repo, {"second": "seen at a checkpoint"})
    saved = plan.checkpoint()
    git(plan.path, "rebase", "-q", "main")
    commit(repo, {"third": "fetched"})
    git(plan.path, "fetch", "-q")
    git(plan.path, "rebase", "-q", "main")
    git(plan.path, "gc", "-q", "--prune=now")

    git(repo, "reset", "-q", "--hard", root)
    git(repo, "update-ref", "-d", "ORIG_HEAD")
    git(repo, "branch", "-qD", "side")
    git(repo, "tag", "-d", "v1")
    collect_garbage(repo)

    git(plan.path, "fsck", "--no-dangling")
    assert texts(plan.path).keys() >= {"first", "second", "third", "work"}
    assert git(plan.path, "show", "v1:side") == "only there"
    assert [change.path for change in plan.diff().changes] == ["work"]
    plan.rollback(saved)
    plan.apply()
    assert texts(repo).keys() == {"a", "b", ".gitignore", "work"}


def test_the_agent_has_the_owners_settings_hooks_and_remotes_but_cannot_push_to_the_source(repo, remote, opened):
    git(repo, "config", "alias.hello", "!echo hello")
    write(repo, {".git/hooks/commit-msg": '#!/bin/sh\necho Checked >"$1"\n'})
    (repo / ".git/hooks/commit-msg").chmod(0o755)
    plan = opened(repo, "git_clone")
    tip = commit(repo, {"b": "newer\n"})
    commit(plan.path, {"a": "new\n"})

    git(plan.path, "pull", "-q", "--rebase", "source", "main")
    git(plan.path, "push", "-q", "source", "HEAD:refs/heads/sneaked", check=False)

    assert (git(plan.path, "hello"), git(plan.path, "log", "-1", "--format=%s")) == ("hello", "Checked")
    assert git(plan.path, "remote", "get-url", "origin") == str(remote)
    assert git(plan.path, "rev-parse", "main", "source/main", "HEAD^").split() == [tip] * 3
    assert git(repo, "branch", "--format=%(refname)") == "refs/heads/main"
    git(plan.path, "branch", "-f", "main", "HEAD")
    commit(repo, {"b": "newest\n"})
    git(plan.path, "fetch", "-q", "source")
    plan.checkpoint()
    assert git(plan.path, "rev-parse", "main") == git(plan.path, "rev-parse", "HEAD"), "the agent's own move stays"


def test_the_agents_git_writes_nothing_to_the_mirror_of_a_remote(repo, remote, tmp_path):
    plan = Plan(tmp_path / "yard", resource(remote.as_uri(), "git_clone")).open()
    before = tree(plan.site.home.mirrors)
    commit(repo, {"b": "newer\n"})
    git(repo, "push", "-q", "origin", "main")

    made = commit(plan.path, {"a": "new\n"})
    for command in ("fetch -q", "rebase -q origin/main", "tag mine", "gc -q", "remote set-url origin nowhere"):
        git(plan.path, *command.split())

    assert tree(plan.site.home.mirrors) == before
    assert (rebased := git(plan.path, "rev-parse", "HEAD")) != made
    plan.apply()
    assert git(remote, "rev-parse", "main") == rebased


@pytest.mark.long
def test_large_files_that_the_agent_has_committed_reach_the_source(large, opened):  # noqa: F811
    plan = opened(large, "git_clone")
    commit(plan.path, {"old.bin": "a draft"})
    git(plan.path, "checkout", "-q", "main", "--", "old.bin")
    assert texts(plan.path)["old.bin"] == "old content"
    commit(plan.path, {"old.bin": "new content"})

    plan.apply()
    plan.end()

    assert (texts(large)["old.bin"], git(large, "show", "main:old.bin")) == ("new content", pointer("new content"))
    git(large, "checkout", "-q", "main^")
    assert texts(large)["old.bin"] == "a draft"


@pytest.mark.long
def test_a_rollback_brings_back_a_deleted_clone_with_its_split_index_and_unfinished_merge(plan, repo):
    git(plan.path, "switch", "-qc", "side")
    side = commit(plan.path, {"side": "merged"})
    git(plan.path, "switch", "-q", "planyard/p-1")
    git(plan.path, "merge", "-q", "--no-ff", "--no-commit", "side")
    git(plan.path, "update-index", "--split-index")
    saved = plan.checkpoint()
    collect_garbage(repo)

    shutil.rmtree(plan.path)
    plan.rollback(saved)
    git(plan.path, "commit", "-qm", "Merge")
    plan.apply()

    assert git(repo, "rev-parse", "main^2") == side


def test_a_commit_during_a_checkpoint_leaves_head_on_its_branch_after_a_rollback(plan, monkeypatch):
    branch, take_in = git(plan.path, "symbolic-ref", "HEAD"), Intake.commit
    first = commit(plan.path, {"a": "first"})

    def commit_meanwhile(*arguments):
        monkeypatch.undo()
        commit(plan.path, {})
        return take_in(*arguments)

    monkeypatch.setattr(Intake, "commit", commit_meanwhile)
    plan.rollback(plan.checkpoint())

    assert (git(plan.path, "symbolic-ref", "HEAD"), git(plan.path, "rev-parse", "HEAD")) == (branch, first)
