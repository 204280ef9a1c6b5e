"""Submodules are filled, and what is done inside one lands or is refused by name."""

import shutil

import pytest

from planyard.errors import Unsupported
from tests.support.plans import Plan, resource
from tests.support.repos import commit, git, make_repo
from tests.support.trees import texts, tree, write

LOCAL = ("-c", "protocol.file.allow=always")
FILES = {"a": "1\n", "lib/code": "lib\n", "lib/.gitignore": "*.o\n", "lib/inner/core": "inner\n"}


@pytest.fixture(scope="module")
def remotes(tmp_path_factory):
    root = tmp_path_factory.mktemp("remotes")
    make_repo(root / "inner", {"core": "inner\n"})
    make_repo(root / "lib", {"code": "lib\n", ".gitignore": "*.o\n"})
    make_repo(root / "app", {"a": "1\n"})
    for outer, name in (("lib", "inner"), ("app", "lib")):
        git(root / outer, *LOCAL, "submodule", "add", f"../{name}", name)
        commit(root / outer, {})
    git(root / "lib", "switch", "-c", "next")
    commit(root / "lib", {"code": "next\n"})
    git(root / "lib", "switch", "main")
    git(root, *LOCAL, "clone", "--recurse-submodules", "app", "checkout")
    return root


@pytest.fixture
def app(remotes, tmp_path):
    return shutil.copytree(remotes / "checkout", tmp_path / "the app", symlinks=True)


@pytest.fixture
def unfilled(remotes, tmp_path):
    git(tmp_path, "clone", remotes / "app", "unfilled")
    return tmp_path / "unfilled"


@pytest.fixture
def local_remotes_allowed(tmp_path, monkeypatch):
    write(tmp_path, {"gitconfig": '[protocol "file"]\nallow = always\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def files(root):
    return {name: text for name, text in texts(root).items() if not {".git", ".gitmodules"} & set(name.split("/"))}


def test_a_plan_that_ignores_its_submodules_has_them_lands_and_leaves_nothing(app, opened):
    before = (app / ".git/config").read_text(), tree(app / ".git/modules")
    plan = opened(app)
    assert (files(plan.path), plan.warnings, git(plan.path, "status", "--porcelain")) == (FILES, [], "")
    git(plan.path / "lib", "status")
    write(plan.path, {"a": "mine\n", "lib/built.o": "1"})
    assert plan.apply().left_out == ["lib/built.o"]
    assert plan.manager.changed_since_apply() == []
    plan.manager.cleanup_all()
    assert ((app / ".git/config").read_text(), tree(app / ".git/modules")) == before
    assert (files(app), git(app, "status", "--porcelain")) == (FILES | {"a": "mine\n"}, "")
    assert (list(plan.site.home.plans.iterdir()), (app / ".git/worktrees").exists()) == ([], False)


def test_a_linked_worktree_gets_the_submodules_of_the_main_checkout(app, opened, tmp_path):
    git(app, "worktree", "add", side := tmp_path / "side")
    assert (files(opened(side).path), files(side)) == (FILES, {"a": "1\n"})


@pytest.mark.usefixtures("local_remotes_allowed")
def test_submodules_that_the_source_lacks_come_from_their_remotes_and_roll_back(unfilled, opened):
    config = (unfilled / ".git/config").read_text()
    plan = opened(unfilled)
    assert (files(plan.path), plan.warnings, git(plan.path, "status", "--porcelain")) == (FILES, [], "")
    git(plan.path / "lib", "commit", "--allow-empty", "-m", "Changes no file")
    with pytest.raises(Unsupported, match="submodule lib has commits"):
        plan.apply()
    plan.rollback()
    write(plan.path, {"a": "mine\n"})
    plan.apply()
    plan.manager.cleanup_all()
    assert (files(unfilled), (unfilled / ".git/config").read_text()) == ({"a": "mine\n"}, config)
    assert not (unfilled / ".git/modules").exists()


def test_a_submodule_that_git_will_not_fetch_is_left_empty_with_a_warning(unfilled, opened):
    plan = opened(unfilled)
    (warning,) = plan.warnings
    assert f"{unfilled / 'lib'} is left empty" in warning
    assert (files(plan.path), git(plan.path, "status", "--porcelain")) == ({"a": "1\n"}, "")


def test_a_rollback_restores_the_files_and_commits_inside_submodules(app, opened):
    plan = opened(app)
    inner = plan.path / "lib/inner"
    saved = commit(inner, {"core": "saved\n"})
    checkpoint = plan.checkpoint()
    commit(inner, {"core": "later\n", "more": "1"})
    plan.rollback(checkpoint)
    assert files(plan.path) == FILES | {"lib/inner/core": "saved\n"}
    assert (git(inner, "rev-parse", "HEAD"), git(inner, "status", "--porcelain")) == (saved, "")
    plan.rollback()
    assert (files(plan.path), git(plan.path, "status", "--porcelain")) == (FILES, "")


def test_an_edit_inside_a_submodule_is_refused_by_name(app, opened):
    plan, tip = opened(app), git(app, "rev-parse", "main")
    for name, content in {"lib/code": "2", "lib/new/file": "2", "lib/inner/core": None}.items():
        write(plan.path, {"a": "mine\n", name: content})
        with pytest.raises(Unsupported, match=f"{name} was changed inside a submodule"):
            plan.apply()
        plan.rollback()
    assert (files(app), git(app, "rev-parse", "main")) == (FILES, tip)


@pytest.mark.parametrize(
    ("where", "commands"),
    [
        ("lib", ["commit -am Mine", "tag mine"]),
        ("lib", ["switch -c aside", "commit -am Mine", "switch --detach HEAD~"]),
        ("lib", ["stash"]),
        ("lib/inner", ["commit -am Mine"]),
    ],
    ids=["tagged", "on another branch", "stashed", "nested"],
)
def test_an_unpublished_commit_inside_a_submodule_is_refused_by_name(app, opened, where, commands):
    plan = opened(app)
    write(plan.path / where, {"code" if where == "lib" else "core": "mine\n"})
    for command in commands:
        git(plan.path / where, *command.split())
    with pytest.raises(Unsupported, match=f"submodule {where} has commits that exist only in the sandbox"):
        plan.apply()


def test_moving_a_submodule_to_a_published_commit_lands(app, remotes, opened):
    plan, published = opened(app), git(remotes / "lib", "rev-parse", "next")
    git(plan.path / "lib", "fetch", "--no-recurse-submodules")
    git(plan.path / "lib", "checkout", published)
    assert [(change.path, change.kind) for change in plan.diff().changes] == [("lib/", "modified")]
    assert (plan.apply().left_out, git(app, "rev-parse", "main:lib"), files(app)) == ([], published, FILES)
    git(app, "submodule", "update")
    assert (files(app), git(app, "status", "--porcelain")) == (FILES | {"lib/code": "next\n"}, "")


def test_what_setup_did_inside_a_submodule_is_neither_refused_nor_applied(app, remotes, tmp_path):
    def setup(plan):
        git(plan.path / "lib", "checkout", git(remotes / "lib", "rev-parse", "next"))
        write(plan.path, {"lib/code": "patched\n", "lib/generated": "1", "lib/inner/generated": "1"})

    plan = Plan(tmp_path / "yard", resource(app, "git_worktree")).open(setup)
    git(plan.path / "lib", "status")
    write(plan.path, {"a": "mine\n", "lib/built.o": "1"})
    plan.apply()
    assert (git(app, "diff", "--name-only", "main~", "main"), files(app)) == ("a", FILES | {"a": "mine\n"})
