"""A mount over a frozen copy of the source. It is merged back as a private copy would be."""

import os
import stat
from functools import cached_property
from pathlib import Path

from planyard.sandbox.directory import DirectorySandbox
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.overlay import bases, mounts
from planyard.sandbox.overlay.snapshots import OverlaySnapshots
from planyard.sandbox.strategy import Change


class OverlaySandbox(DirectorySandbox):
    """Opening costs a look at the source; a checkpoint costs what changed."""

    @cached_property
    def files(self) -> Snapshots:
        # Read while unmounted, the sandbox would look as if the plan had deleted everything.
        self.revive()
        return OverlaySnapshots(self.path, self.records / "files", self.store, self.patterns.skip, self._layers)

    def create(self) -> list[str]:
        source = os.fsencode(self.resource.source)
        os.listdir(source)  # an error, not an empty sandbox, if it has gone
        base = bases.borrow(source, self.patterns.leaves_out, self.shelf, self.records / "base")
        for name in ("upper", "work"):
            (self._layers / name).mkdir(parents=True)
        (self._layers / "lower").symlink_to(base)
        (self._layers / "upper").chmod(stat.S_IMODE(base.stat().st_mode))
        self.revive()
        self.link_databases()
        return []

    def revive(self) -> None:
        mounts.ensure(self._layers, self.path)

    def has_work_since(self, name: str) -> bool:
        return self.files.present() != self.saved(name)

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        self.revive()
        super().prepare_restore(attempt, present, target)

    def prepared_restore(self, attempt: Path) -> Change:
        self.revive()
        return super().prepared_restore(attempt)

    def clean_up(self) -> None:
        mounts.unmount(self.path)

    @property
    def _layers(self) -> Path:
        return self.records / "layers"
