"""Records all that a stack asks about a plan's worktree, for a host that does not have it."""

import msgspec

from planyard.sandbox.git.capture.lineage import ReadReflogs
from planyard.sandbox.git.capture.push_record import Push
from planyard.sandbox.git.plumbing.memory import Memory
from planyard.sandbox.git.sending.outline import Outline
from planyard.sandbox.git.worktree.baseline import GitBaseline
from planyard.sandbox.git.worktree.state import GitState


class SentWork(msgspec.Struct):
    """A plan's frozen work and its history. The objects that they name are in a pack beside this record."""

    branch: str
    # A tip that the branch has had. The pack lacks all that this commit reaches.
    stands_on: str
    baseline: GitBaseline
    # For a child, its first origin and the HEAD that its parent had.
    inherited: tuple[str, str] | None
    state: GitState
    tree: str
    left_out: list[bytes]
    reflogs: ReadReflogs
    offered: set[str]
    pushes: list[Push]
    # What `install` has made, and the included files that were rewritten for the sandbox.
    installed: list[bytes]
    private: set[bytes]
    outline: Outline
    # The trees that the freeze has read, so that stacking the plan need start no process.
    memory: Memory
    # The warnings about the git directory that the sandbox shares.
    warnings: list[str]
