"""Defines what a git sandbox's parcel holds beside its files."""

import msgspec

from planyard.sandbox.git.capture.push_record import Push
from planyard.sandbox.git.dirty.arrivals import Landings
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.moving.indexes import Edits
from planyard.sandbox.git.plumbing.settings import Settings
from planyard.sandbox.git.worktree.baseline import GitBaseline
from planyard.sandbox.git.worktree.reflogs import Carried
from planyard.sandbox.git.worktree.state import GitState

# The names of a parcel's files, or how they begin.
NOTES, OBJECTS, OF_START, PUSHED, LARGE = "notes", "objects", "start", "pushed", "large"


class GitPiece(msgspec.Struct, omit_defaults=True):
    """Git's side of one snapshot. The state's `files` are all that its git directory has, but for the host's own."""

    state: GitState
    # The index, as edits to the last one in the parcel, unless the parcel has it or it is that of a new checkout.
    index: Edits | None = None
    has_new_index: bool = False
    # In a clone, the settings that are not the source's, which may hold passwords.
    config: Settings | None = None
    pins: dict[str, str] = {}
    # The blobs of the source that hold content which the parcel therefore lacks.
    borrowed: list[bytes] = []
    baseline: GitBaseline | None = None
    # The paths at which the baseline's start has an included file in place of a tracked one.
    private: list[bytes] = []


class Notes(msgspec.Struct, omit_defaults=True):
    """The records that belong to no snapshot. The parcel lacks the objects that the commit `tip` reaches."""

    branch: str
    origin: str
    tip: str
    logs: Carried
    dirty: DirtyWork | None
    landings: Landings
    offered: list[str]
    pushes: list[Push]
    # The tips of the other branches that the agent has been on, and the commits of what it has stashed.
    branches: dict[str, str]
    stashes: list[str]


class GitLedger(msgspec.Struct):
    """A record of what a parcel holds of git's. It stays on this host."""

    tip: str | None = None
    # The objects that the parcel has with all that they reach, oldest first.
    sent: list[str] = []
    # The words that were taken for ids, and name nothing that could be packed.
    missing: set[str] = set()
    # The digests of the indexes that the parcel has, oldest first, and of the index of a new checkout.
    indexes: list[bytes] = []
    new_index: bytes | None = None
    # The digest of the last config, and what is sent of it.
    config: tuple[bytes, Settings] | None = None
    # What the installs have made under any baseline, and the paths among those that git has come to track.
    installed: set[bytes] = set()
    tracked: set[bytes] = set()
