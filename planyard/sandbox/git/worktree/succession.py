"""Hands a plan's branch from one host's worktree to the next, in a repository that both hosts reach by a path.

Each of the plan's sites has a git directory and pins of its own, so only the branch is shared.
"""

import os
from pathlib import Path

from planyard.sandbox.git.plumbing import refs, worktree_refs
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree import linking, removal
from planyard.sandbox.git.worktree.state import SUCCEEDED, Worktree
from planyard.sandbox.host import disk


def take_branch(worktree: Worktree, earlier: list[str], source: Path) -> None:
    """Free the plan's branch for a new worktree. An agent that still works in an earlier one then cannot move it."""
    repository, own_ref = worktree.repository, worktree.own_ref
    entries = [entry for name in earlier if (entry := linking.git_dir_of(repository.common, name)).exists()]
    for entry in entries:
        git = Git(entry, {"GIT_DIR": str(entry)})
        branch = refs.head_ref(git)
        if branch or not (entry / SUCCEEDED).exists():
            disk.write(entry / SUCCEEDED, os.fsencode(branch or ""))
        if branch and (tip := repository.tip(branch)):
            worktree_refs.detach_head(git, entry, tip)
    if repository.tip(own_ref) and earlier and (entries or repository.refs_under(*map(linking.pins_of, earlier))):
        repository.set_refs({own_ref: (None, None)}, "planyard: move")
    linking.check_free(source, own_ref)


def remove_earlier(worktree: Worktree, earlier: list[str]) -> None:
    """Remove what the plan's earlier sites have left, as their hosts may never return, unless their files are there."""
    if not (worktree.repository.common / "HEAD").exists() or removal.is_branch_anothers(worktree):
        return
    for name in earlier:
        entry = linking.git_dir_of(worktree.repository.common, name)
        root = linking.root_of(entry)
        if root is None or root == worktree.git.folder or not root.exists():
            removal.remove_site(worktree.repository, entry, linking.pins_of(name))
