"""Lets a sandbox of files move to another host. A strategy adds how its origin gets there."""

import os
from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from planyard.sandbox.files import own_copy
from planyard.sandbox.files.forking import ForkableFiles
from planyard.sandbox.files.moving import pieces, unpacking
from planyard.sandbox.files.moving.packing import Packer
from planyard.sandbox.files.moving.unpacking import Unpacker
from planyard.sandbox.files.notices import is_cache, named
from planyard.sandbox.files.sandbox import restoring
from planyard.sandbox.files.tree import ancestors, join
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START
from planyard.sandbox.portable import Furnished, Parcel
from planyard.sandbox.renaming import Renaming

# The snapshot of the files as this host has made them, before they are rolled back.
_MADE = "arrived"


class _Arrival(msgspec.Struct):
    withheld: list[bytes]
    has_withheld_setup: bool


class MovableFiles(ForkableFiles, Furnished):
    """A sandbox of files that can be made from a parcel."""

    @abstractmethod
    def packer(self) -> Packer: ...

    @property
    def has_arrived(self) -> bool:
        """Whether the sandbox came from another host, and has been made whole."""
        return self._arrival_file.exists()

    def pack_saved(self, checkpoints: Sequence[str]) -> Parcel:
        return self.packer().pack(checkpoints)

    def unpack_start(self, parcel: Path) -> None:
        self.files.mark_start(self.shared_content)
        self.files.cover(lambda _: True)
        by_setup = unpacking.fitted(self.files.start, next(pieces.in_order(parcel)).by_setup)
        disk.save((scratch := self.scratch()) / "files", restoring(self.files, {}, by_setup))
        self._prepared_files(scratch).commit()
        self.files.amend_start(by_setup, by_setup=True)

    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        unpacker = Unpacker(self, parcel)
        lost, first = unpacker.write_snapshots(), unpacker.pieces[0]
        unpacking.fit_records(self)
        self.go_to(_MADE, checkpoint)
        warnings = self._left_behind(lost[checkpoint or START])
        renaming = Renaming.at(self.site)
        if renaming and (renaming.names or renaming.words):
            moved = own_copy.Moved(list(lost), self.patterns.included)
            private, prepared = self._private, self._prepared_files
            warnings += own_copy.make_own(self, renaming, checkpoint, (), private, prepared, moved=moved)
        for record in list(self.records.glob(f"{_MADE}.*")):
            record.unlink()
        self.files.renew_stamps()
        disk.save(self._arrival_file, _Arrival(first.withheld, first.has_withheld_setup))
        return warnings

    def may_lack_setup(self) -> bool:
        return disk.load(self._arrival_file, _Arrival).has_withheld_setup

    def finish_arrival(self) -> list[str]:
        unpacking.fit_records(self)  # a setup may have added to the start
        withheld = disk.load(self._arrival_file, _Arrival).withheld
        missing = [path for path in withheld if not os.path.lexists(join(self.files.root, path))]
        if missing := [path for path in missing if path not in self.files.start]:
            return [f"{named(missing)} did not come along, as included files never do, and this host has none to give"]
        return []

    def _left_behind(self, changed: Collection[bytes]) -> list[str]:
        """Warn of the plan's changes that no parcel holds."""
        warnings, installed = [], self.patterns.installed
        paths = (path for path in changed if not is_cache(path))
        if names := {next((name for name in ancestors(path) if name in installed), path) for path in paths}:
            warnings.append(
                f"the plan's changes to {named(names)} did not come along, as each host includes and installs its"
                " own; make them again if they are needed"
            )
        if self.resource.exclude:
            warnings.append(f"excluded files ({', '.join(self.resource.exclude)}) did not come along")
        return warnings

    @property
    def _arrival_file(self) -> Path:
        return self.records / "arrival"
