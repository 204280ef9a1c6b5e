"""Holds the part of a folder's sandbox that a stack and a revert use, on the plan's own host or on another."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

from planyard.sandbox.files.moves import Rewrite
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.writer import Writer
from planyard.sandbox.folder.work import Work, pack, unpack
from planyard.sandbox.host import disk
from planyard.sandbox.portable import Parcel, Sendable

# An attempt that has this folder was prepared by a stack. It links to the content of every plan in it.
CONTENT = "content"


class MergingSandbox(FileSandbox, Sendable):
    """A sandbox whose frozen work is merged with a folder path by path."""

    @abstractmethod
    def _own_work(self) -> Work:
        """Read the work from the snapshot `FROZEN`."""

    def work(self) -> Work:
        """Return the frozen work, which may have come from another host."""
        return disk.load(self._unpacked, Work) if self._unpacked.exists() else self._own_work()

    def pack_frozen(self) -> Parcel:
        return pack(self.work(), self.store, self.records / "packed")

    def unpack_frozen(self, parcel: Path) -> None:
        unpack(parcel, self._unpacked, self.records / "content")

    def writer_in(self, attempt: Path, kind: Callable[[Rewrite, Store, Path], Writer] = Writer) -> Writer:
        """Return a writer for the apply that was prepared in this attempt, by a stack or by the sandbox alone."""
        store = Store(attempt / CONTENT) if (attempt / CONTENT).exists() else self.store
        return kind(disk.load(attempt / "files", Rewrite), store, attempt / "files.phase")

    def writer_kind(self, rewrite: Path) -> Callable[[Rewrite, Store, Path], Writer]:  # noqa: ARG002
        """Return the class of writer that can carry out the rewrite in this file inside this sandbox."""
        return Writer

    @property
    def _unpacked(self) -> Path:
        return self.records / "unpacked-work"
