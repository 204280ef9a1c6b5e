"""Gives a plan a mount over a frozen copy of a folder, and merges it back as a private copy would be."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from planyard.sandbox.files import drift, first_format
from planyard.sandbox.files.listing import Listing
from planyard.sandbox.files.moves import Rewrite
from planyard.sandbox.files.moving.unpacking import Unpacker
from planyard.sandbox.files.scan import Manifest, scan, walk
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.tree import Tree, is_folder, join
from planyard.sandbox.files.writer import Writer
from planyard.sandbox.folder.moving import FolderPacker, Unpacked
from planyard.sandbox.folder.sandbox import DirectorySandbox
from planyard.sandbox.host import disk, mounts
from planyard.sandbox.overlay import lower_layers
from planyard.sandbox.overlay.fuse_ghosts import Mount, is_real_folder
from planyard.sandbox.overlay.fuse_writer import FuseWriter
from planyard.sandbox.overlay.layers import Overlay
from planyard.sandbox.overlay.snapshots import OverlaySnapshots


class OverlaySandbox(DirectorySandbox):
    """A sandbox that is an overlay. Opening one costs a look at the source, and a checkpoint costs what changed."""

    @cached_property
    def files(self) -> Snapshots:
        self.revive()
        record, number = self.records / "files", self.site.stored_format()
        deleted = self._mount.deleted if self._is_fuse else set[bytes]
        return OverlaySnapshots(
            self.path, record, self.store, self.patterns.skip, number, layers=self._layers, deleted=deleted
        )

    def create(self) -> list[str]:
        source = os.fsencode(self.resource.source)
        os.listdir(source)  # an error, not an empty sandbox, if it has gone
        self._mount_over(source)
        return []

    def packer(self) -> FolderPacker:
        return FolderPacker(self, self._read_lower_layer)

    def unpack_origin(self, parcel: Path) -> list[str]:
        Unpacker(self, parcel).take_content()
        Unpacked(self, parcel).provide(origin := self.scratch() / "origin")
        self._mount_over(os.fsencode(origin))
        disk.remove(origin)
        return []

    def _mount_over(self, tree: bytes) -> None:
        lower = lower_layers.borrow(tree, self.patterns, self.shared_content, self._token, self.site.home)
        self.fill(Overlay(lower, self._layers))
        self.link_databases()

    def _read_lower_layer(self) -> Tree:
        lower = self._mount.lower
        with self.store.adding(self.shared_content) as keep:
            return scan(lower, walk(lower, self.patterns.skip), Manifest(), keep, now=0).tree

    def _take_files(self, original: Self, snapshot: str) -> None:  # noqa: ARG002
        self.inherit(original, self._source_record.name, self._token.name)
        like = original._layers if original.exists() else None
        Overlay((original._layers / "lower").readlink(), self._layers, like).provide(self.path)

    def start_as_created(self) -> bool:
        self.mark_start()
        if self._is_fuse or self.resource.databases:
            return False
        disk.flush([self._layers / "upper", self._layers, self.site.sandboxes])
        return True

    @property
    def place(self) -> Path:
        """The upper layer, which holds the work while the mount comes and goes."""
        return self._layers / "upper"

    def was_replaced(self) -> bool:
        return False  # a new upper layer hides nothing of the lower layer

    def revive(self) -> None:
        mounts.ensure(self._layers, self.path)
        if self._is_fuse:
            self._mount.check()

    def as_copied(self) -> Listing:
        return Listing.load(self._token)

    def listed_links(self) -> list[bytes]:
        return [*self.as_copied().links(), *super().listed_links()]

    def has_work_since(self, name: str) -> bool:
        return self.files.present() != self.saved(name)

    def save_present(self, name: str) -> None:
        if not self.exists():
            mounts.unmount(self.path)
            for layer in ("upper", "work"):
                (self._layers / layer).mkdir(exist_ok=True)
        self.revive()
        if self._is_fuse:
            # The writer expects to find what the snapshot has, which leaves ghosts out.
            self._mount.sweep_all()
        super().save_present(name)

    def writer_kind(self, rewrite: Path) -> Callable[[Rewrite, Store, Path], Writer]:
        self.revive()
        if not self._is_fuse and not self._moves_a_folder_of_the_lower_layer(disk.load(rewrite, Rewrite)):
            return Writer
        return partial(FuseWriter, mount=self._mount)

    def clean_up(self) -> None:
        mounts.unmount(self.path)
        # Now, so that the next plan can have the lower layer before the trash is emptied.
        self._token.unlink(missing_ok=True)

    def _moves_a_folder_of_the_lower_layer(self, rewrite: Rewrite) -> bool:
        """Say whether a folder of the lower layer must move.

        Not even the kernel renames one, so it goes name by name.
        """
        folders = [move.path for move in rewrite.moves if is_folder(move.before.get(b""))]
        return any(is_real_folder(join(self._mount.lower, path)) for path in folders)

    def _stamps_as_copied(self) -> drift.Stamps:
        stamps = first_format.lower_layer_stamps(self.site.stored_format(), self._token)
        return self.as_copied().stamps() if stamps is None else stamps

    @property
    def _token(self) -> Path:
        """The hard link by which the plan holds on to its lower layer. It lists that layer's files."""
        return self.records / "base"

    @property
    def _mount(self) -> Mount:
        return Mount(*map(os.fsencode, (self.path, self._layers / "upper", (self._layers / "lower").resolve())))

    @property
    def _is_fuse(self) -> bool:
        return mounts.driver(self._layers) == mounts.FUSE

    @property
    def _layers(self) -> Path:
        return self.records / "layers"
