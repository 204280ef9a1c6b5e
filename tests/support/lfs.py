"""Git LFS, for tests that run with none of the machine's git config."""

import shutil
from pathlib import Path

from platformdirs import user_cache_path

from planyard.local import conda
from tests.support.repos import git


def find_lfs():
    """The program on the PATH, or else conda-forge's."""
    if found := shutil.which("git-lfs"):
        return Path(found)
    return conda.install("git-lfs", user_cache_path("planyard") / "git-lfs", program="git-lfs")


def set_up_lfs(repo):
    git(repo, "lfs", "install", "--local", "--skip-repo")
