"""Carries the Git LFS files of a plan's own commits, which no server has yet."""

import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from planyard.sandbox.files.moving.unpacking import take
from planyard.sandbox.git.moving.records import LARGE
from planyard.sandbox.git.plumbing import lfs, packs
from planyard.sandbox.git.plumbing.objects import blob_sizes, read_blobs
from planyard.sandbox.git.plumbing.permissions import Sharing
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.host import disk

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n")
_POINTER_BYTES = 1024


def pack(git: Git, repository: Repository, written: Collection[Path], folder: Path) -> Iterator[Path]:
    """Put in the folder the LFS files that these git packs point to, and yield each."""
    if not _may_use_lfs(repository):
        return
    ids = [each.encode() for file in written for each in packs.objects_in_pack(git, file)]
    small = [blob for blob, size in blob_sizes(git, ids).items() if size <= _POINTER_BYTES]
    names = {found[1].decode() for text in read_blobs(git, small).values() if (found := _POINTER.match(text))}
    store = lfs.store(repository.git) if names else folder
    for name in sorted(names):
        if (file := store / name[:2] / name[2:4] / name).exists():
            take(file, own := folder / f"{LARGE}-{name}")
            yield own


def unpack(repository: Repository, parcel: Path) -> None:
    """Add a parcel's LFS files to the repository."""
    if large := list(parcel.glob(f"{LARGE}-*")):
        store, sharing = lfs.store(repository.git), Sharing.of(repository.git)
        for file in large:
            name = file.name.removeprefix(f"{LARGE}-")
            if not (own := store / name[:2] / name[2:4] / name).exists():
                _put(file, own, sharing)


def _put(file: Path, own: Path, sharing: Sharing | None) -> None:
    made = [folder for folder in own.parents if not folder.exists()]
    own.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=own.parents[3], prefix="planyard-") as folder:
        draft = Path(shutil.copyfile(file, Path(folder, "copy")))
        if sharing:
            sharing.apply(draft, *made)
        disk.flush([draft])
        draft.replace(own)


def _may_use_lfs(repository: Repository) -> bool:
    """Say, without running git, whether the repository has LFS files or a setting that puts them elsewhere."""
    return (repository.common / "lfs").exists() or b"[lfs]" in (repository.common / "config").read_bytes().lower()
