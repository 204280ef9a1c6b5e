"""Defines what a strategy adds so that another host can carry its plan on.

Each `pack` method returns a parcel, and its `unpack` method is given a folder with that parcel's files, on a host
that has a new, empty site for the plan. A parcel holds no absolute path, password, included file or install's result.
Content that has not changed must come out as the same bytes, since the store then has it already.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from planyard.events.values import SandboxRef
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.parallel import each

Parcel = Mapping[str, Path | bytes]
S = TypeVar("S", bound=Sandbox)


class Movable(Sandbox):
    """A sandbox that can be made again on another host, with its start and its checkpoints."""

    @abstractmethod
    def pack_saved(self, checkpoints: Sequence[str]) -> Parcel:
        """Pack the origin, the start, these snapshots and the baselines that they stand on."""

    @abstractmethod
    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        """Make the records, and the sandbox as it was at a checkpoint or else at the start. Returns warnings."""

    def drop_left_site(self, moves: int) -> None:
        """Remove what the site that the plan had after so many moves keeps outside its host, as on a server."""

    def drop_all_sites(self, ref: SandboxRef | None) -> None:
        """Do so for all sites of a plan that has ended, and remove their markers. This needs no records, only `ref`."""


class Sendable(Sandbox):
    """A sandbox whose frozen work can land in the batch of a leader on another host."""

    @abstractmethod
    def pack_frozen(self) -> Parcel:
        """Pack the work that `freeze` has taken."""

    @abstractmethod
    def unpack_frozen(self, parcel: Path) -> None:
        """Make only the records that `Stack.add`, `prepare_apply` and `Landed.keep` need, and no sandbox."""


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
