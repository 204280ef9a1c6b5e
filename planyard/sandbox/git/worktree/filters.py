"""Gives a sandbox what the source's filters keep in its git directory, such as the keys of git-crypt.

A filter looks in the git directory of the checkout that it runs in, and a sandbox has one of its own.
"""

import os
import re
import shutil
from pathlib import Path

from planyard.sandbox.files.tree import TEMPORARY
from planyard.sandbox.git.plumbing import directories, settings
from planyard.sandbox.git.plumbing.runner import Git

# Git LFS finds its own way to the shared directory.
COMMAND = r"filter\.(?!lfs\.).*\.(clean|smudge|process)$"
# What git itself keeps there; see gitrepository-layout(5).
_OF_GIT = re.compile(
    r"[A-Z_]+(\..*)?|.*\.lock|(config|packed-refs|sharedindex|index|gc|fsmonitor--daemon)(\..*)?|(rebase|planyard)-.*"
    r"|branches|common|commondir|description|gitdir|hooks|info|lfs|locked|logs|lost-found|modules|objects|refs|reftable"
    r"|remotes|rr-cache|sequencer|shallow|worktrees"
)
# `git-crypt lock` deletes the keys, and must not reach the owner's. Anything else is linked, since a filter may store
# content there that the owner's checkout will need.
_COPIED = {"git-crypt"}


def share_state(source: Path, common: Path, git_dir: Path) -> None:
    """Add to `git_dir` all that is not git's own in the source's git directory, if the source has a filter."""
    git, folders = Git(source), [common]
    if (source / ".git").is_file():  # a linked worktree, whose own state comes first
        folders.append(directories.git_dir(git))
    state = {name: folder / name for folder in folders for name in os.listdir(folder) if _is_foreign(name)}
    if not state:
        return
    if not any(re.match(COMMAND, key) for key in settings.keys_matching(git, r"^filter\.")):
        return
    for name, path in state.items():
        if name in _COPIED:
            shutil.copytree(path, git_dir / name)
        else:
            (git_dir / name).symlink_to(path)


def is_shared(name: str, *, is_link: bool) -> bool:
    """Say whether a name in a sandbox's git directory is one that `share_state` adds."""
    return name in _COPIED or (is_link and _is_foreign(name))


def _is_foreign(name: str) -> bool:
    return not _OF_GIT.fullmatch(name) and not name.startswith(TEMPORARY.decode())
