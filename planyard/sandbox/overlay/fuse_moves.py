"""Moving a folder name by name within a fuse-overlayfs mount, and removing the ghosts that this raises.

A ghost is a name of the base that was deleted, and that the daemon shows again when it loses track of what hid it.
"""

import errno
import os
import stat
from dataclasses import dataclass
from itertools import count

import msgspec

from planyard.errors import PlanyardError, readable
from planyard.sandbox import disk
from planyard.sandbox.files.scan import walk
from planyard.sandbox.files.tree import join

Modes = dict[bytes, int]
# One is enough, unless someone is adding to the folder.
_ROUNDS = 20
_HINT = "stop what writes there, or unmount the sandbox (planyard mounts it afresh), and roll back again"
# How a folder of the upper layer says that nothing of the base shows through it.
_OPAQUE = b".wh..wh..opq"
_OPAQUE_ATTRIBUTES = {"trusted.overlay.opaque", "user.overlay.opaque", "user.fuseoverlayfs.opaque"}


class Step(msgspec.Struct):
    """`modes` has all that is to be moved, as folders are made writable on the way."""

    old: bytes
    new: bytes
    modes: Modes


def modes_at(root: bytes) -> Modes:
    return {path: found.st_mode for path, found in walk(root)}


@dataclass(frozen=True)
class Mount:
    """Its methods take whole paths, at which nothing of the base should show."""

    root: bytes
    upper: bytes
    base: bytes

    def carry(self, step: Step) -> None:
        """Can be run again from wherever it stopped."""
        modes = dict(step.modes)
        rounds = count(1)
        while names := modes_at(step.old):
            if next(rounds) > _ROUNDS:
                raise PlanyardError(
                    f"{readable(step.old)} keeps coming back while it is being restored",
                    hint=_HINT,
                )
            for path, mode in names.items():
                old, new = join(step.old, path), join(step.new, path)
                moved = os.path.lexists(new) and not stat.S_ISDIR(mode)
                if (moved or path not in step.modes) and self._is_ghost(old):
                    disk.remove(old)
                elif os.path.lexists(old):
                    modes.setdefault(path, mode)
                    self._move(old, new, mode)
            for path, mode in reversed(names.items()):
                if stat.S_ISDIR(mode):
                    self._remove_emptied(join(step.old, path))
        os.listdir(os.path.dirname(step.new))
        self.sweep(step.new)
        for path, mode in sorted(modes.items(), reverse=True):
            if stat.S_ISDIR(mode):
                os.chmod(join(step.new, path), stat.S_IMODE(mode))

    def sweep(self, top: bytes) -> None:
        """Remove the ghosts at and below a path. Some are in no listing, so the base's names are tried."""
        paths = [top]
        while paths:
            path = paths.pop()
            if self._is_ghost(path):
                disk.remove(path)
            elif _is_folder(path) and _is_folder(original := self._in(self.base, path)):
                os.listdir(path)  # which is what raises them
                paths += [join(path, name) for name in os.listdir(original)]

    def sweep_all(self) -> None:
        """Remove every name that shows though the upper layer says it is deleted, as a fresh mount would have it."""
        folders = [(self.root, False)]
        while folders:
            folder, is_hidden = folders.pop()
            upper, base = self._in(self.upper, folder), self._in(self.base, folder)
            above = {entry.name: entry for entry in os.scandir(upper)}
            is_hidden = is_hidden or _OPAQUE in above or not _OPAQUE_ATTRIBUTES.isdisjoint(os.listxattr(upper))
            os.listdir(folder)  # which is what raises them
            for name in os.listdir(base):
                path, entry = join(folder, name), above.get(name)
                if entry and entry.is_dir(follow_symlinks=False):
                    folders += [(path, is_hidden)] * _is_folder(join(base, name))
                elif stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode) if entry else is_hidden:
                    disk.remove(path)

    def _move(self, old: bytes, new: bytes, mode: int) -> None:
        if self._is_ghost(new):
            disk.remove(new)
        try:
            if stat.S_ISDIR(mode):
                os.chmod(old, mode | stat.S_IRWXU)
                if not _is_folder(new):
                    self._make_folder(new)
            else:
                disk.rename_new(old, new)
                self.sweep(old)
        except FileExistsError as error:
            raise PlanyardError(
                f"{readable(new)} was made by someone else while planyard was restoring it",
                hint=_HINT,
            ) from error

    def _make_folder(self, path: bytes) -> None:
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            # The kernel had the name cached as missing, so a ghost shows only now.
            if not self._is_ghost(path):
                raise
            disk.remove(path)
            os.mkdir(path, 0o700)

    def _remove_emptied(self, folder: bytes) -> None:
        if not os.path.lexists(folder):
            return
        try:
            os.rmdir(folder)
        except OSError as error:
            # Another round helps only if a walk sees what is left.
            if error.errno != errno.ENOTEMPTY or len(modes_at(folder)) == 1:
                raise
        else:
            self.sweep(folder)

    def _is_ghost(self, path: bytes) -> bool:
        if not os.path.lexists(path):
            return False
        try:
            os.lstat(self._in(self.upper, path))
        except (FileNotFoundError, NotADirectoryError):
            return True
        return False

    def _in(self, layer: bytes, path: bytes) -> bytes:
        return layer + path.removeprefix(self.root)


def _is_folder(path: bytes) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
