"""Defines what a strategy may add to `Sandbox`. It gains a capability by inheriting from that class as well."""

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

from planyard.errors import Conflict, PlanyardError, Unsupported
from planyard.events.values import Applied, Diff, Difference, Pushed, SandboxRef, Side
from planyard.redirects.places import Places
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Sandbox

# It raises if a push may not go to a remote's URL, as a repository spells it, and to a branch there.
PushCheck = Callable[[str, Path, str], None]
# The snapshots of a copied sandbox from before and after its setup runs again.
AS_MADE, SET_UP = "as-made", "set-up"


class Refreshable(Sandbox):
    """A sandbox that can take in what its source has gained since the plan was opened."""

    @abstractmethod
    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        """Save the snapshot `present`, and prepare what `prepared_restore` loads: the work, on the source as it is now.

        It also saves a baseline named `present`, which is in force once the site names it. With `reset` the work is
        left out. Returns the conflicts that will be left in the sandbox.
        """

    def refresh_warnings(self, present: str) -> list[str]:  # noqa: ARG002
        """Return the warnings of the refresh that saved the snapshot `present`, also after a crash."""
        return []


class Trailing(Sandbox):
    """A sandbox that can say how far it is behind its source."""

    trails_by: ClassVar[Literal["commits", "files"]]
    # If this is False, `behind` and `diff` ask no remote for news, and go by what was last fetched.
    may_fetch = True

    @abstractmethod
    def behind(self) -> int:
        """Count the commits or the changed files that a refresh would bring in."""


class Contested(Sandbox):
    """A sandbox that can show the source's side of its conflicts."""

    @abstractmethod
    def source_side(self, attempt: Path, listed: Sequence[Mapping[str, Any]]) -> list[Difference]:
        """Describe what the source now has at the listed conflicts, as a change from what the plan began with."""


class Nameable(Sandbox):
    """A sandbox that holds more than lands, and can name the part that does. Others are approved by `froze_as`."""

    @abstractmethod
    def name_of_work(self, name: str) -> str:
        """Return a text that is equal for two snapshots just if the same would land. It is `FROZEN` or a checkpoint."""


class Landed(Protocol):
    """A record of what an apply changed in one source, kept in a folder that outlasts the plan's sandboxes."""

    def keep(self) -> None:
        """Fill the folder, which is empty, while the applied plan's records are still there. The caller flushes it."""

    def diff(self, *, patch: bool) -> Diff:
        """Describe what the apply changed."""

    def create(self) -> list[str]:
        """Create the sandbox that is to revert the apply. Its origin has the changes as they landed."""

    def take_back(self) -> None:
        """Make the inverse changes in that sandbox, once it has its start."""


class Revertible(Sandbox):
    """A sandbox whose apply can be shown after the plan has ended, and taken back by another plan."""

    @abstractmethod
    def landed(self, folder: Path, applied: Applied) -> Landed:
        """Return the record, in this folder, of an apply to the sandbox's source."""


class CannotFollow(PlanyardError):
    """Says that a plan's work cannot be stacked on that of others. The batch ends before it, and it leads the next."""


class Stack(Protocol):
    """The frozen work of several plans, merged in order on one source. A `count` means the first so many plans."""

    @property
    def source_version(self) -> str:
        """Name the state of the source that the work is merged on, such as a branch's tip, or give "" if nothing can.

        What the gates have found on the bare source holds for as long as this is the same.
        """

    def add(self, count: int, sandbox: Sandbox, message: str) -> None:
        """Put a plan's work on the first `count`, in place of any that follow. Raises Conflict or CannotFollow."""

    def has_moved(self) -> bool:
        """Say whether the source has changed since the stack was begun, so that the work must be gated again."""

    def changes_anything(self, count: int) -> bool:
        """Say whether the first `count` plans would change the source."""

    def changed_paths(self, count: int) -> Collection[bytes]:
        """List the files that the first `count` plans would change, from the source's root."""

    def lay_out(self, count: int, throwaway: Sandbox, /) -> SandboxRef:
        """Fill a gate sandbox, which has not been created, with what would land."""

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        """Prepare the work of the first `count` plans as one change, which the first one's `prepared_apply` loads."""


class Stackable(Sandbox):
    """A sandbox whose work can land in one batch with that of other plans. Any other lands one plan at a time."""

    @abstractmethod
    def stack(self) -> Stack:
        """Return an empty stack on the source, which outdates any earlier one."""


class Pushable(Sandbox):
    """A sandbox whose work can be published for review without being applied."""

    @abstractmethod
    def push(self, remote: str | None, branch: str | None, message: str, check: PushCheck) -> Pushed:
        """Publish the frozen work on a branch of a remote, if `check` allows that place."""


