"""Repositories that keep their large files in Git LFS."""

import hashlib
import os
import shutil

import pytest

from planyard.errors import BadSource, Conflict
from tests.support.lfs import find_lfs, set_up_lfs
from tests.support.plans import Plan, conflicts, resource
from tests.support.repos import commit, git
from tests.support.trees import texts, write

ATTRIBUTES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


@pytest.fixture
def program(tmp_path, monkeypatch):
    # Alone in its folder: conda-forge's comes with a git of its own.
    link = write(tmp_path / "programs", {}) / "git-lfs"
    link.symlink_to(find_lfs())
    monkeypatch.setenv("PATH", f"{link.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def large(repo, program):  # noqa: ARG001
    set_up_lfs(repo)
    commit(repo, ATTRIBUTES | {"old.bin": "old content", "kept.bin": "kept content"})
    shutil.rmtree(repo / ".git/hooks", ignore_errors=True)
    return repo


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def pointer(content):
    digest = hashlib.sha256(content.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}"


def test_sandbox_and_checkout_hold_real_content_and_the_commit_holds_pointers(large, opened):
    before, config, names = texts(large), (large / ".git/config").read_text(), names_in(large / ".git")
    plan = opened(large)
    assert texts(plan.path) == before
    edits = {"old.bin": "edited content", "art/new.bin": "new content"}
    write(plan.path, edits)
    plan.rollback(plan.rollback())
    assert [change.path for change in plan.diff().changes] == sorted(edits)
    plan.apply()
    assert texts(plan.path) == texts(large) == before | edits
    plan.manager.cleanup_all()
    assert (names_in(large / ".git") - {"packed-refs"}, (large / ".git/config").read_text()) == (names, config)
    assert names_in(large) == {".git", "art", *before}
    assert {name: git(large, "show", f"main:{name}") for name in edits} == {n: pointer(c) for n, c in edits.items()}
    assert (git(large, "status", "--porcelain"), git(large, "lfs", "fsck")) == ("", "Git LFS fsck OK")


def test_the_owners_uncommitted_edit_of_a_large_file_is_a_conflict(large, opened):
    plan = opened(large)
    write(plan.path, {"old.bin": "mine"})
    write(large, {"old.bin": "theirs"})
    with pytest.raises(Conflict) as raised:
        plan.apply()
    assert (conflicts(raised), texts(large)["old.bin"]) == ({"old.bin": "uncommitted_in_source"}, "theirs")


def test_without_git_lfs_the_refusal_says_so(repo, tmp_path, monkeypatch):
    plan = Plan(tmp_path / "yard", resource(repo, "git_worktree"))
    commit(repo, {f"art/{name}": text for name, text in ATTRIBUTES.items()})
    (write(tmp_path / "programs", {}) / "git").symlink_to(shutil.which("git"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "programs"))
        with pytest.raises(BadSource, match="uses Git LFS, and git-lfs is not on the yard's PATH"):
            plan.open()
    plan.clean_up()
    assert git(repo, "branch") == "* main"


@pytest.mark.usefixtures("program")
def test_with_git_lfs_not_set_up_the_refusal_names_the_command(repo, opened):
    commit(repo, ATTRIBUTES)
    with pytest.raises(BadSource, match="uses Git LFS, which git is not set up for") as raised:
        opened(repo)
    assert raised.value.hint == "run `git lfs install`"
