"""Adding to an opaque folder's one mark a mark for each name that it hides, which changes no meaning.

fuse-overlayfs heeds the one mark in listings but not in look-ups, so what is deleted there comes back from the base.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from planyard.sandbox.files.tree import join
from planyard.sandbox.overlay.fuse_base import WHITEOUT

_OPAQUE = b".wh..wh..opq"


def spell_out(shown: bytes, upper: bytes, base: bytes) -> None:
    """The three paths are one folder's, in the mount and in each layer. Can be run again from wherever it stopped."""
    if not (_is_folder(upper) and _is_folder(base) and os.path.lexists(join(upper, _OPAQUE))):
        return
    folders = [b""]
    for folder in folders:
        there, above = (set(os.listdir(join(layer, folder))) for layer in (shown, upper))
        for name in os.listdir(join(base, folder)):
            path = join(folder, name)
            if name not in there and name not in above:
                _hide(join(upper, folder), name)
            elif _is_folder(join(upper, path)) and _is_folder(join(base, path)):
                folders.append(path)


def _hide(folder: bytes, name: bytes) -> None:
    mark = join(folder, WHITEOUT + name)
    with _writable(folder):
        os.close(os.open(mark, os.O_WRONLY | os.O_CREAT, 0o700))
        if os.path.lexists(join(folder, name)):  # made just now
            os.unlink(mark)


@contextmanager
def _writable(folder: bytes) -> Iterator[None]:
    mode = stat.S_IMODE(os.lstat(folder).st_mode)
    if mode & stat.S_IWUSR:
        yield
        return
    os.chmod(folder, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(folder, mode)


def _is_folder(path: bytes) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path
