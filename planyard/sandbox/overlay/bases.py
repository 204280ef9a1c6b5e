"""Frozen copies of a folder, which plans share as their lower layer. The live source never is one."""

import hashlib
import os
import secrets
import time
from functools import partial
from pathlib import Path

from planyard.sandbox import disk, shelves
from planyard.sandbox.files import drift
from planyard.sandbox.files.copying import copy
from planyard.sandbox.files.scan import Skip, walk


def borrow(source: bytes, skip: Skip | None, shelf: Path, token: Path) -> Path:
    """A copy of the source as it is now, made unless there is one. It stays for as long as the file `token` does.

    That file holds the stamps that the source had.
    """
    with shelves.using(shelf):
        name = _signature(source, skip) or _signature(source, skip) or secrets.token_hex(16)
        if not (shelf / name).with_suffix(shelves.TOKEN).exists():
            shelves.clear(shelves.unused_trees(shelf))
            draft = (shelf / "draft").with_suffix(shelves.TREE)
            stamps = drift.Stamps()
            try:
                copy(source, os.fsencode(draft), skip, note=partial(drift.note, stamps))
                # Written to while it was copied, so no later plan may take it for what the source was.
                name = name if name == _signature(source, skip) else secrets.token_hex(16)
                disk.flush_file_system(shelf)
                draft.rename((shelf / name).with_suffix(shelves.TREE))
            finally:
                disk.remove(draft)
            disk.save((shelf / name).with_suffix(shelves.TOKEN), stamps)
        os.link((shelf / name).with_suffix(shelves.TOKEN), token)
        return (shelf / name).with_suffix(shelves.TREE)


def _signature(source: bytes, skip: Skip | None) -> str | None:
    """Changes with anything in the folder. None, after a pause, if something changed so lately that it might not."""
    began, newest, digest = time.time_ns(), 0, hashlib.sha256()
    for path, found in walk(source, skip):
        digest.update(b"%s\0%d %d %d %d\0" % (path, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino))
        newest = max(newest, found.st_ctime_ns)
    tick = drift.tick(newest)
    if newest + tick < began:
        return digest.hexdigest()[:32]
    time.sleep(tick / drift.SECOND)
    return None
