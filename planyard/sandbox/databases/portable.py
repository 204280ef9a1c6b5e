"""Holds what both engines do so that another host can make a database sandbox again, or land its frozen work."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from planyard.sandbox.databases import packing, tokens
from planyard.sandbox.databases.packing import Packing
from planyard.sandbox.databases.sandbox import INHERITED, ORIGIN, START, DatabaseSandbox, Transaction
from planyard.sandbox.host import disk
from planyard.sandbox.portable import Movable, Parcel, Sendable


class PortableDatabase(DatabaseSandbox[Transaction], Movable, Sendable):
    """A database sandbox whose snapshots are files, which any host can load. Its token stays behind."""

    def pack_saved(self, checkpoints: Sequence[str]) -> Parcel:
        # Every baseline, as a fork stands on one that is none of its own checkpoints.
        starts = [file.read_text() for file in self.records.glob("*.measured-from")]
        packed, names = self._packing(), [ORIGIN, START, *checkpoints, *starts]
        packed.add_matching(self.records, *(f"{name}.*" for name in names), "*.measured-from", INHERITED)
        self._pack_snapshots(packed, names)
        return packed.parcel()

    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        self._unpack(parcel, is_open=True)
        self._make_again(checkpoint or START)
        if self.is_inherited(checkpoint or START):
            self._spread_ids()
        self.remember_place()
        return []

    def pack_frozen(self) -> Parcel:
        packed = self._packing()
        packed.add_matching(self.records, f"{self.site.baseline}.measured-from")
        self._pack_changes(packed)
        return packed.parcel()

    def unpack_frozen(self, parcel: Path) -> None:
        disk.remove(self._frozen_changes)
        self._unpack(parcel, is_open=False)
        disk.make_folder(self._frozen_changes)

    def _packing(self) -> Packing:
        packed = Packing()
        packed.add(tokens.STEM, tokens.keep_stem(self.site, self.name))
        return packed

    def _unpack(self, parcel: Path, *, is_open: bool) -> None:  # noqa: ARG002
        """Put a parcel's files among the records. Unless it `is_open`, the plan's sandbox is on another host."""
        packing.unpack(parcel, self.records)

    @abstractmethod
    def _pack_snapshots(self, packed: Packing, names: Sequence[str]) -> None:
        """Add what these snapshots and the sandbox need, beyond the files whose names begin with theirs."""

    @abstractmethod
    def _pack_changes(self, packed: Packing) -> None:
        """Add the frozen changeset, and what it takes to merge it and to keep it for a revert."""

    @abstractmethod
    def _make_again(self, snapshot: str) -> None:
        """Make the database from a snapshot that has been unpacked, with the ranges of ids that it had."""
