"""The commit that a sandbox stands on after a refresh."""

import os

from planyard.sandbox.git import merging
from planyard.sandbox.git.reconciling import Reconciler
from planyard.sandbox.git.repository import is_ancestor, resolve


def caught_up(reconciler: Reconciler, head: str, origin: str, tip: str, branch: str) -> str:
    """The agent's commits, from `origin` to `head`, together with `tip`.

    A commit takes the source's side of a conflict, and the plan's side is uncommitted work. So no commit has markers,
    and discarding that work overwrites nobody else's.
    """
    git = reconciler.git
    if not is_ancestor(git, origin, tip):
        return _replayed(reconciler, head, origin, tip)
    if is_ancestor(git, head, tip):
        return tip
    if is_ancestor(git, tip, head):
        return head
    return merging.commit(git, reconciler.merge_yielding(head, tip), head, tip, message=f"Merge branch '{branch}'\n")


def _replayed(reconciler: Reconciler, head: str, origin: str, tip: str) -> str:
    """The branch was reset, and a merge would bring the dropped commits back."""
    git = reconciler.git
    own = git.text("rev-list", "--reverse", "--topo-order", "--no-merges", "--parents", head, f"^{origin}", f"^{tip}")
    for commit, *parents in map(str.split, own.splitlines()):
        if not parents:
            continue
        tree = reconciler.merge_yielding(commit, merging.commit(git, f"{tip}^{{tree}}", *parents))
        said = git("log", "-1", "--no-show-signature", "--date=raw", "--format=format:%an%x00%ae%x00%ad%x00%B", commit)
        name, email, date, message = said.split(b"\0", 3)
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": b"@" + date}
        if resolve(git, f"{tip}^{{tree}}") != [tree]:
            as_author = git.using(**{variable: os.fsdecode(value) for variable, value in author.items()})
            tip = as_author.text("commit-tree", "-p", tip, tree, stdin=message)
    return tip
