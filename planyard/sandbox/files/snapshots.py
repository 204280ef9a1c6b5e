"""A folder's history in one plan: its origin, its start, and what differs from the start now."""

import os
import stat
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import msgspec

from planyard.errors import PlanyardError
from planyard.sandbox import disk
from planyard.sandbox.files.scan import Manifest, Skip, Stamp, scan, walk
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.tree import Delta, Tree, difference, patched


class Start(msgspec.Struct):
    """What a folder held when its plan began."""

    manifest: Manifest
    # The origin's version of each path that `include` or `setup` changed.
    before_setup: Delta


class Snapshots:
    """Reads `root`, and keeps its records under the name `record`."""

    def __init__(self, root: Path, record: Path, store: Store, skip: Skip | None) -> None:
        self.root = os.fsencode(root)
        self.store = store
        self.skip = skip
        self._start_file = record.with_suffix(".start")
        self._recent_file = record.with_suffix(".recent")
        self._origin = Manifest()

    def mark_origin(self, shelf: Path | None) -> None:
        self._origin = self._scan(Manifest(), shelf)

    @property
    def copied(self) -> Tree:
        """The origin, while the plan is being opened."""
        return self._origin.tree

    def mark_start(self, shelf: Path | None) -> None:
        manifest = self._scan(self._origin, shelf)
        self._keep_start(Start(manifest, difference(manifest.tree, self._origin.tree)))

    @property
    def start(self) -> Tree:
        return self._start.manifest.tree

    @property
    def before_setup(self) -> Delta:
        return self._start.before_setup

    @property
    def origin(self) -> Tree:
        return patched(self.start, self.before_setup)

    def cover(self, wanted: Callable[[bytes], bool]) -> None:
        """See that `start` and `origin` have these paths. Here they have all."""

    def present(self) -> Delta:
        """What differs from the start. Its content is in the store."""
        start, recent = self._start.manifest, self._recent()
        seen = self._scan(Manifest(start.tree | recent.tree, start.stamps | recent.stamps))
        self._keep_recent(
            recent, seen, {path: stamp for path, stamp in seen.stamps.items() if start.stamps.get(path) != stamp}
        )
        return difference(self.start, seen.tree)

    @cached_property
    def _start(self) -> Start:
        return disk.load(self._start_file, Start)

    def _keep_start(self, start: Start) -> None:
        disk.save(self._start_file, start)
        self._start = start

    def _recent(self) -> Manifest:
        """The files whose stamps were newer than the start's at the last scan."""
        return disk.load(self._recent_file, Manifest) if self._recent_file.exists() else Manifest()

    def _keep_recent(self, recent: Manifest, seen: Manifest, stamps: dict[bytes, Stamp]) -> None:
        if stamps != recent.stamps:
            disk.save(self._recent_file, Manifest({path: seen.tree[path] for path in stamps}, stamps))

    def _clock(self) -> int:
        """The time by the file system's own clock."""
        os.utime(self.store.folder)
        return self.store.folder.stat().st_ctime_ns

    def _scan(self, known: Manifest, shelf: Path | None = None) -> Manifest:
        if not os.path.lexists(self.root) or not stat.S_ISDIR(os.lstat(self.root).st_mode):
            raise PlanyardError(
                f"the sandbox at {os.fsdecode(self.root)} has been deleted or replaced",
                hint="`planyard rollback` brings a deleted sandbox back; `planyard cancel` gives the plan up",
            )
        with self.store.adding(shelf) as keep:
            return scan(self.root, walk(self.root, self.skip), known, keep, self._clock())
