"""Holds what both engines do so that another host can make a database sandbox again, or land its frozen work."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import msgspec

from planyard.sandbox.databases import packing, tokens
from planyard.sandbox.databases.packing import Packing
from planyard.sandbox.databases.sandbox import INHERITED, ORIGIN, START, DatabaseSandbox, Transaction
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.portable import Movable, Parcel, Sendable

# The record of which checkpoints a parcel has, oldest first.
_CHECKPOINTS = "packed-checkpoints"


class PortableDatabase(DatabaseSandbox[Transaction], Movable, Sendable):
    """A database sandbox whose snapshots are files, which any host can load. Its token stays behind."""

    def pack_saved(self, checkpoints: Sequence[str]) -> Parcel:
        # Every baseline, as a fork stands on one that is none of its own checkpoints.
        baselines = [file.name.removesuffix(".measured-from") for file in self.records.glob("*.measured-from")]
        starts = [(self.records / f"{name}.measured-from").read_text() for name in baselines]
        # An apply freezes no scratch copy.
        held = [name for name in checkpoints if name != FROZEN or self._has_snapshot(FROZEN)]
        packed = self._packing()
        packed.add(_CHECKPOINTS, msgspec.msgpack.encode(held))
        packed.add_matching(self.records, INHERITED, *(f"{name}.*" for name in (ORIGIN, START, *held, *starts)))
        packed.add_matching(self.records, "*.measured-from", "*.warnings")
        self._pack_snapshots(packed, [ORIGIN, START, *held, *starts])
        return packed.parcel()

    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        self._unpack(parcel, is_open=True)
        held = disk.load(self.records / _CHECKPOINTS, list[str])
        if checkpoint == FROZEN and FROZEN not in held:
            checkpoint = held[-1] if held else None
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
    def _has_snapshot(self, name: str) -> bool: ...

    @abstractmethod
    def _pack_snapshots(self, packed: Packing, names: Sequence[str]) -> None:
        """Add what these snapshots and the sandbox need, beyond the files whose names begin with theirs."""

    @abstractmethod
    def _pack_changes(self, packed: Packing) -> None:
        """Add the frozen changeset, and what it takes to merge it and to keep it for a revert."""

    @abstractmethod
    def _make_again(self, snapshot: str) -> None:
        """Make the database from a snapshot that has been unpacked, with the ranges of ids that it had."""
