"""Gives the atomic and durable file operations that the standard library leaves to its caller."""

import ctypes
import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from planyard import flushing

AnyPath = bytes | str | Path
T = TypeVar("T")

fsync = flushing.fsync
_libc = ctypes.CDLL(None, use_errno=True)
# Past this many files, one flush of the file system is quicker than one for each.
_FLUSH_ALL_FROM = 500
# Flushes that wait at the same time share one write of the file system's journal.
_FLUSH_TOGETHER_FROM, _FLUSHING_THREADS = 64, 8

if sys.platform == "darwin":  # pragma: no cover
    _RENAME, _HERE, _NO_REPLACE, _EXCHANGE = "renameatx_np", -2, 4, 2

    def _sync_all(descriptor: int) -> None:
        os.sync()
        fsync(descriptor)

    def clone(source: bytes, target: bytes) -> bool:
        return bool(_libc.clonefile(source, target, 0) == 0)

else:
    _RENAME, _HERE, _NO_REPLACE, _EXCHANGE = "renameat2", -100, 1, 2
    _FICLONE = 0x40049409

    def _sync_all(descriptor: int) -> None:
        if _libc.syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def clone(source: bytes, target: bytes) -> bool:
        """Copy by sharing blocks, if the file system can."""
        with open(source, "rb", buffering=0) as old, open(target, "wb", buffering=0) as new:
            try:
                fcntl.ioctl(new, _FICLONE, old.fileno())
            except OSError:
                return False
        return True


def exchange(one: AnyPath, other: AnyPath) -> None:
    """Swap two names in one atomic step."""
    _rename(one, other, _EXCHANGE)


def rename_new(old: AnyPath, new: AnyPath) -> None:
    """Rename, but never over something."""
    _rename(old, new, _NO_REPLACE)


def _rename(old: AnyPath, new: AnyPath, flags: int) -> None:
    if getattr(_libc, _RENAME)(_HERE, os.fsencode(old), _HERE, os.fsencode(new), flags):
        code = ctypes.get_errno()
        unable = code in {errno.EINVAL, errno.ENOTSUP}
        raise OSError(code, "this file system cannot swap names atomically" if unable else os.strerror(code), new)


def flush(paths: Collection[AnyPath]) -> None:
    """Make these files and folders durable."""
    if len(paths) >= _FLUSH_ALL_FROM:
        for path in {os.lstat(path).st_dev: path for path in paths}.values():
            flush_file_system(path)
        return
    if len(paths) >= _FLUSH_TOGETHER_FROM:
        with ThreadPoolExecutor(_FLUSHING_THREADS) as pool:
            list(pool.map(partial(_sync, how=fsync), paths))
        return
    for path in paths:
        _sync(path, fsync)


def flush_file_system(path: AnyPath) -> None:
    _sync(path, _sync_all)


def _sync(path: AnyPath, how: Callable[[int], None]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        how(descriptor)
    finally:
        os.close(descriptor)


def clock(own: Path) -> int:
    """Return the time by the file system's own clock, which is read by touching `own`."""
    os.utime(own)
    return own.stat().st_ctime_ns


def make_folder(path: Path) -> Path:
    """Make a folder whose parent exists, durably."""
    path.mkdir(exist_ok=True)
    flush([path.parent])
    return path


def write(path: Path, content: bytes) -> None:
    """Replace a file of planyard's own, whole and durably."""
    draft = path.with_name(path.name + ".part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        fsync(file.fileno())
    draft.replace(path)
    flush([path.parent])


def save(path: Path, value: object) -> None:
    write(path, msgspec.msgpack.encode(value))


def load(path: Path, kind: type[T]) -> T:
    return msgspec.msgpack.decode(path.read_bytes(), type=kind)


def remove(path: AnyPath) -> None:
    """Remove a file or a tree of any depth, read-only folders too. Follows no symlink and enters no mount."""
    folder, name = os.path.split(os.fsdecode(path))
    if not os.path.lexists(path):
        return
    here = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    trail: list[tuple[str, os.stat_result, list[str]]] = []
    names = [name]
    try:
        while names or trail:
            if not names:
                name, above, names = trail.pop()
                here = _step(here, "..")
                if not os.path.samestat(above, os.fstat(here)):
                    raise OSError(errno.ESTALE, "moved while it was being removed")  # noqa: TRY301
                os.rmdir(name, dir_fd=here)
            elif not _remove_leaf(name := names.pop(), here):
                above = os.fstat(here)
                here = _step(here, name)
                trail.append((name, above, names))
                names = os.listdir(here)
    except OSError as error:
        error.filename = os.path.join(folder, *(step[0] for step in trail), name)
        raise
    finally:
        os.close(here)


def _remove_leaf(name: str, folder: int) -> bool:
    """Remove a file or an empty folder. Return False for any other folder, which is made ready to be emptied."""
    with suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=folder).st_mode
        try:
            # A mount point fails here with EBUSY, even a bind mount of the same device.
            (os.rmdir if stat.S_ISDIR(mode) else os.unlink)(name, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            if mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(name, mode | stat.S_IRWXU, dir_fd=folder)
            return False
    return True


def _step(folder: int, name: str) -> int:
    entered = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    os.close(folder)
    return entered


def remove_if_empty(folder: Path) -> None:
    try:
        folder.rmdir()
    except OSError as error:
        if error.errno not in {errno.ENOTEMPTY, errno.ENOENT, errno.ENOTDIR}:
            raise
