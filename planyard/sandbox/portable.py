"""Defines what a strategy adds so that another host can carry its plan on.

Each `pack` method returns a parcel, and its `unpack` method is given a folder with that parcel's files, on a host
that has a new, empty site for the plan. A parcel holds no absolute path, password, included file or install's result.
Content that has not changed must come out as the same bytes, since the store then has it already.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from planyard.errors import Unsupported
from planyard.events.values import SandboxRef
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.parallel import each

Parcel = Mapping[str, Path | bytes]
S = TypeVar("S", bound=Sandbox)


class NeedsItsSandbox(Unsupported):
    """Unpacked work was not merged, but may yet merge on its own host. So its plan is not refused."""


class Movable(Sandbox):
    """A sandbox that can be made again on another host, with its start and its checkpoints."""

    @abstractmethod
    def pack_saved(self, checkpoints: Sequence[str]) -> Parcel:
        """Pack the origin, the start, these snapshots and the baselines that they stand on."""

    @abstractmethod
    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        """Make the records, and the sandbox as it was at a checkpoint or else at the start. Returns warnings."""

    def drop_all_markers(self, ref: SandboxRef | None) -> None:
        """Remove from the source what any host's apply of an ended plan left there. This needs no records."""

    def drop_all_sites(self, ref: SandboxRef | None) -> None:
        """Do so, and also remove what any of the plan's sites keeps outside its host."""
        self.drop_all_markers(ref)


class OnServer(Movable):
    """A movable sandbox that lies on a server, where it outlives its host. These methods run in a stand-in site."""

    @abstractmethod
    def aim_at(self, ref: SandboxRef) -> None:
        """Stand for the sandbox that another host has made. Call it first."""

    @abstractmethod
    def unpack_records(self, parcel: Path) -> None:
        """Make from a `saved` parcel just the records that `has_work_since` needs."""

    @abstractmethod
    def drop_site(self, *, but_for_sandbox: bool) -> None:
        """Remove what that host's site has on the server, as for its gates."""


class Furnished(Movable):
    """A movable sandbox with files that never travel, as each host includes and installs them for itself.

    On the new host these steps come before `unpack_saved`: `unpack_origin`, the install, and `unpack_start`.
    """

    def before_leaving(self) -> None:
        """Learn what the source has now, if `pack_saved` leaves that out."""

    @abstractmethod
    def unpack_origin(self, parcel: Path) -> list[str]:
        """Make the sandbox as `create` once did, but with this host's included files. Returns warnings."""

    @abstractmethod
    def unpack_start(self, parcel: Path) -> None:
        """Take what the sandbox holds, with what the first setup made, as its start."""

    @abstractmethod
    def may_lack_setup(self) -> bool:
        """Say whether the first setup may have written to files that stayed behind."""

    @abstractmethod
    def finish_arrival(self) -> list[str]:
        """End the arrival, once any setup has run again. Warns of the files that this host could not supply."""


class Sendable(Sandbox):
    """A sandbox whose frozen work can land in the batch of a leader on another host."""

    @abstractmethod
    def pack_frozen(self) -> Parcel:
        """Pack the work that `freeze` has taken. Raises Unsupported if only this host can land it."""

    @abstractmethod
    def unpack_frozen(self, parcel: Path) -> None:
        """Make only the records that `Stack.add`, `prepare_apply` and `Landed.keep` need, and no sandbox."""

    def prepare_to_stack(self) -> None:
        """Get from the source what stacking the unpacked work needs. Raises if this host cannot land it."""


class Resumable(Sandbox):
    """A sandbox whose prepared apply can be committed or undone by another host."""

    @abstractmethod
    def pack_attempt(self, attempt: Path) -> Parcel:
        """Pack a change to the source that is prepared, and not yet begun."""

    @abstractmethod
    def unpack_attempt(self, parcel: Path, attempt: Path) -> None:
        """Make what `prepared_apply` and `finish_apply` need. The first host may have begun, and may yet go on."""


def pack_each(sandboxes: Iterable[S], pack: Callable[[S], Parcel]) -> Parcel:
    """Join several sandboxes' parcels into one, which has a folder for each under its name."""
    packed = each(list(sandboxes), pack)
    return {f"{name}/{path}": file for name, parcel in packed.items() for path, file in parcel.items()}
