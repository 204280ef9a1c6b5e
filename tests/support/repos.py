"""Real git repositories for tests."""

import os
import subprocess
from pathlib import Path

from tests.support.trees import write


def git(repo, *argv, check=True):
    """What git prints, without the last newline."""
    identity = ("-c", "user.name=Tester", "-c", "user.email=tester@example.com")
    done = subprocess.run(["git", "-C", repo, *identity, *argv], capture_output=True, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return os.fsdecode(done.stdout).removesuffix("\n")


def make_repo(path, files):
    """A repository with one commit, on `main`."""
    Path(path).mkdir(parents=True, exist_ok=True)
    git(path, "init", "-q", "-b", "main", "--template=")
    commit(path, files, "First")
    return Path(path)


def commit(repo, files, message="Change"):
    """Write the files, commit all that has changed, and return the commit."""
    write(repo, files)
    git(repo, "add", "-A")
    git(repo, "commit", "-q", "--allow-empty", "-m", message)
    return git(repo, "rev-parse", "HEAD")
