"""The commit that a plan's work becomes on the branch as it is now."""

from dataclasses import dataclass

from planyard.errors import Unsupported
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.git import merging
from planyard.sandbox.git.repository import is_ancestor, resolve
from planyard.sandbox.git.runner import Git, split
from planyard.sandbox.git.state import GitState


@dataclass(frozen=True)
class Work:
    """A plan's work: its files as a tree, and the commit that the sandbox stands on."""

    origin: str
    head: str | None
    tree: str
    # The tree from which the work is new, if a part of it has reached the branch by way of a push.
    since: str | None = None


def signed(message: str, plan: str) -> str:
    return f"{message.rstrip()}\n\nPlanyard-Plan: {plan}\n"


def footing(git: Git, work: Work) -> str:
    """The commit that the uncommitted work goes on."""
    return work.head if work.head and is_ancestor(git, work.origin, work.head) else work.origin


def propose(git: Git, work: Work, tip: str, message: str, resource: str) -> str:
    """Returns `tip` itself if the plan adds nothing. Raises Conflict."""
    if work.since or not is_ancestor(git, work.origin, tip):
        # git's own choice of base would bring back what was squashed, or what a reset of the branch dropped.
        since = work.since or f"{work.origin}^{{tree}}"
        return on_top(git, merging.merge_trees(git, since, (f"{tip}^{{tree}}", work.tree), resource), tip, message)
    base = footing(git, work)
    if base != tip and (base == work.origin or is_ancestor(git, base, tip)):
        return on_top(git, merging.merge(git, tip, merging.commit(git, work.tree, base), resource), tip, message)
    finished = on_top(git, work.tree, base, message)
    if is_ancestor(git, tip, base):
        return finished
    return merging.commit(git, merging.merge(git, tip, finished, resource), tip, finished, message=message)


def refuse_stranded_commits(git: Git, state: GitState, own_ref: str, *landing: str) -> None:
    """Clean-up deletes the plan's branch, and with it any commit that neither HEAD nor `landing` holds."""
    kept = filter(None, (state.head, *landing))
    if state.branch and not any(is_ancestor(git, state.branch, commit) for commit in kept):
        name = own_ref.removeprefix("refs/heads/")
        raise Unsupported(
            f"the branch {name} has commits that the sandbox's HEAD lacks, which would be lost",
            hint=f"in the sandbox, switch back to it or merge it; or give them up with `git branch -D {name}`",
        )


def commits_withheld_files(git: Git, work: Work, patterns: Patterns) -> bool:
    """Whether the agent's own commits hold files that are never applied, so that they cannot land as they are."""
    if work.head in {None, work.origin}:
        return False
    history = (
        "log",
        "-z",
        "--format=",
        "--name-only",
        "--no-renames",
        "--no-show-signature",
        f"{work.origin}..{work.head}",
    )
    if any(patterns.withholds(path) for path in split(git(*history))):
        return True
    return any(patterns.included(path) for path in split(git(*history, "--diff-filter=A")))


def on_top(git: Git, tree: str, parent: str, message: str) -> str:
    return (
        parent if resolve(git, f"{parent}^{{tree}}") == [tree] else merging.commit(git, tree, parent, message=message)
    )
