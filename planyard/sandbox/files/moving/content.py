"""Copies stored content into packs for a parcel, so that the same content gives the same packs in every plan."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import Path

from planyard.sandbox.files import shared_content
from planyard.sandbox.files.moving.pieces import PACK
from planyard.sandbox.files.store import Store
from planyard.sandbox.host import disk

_LITTLE_BYTES = 256 << 10
# The start of a source that has changed in one file differs from the last in one or two packs of about this size.
_PACK_BYTES = 4 << 20


def is_little(store: Store, digests: Collection[bytes]) -> bool:
    return all(total <= _LITTLE_BYTES for total in accumulate(map(store.size, digests)))


def export(store: Store, digests: Collection[bytes], folder: Path, shared: Path | None) -> Iterator[Path]:
    """Write packs in the folder, and yield them. Given a source's `shared` folder, its plans have one copy of each."""
    bits = (sum(map(store.size, digests)) // _PACK_BYTES).bit_length()
    groups = defaultdict(list)
    for digest in sorted(digests):
        groups[int.from_bytes(digest[:4]) >> (32 - bits)].append(digest)
    for group in groups.values():
        pack = folder / (hashlib.sha256(b"".join(group)).hexdigest() + PACK)
        if shared:
            with shared_content.using(shared):
                _share(store, group, pack, shared / pack.name)
        elif not pack.exists():
            _write(store, group, pack)
        yield pack


def _share(store: Store, digests: list[bytes], own: Path, shared: Path) -> None:
    own.unlink(missing_ok=True)
    if shared.exists():
        os.link(shared, own)
    else:
        _write(store, digests, own)
        os.link(own, shared)


def _write(store: Store, digests: list[bytes], pack: Path) -> None:
    disk.remove(drafts := pack.with_name("drafts"))
    drafts.mkdir()
    store.export(digests, drafts)
    [draft] = drafts.iterdir()
    disk.flush([draft])
    draft.rename(pack)
    drafts.rmdir()
