import pytest

from tests.support.plans import Plan, resource
from tests.support.repos import git, make_repo


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "the repo", {"a": "1\n", "b": "2\n", ".gitignore": "*.log\n"})


@pytest.fixture
def remote(repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", "--template=", repo, "remote.git")
    git(repo, "remote", "add", "origin", tmp_path / "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def opened(tmp_path):
    def open_plan(source, strategy="git_worktree", **settings):
        return Plan(tmp_path / "the yard", resource(source, strategy, **settings)).open()

    return open_plan


@pytest.fixture
def plan(opened, repo):
    return opened(repo)
