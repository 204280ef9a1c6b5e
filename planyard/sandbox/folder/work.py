"""Describes a plan's frozen work on a folder, with all that is needed to merge it where there is no sandbox."""

import hashlib
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from planyard import formats
from planyard.sandbox import already_made
from planyard.sandbox.files.store import OWN, Store
from planyard.sandbox.files.tree import Delta, Node, Tree, is_file
from planyard.sandbox.host import disk
from planyard.sandbox.portable import Parcel

# Each changed path's node before an apply, and after it.
Changes = dict[bytes, tuple[Node | None, Node | None]]


class Work(msgspec.Struct):
    """What a plan wants of a folder."""

    carried: Delta
    # Folders that setup made come along with what the plan put in them.
    folders: Tree
    # What the source is expected to hold at the wanted paths.
    origin: Tree
    # The files that setup changed before the plan did.
    changed_by_setup: list[bytes]
    left_out: list[bytes]
    warnings: list[str]

    @property
    def wanted(self) -> Delta:
        return {**self.folders, **self.carried}

    def note_of_rest(self, changed: Collection[bytes]) -> str | None:
        """Return the outcome's `already_made`, for an apply that changes only these of the wanted paths."""
        return already_made.encode({"": [at for at, path in enumerate(sorted(self.wanted)) if path not in changed]})

    def changes(self, note: str | None = None) -> Changes:
        """Return what an apply changed, given its outcome's `already_made`. It changes only what is as in `origin`."""
        wanted, rest = self.wanted, set(already_made.decode(note).get("", ()))
        return {path: (self.origin.get(path), wanted[path]) for at, path in enumerate(sorted(wanted)) if at not in rest}


def content_of(changes: Mapping[bytes, tuple[Node | None, Node | None]]) -> list[bytes]:
    """List the hashes of the files on both sides of these changes."""
    return sorted({node.data for both in changes.values() for node in both if node and is_file(node)})


def pack(work: Work, store: Store, folder: Path) -> Parcel:
    """Pack the work, with the files from before it too, which an undo and a revert need. `folder` is made afresh."""
    disk.remove(folder)
    folder.mkdir()
    store.export(content_of(work.changes()), folder)
    [content] = folder.iterdir()
    return {"work": msgspec.msgpack.encode(work), content.name: content}


def unpack(parcel: Path, record: Path, content: Path) -> None:
    """Save a parcel's work in the file `record`, and its files in the store's folder `content`."""
    [packed] = parcel.glob(f"*{OWN}")
    formats.of_file(packed)  # refuses a newer one
    work = (parcel / "work").read_bytes()
    # A batch gathers its plans' packs in one folder, where equal names must mean equal content.
    own = disk.make_folder(content) / f"{hashlib.sha256(work).hexdigest()[:16]}-{packed.name}"
    draft = shutil.copyfile(packed, content / "draft")
    disk.flush([draft])
    draft.replace(own)
    disk.flush([content])
    disk.write(record, work)
