"""Carries the Git LFS files that a pack points at, from one repository's store of them to another's."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from planyard.sandbox.git.plumbing import lfs
from planyard.sandbox.git.plumbing.objects import blob_sizes, read_blobs
from planyard.sandbox.git.plumbing.packs import objects_in_pack
from planyard.sandbox.git.plumbing.runner import Git

# Git LFS takes no larger file for a pointer.
_LARGEST_POINTER = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


def named_in(git: Git, packs: Iterable[Path]) -> list[Path]:
    """Return the large files that these packs point at, where the repository has them."""
    ids = [name.encode() for pack in packs for name in objects_in_pack(git, pack)]
    small = [blob for blob, size in blob_sizes(git, ids).items() if size < _LARGEST_POINTER] if ids else []
    found = filter(None, map(_POINTER.match, read_blobs(git, small).values())) if small else ()
    if not (names := {pointer[1].decode() for pointer in found}):
        return []
    store = lfs.store(git)
    return [file for name in sorted(names) if (file := _place(store, name)).exists()]


def add(git: Git, folder: Path) -> None:
    """Add the files of a folder, which are named by their content, to the repository's large files."""
    if not folder.exists():
        return
    store = lfs.store(git)
    for file in folder.iterdir():
        if not (place := _place(store, file.name)).exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            # Git LFS clears this folder of what a killed process has left.
            (drafts := store.with_name("tmp")).mkdir(exist_ok=True)
            draft = drafts / f"{file.name}-{os.urandom(8).hex()}"
            shutil.copyfile(file, draft)
            draft.replace(place)


def _place(store: Path, name: str) -> Path:
    return store / name[:2] / name[2:4] / name