class Forkable(Sandbox):
    """A sandbox that can be made from a snapshot of another plan's sandbox of the same resource."""

    @abstractmethod
    def create_from(self, original: Self, snapshot: str) -> None:
        """Take on the original's origin, its start, and its work at a snapshot, in place of `create` and `mark_start`.

        Both sites name the baseline that the snapshot was taken on. The original does not change, and is not needed
        afterwards. The caller flushes the new site.
        """

    def copy_warnings(self) -> list[str]:
        """Return warnings about what `create_from` has made."""
        return []

    def flush_copy(self) -> bool:
        """Make durable what `create_from` has made, or return False if that takes a flush of the whole file system."""
        return False

    def before_setup(self) -> None:
        """Save the new sandbox as `AS_MADE`, and make it as near as it can be to what a setup finds in an open."""
        self.go_to(AS_MADE, None)

    def after_setup(self) -> None:
        """Go back to `AS_MADE`, once the setup has run."""
        self.go_to(SET_UP, AS_MADE)

    def go_to(self, present: str, target: str | None) -> None:
        """Restore a snapshot without a journal, which a sandbox needs only once its plan is open."""
        attempt = disk.make_folder(self.attempts / present)
        self.prepare_restore(attempt, present, target)
        self.prepared_restore(attempt).commit()
        disk.remove(attempt)

    def lineage(self, snapshot: str) -> list[str]:
        """List the names under which a snapshot and its baseline are saved."""
        return list(dict.fromkeys(filter(None, (snapshot, self.site.baseline))))

    def inherit(self, original: Sandbox, *patterns: str) -> None:
        """Take the original's records that match, by hard links. Neither plan may ever write to one in place."""
        for found in {path for pattern in patterns for path in original.records.glob(pattern)}:
            for path in filter(Path.is_file, (found, *found.rglob("*"))):
                own = self.records / path.relative_to(original.records)
                if path.suffix != ".part":  # a draft that a crash has left
                    own.parent.mkdir(parents=True, exist_ok=True)
                    os.link(path, own)


class Nestable(Sandbox):
    """A sandbox that can be a child's: it starts from another plan's sandbox, and its work can land in one.

    While it is aimed at an ancestor's sandbox, that takes the place of the source in `diff`, `prepare_apply`,
    `prepared_apply`, `prepare_refresh`, and a gate sandbox's `create`. The resource still names the real source,
    where the child's own change goes once it is no longer aimed.
    """

    # The ancestor's sandbox, which its agent may be writing to. `SandboxManager` sets it before any other call.
    into: Self | None = None

    @abstractmethod
    def create_under(self, snapshot: str) -> None:
        """Take a snapshot just taken of `into` as the content and the start, in place of `create` and `mark_start`.

        The parent does not change, and is not needed afterwards. The caller flushes the new site.
        """

    @property
    def destination(self) -> str:
        return sandbox_identity(self.into.site.plan, self.into.name) if self.into else self.identity


def sandbox_identity(plan: str, resource: str) -> str:
    """Name a plan's sandbox as the destination of its children's applies."""
    return f"plan:{plan}/{resource}"


def nestable(sandbox: Sandbox) -> Nestable:
    """Return the sandbox if it can be a child's. Raises Unsupported if it cannot."""
    if not isinstance(sandbox, Nestable):
        raise refusal(sandbox, "be a child's", hint="open a plan of its own on the source")
    return sandbox


class Workspace(Sandbox):
    """A sandbox that is a tree of files in which commands run, and whose files may therefore lead back to a source."""

    @abstractmethod
    def outcome_warnings(self) -> list[str]:
        """Return warnings about what `create` has made."""

    @abstractmethod
    def redirect(self, places: Places) -> list[str]:
        """Point the settings that were copied in at the plan's sandboxes. Warns of those that may lead to a source."""

    @abstractmethod
    def links_back(self, places: Places) -> list[str]:
        """Warn of the links in the sandbox's start that lead into one of the plan's sources."""

    def start_as_created(self) -> bool:
        """Do `mark_start` for a sandbox that nothing has written to. Returns True if all of it is durable already."""
        self.mark_start()
        return False

    def start_warnings(self) -> list[str]:
        """Return warnings about what `mark_start` has done."""
        return []

    def frozen_paths(self) -> Collection[bytes]:
        """List the files that the snapshot `FROZEN` would change, for a sandbox that is not `Stackable`."""
        return ()

    def needs(self) -> list[Path]:
        """List the folders outside the plan's site that a command needs in order to work in the sandbox."""
        return []

    def revive(self) -> None:
        """Bring back what does not outlast a restart of the machine, such as a mount."""

    def follow(self) -> None:
        """Bring the sandbox's own copy of the target branch up to date, if it has one. No work changes."""

    def left_behind(self, *, is_whole: bool) -> list[str]:  # noqa: ARG002
        """Warn of what stays in the source when the plan ends. The sandbox `is_whole` unless its removal has begun."""
        return []


def lack(sandbox: Sandbox, verb: str) -> str:
    """Say that a sandbox's strategy cannot do something."""
    return f"{sandbox.name!r} has the strategy {sandbox.resource.strategy}, which cannot {verb}"


def refusal(sandbox: Sandbox, verb: str, hint: str) -> Unsupported:
    """Return the error for a request that needs a capability which the sandbox's strategy lacks."""
    return Unsupported(lack(sandbox, verb), hint=hint, resource=sandbox.name)
