"""Publishing a plan's work on a branch for review."""

from typing import TYPE_CHECKING

from planyard.events.values import Pushed

if TYPE_CHECKING:
    from planyard.sandbox.git.worktree import GitSandbox


def push(sandbox: "GitSandbox", remote: str | None, branch: str | None, message: str) -> Pushed:
    raise NotImplementedError
