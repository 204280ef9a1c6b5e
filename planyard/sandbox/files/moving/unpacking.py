"""Turns a parcel's pieces back into a sandbox's records, on top of the start that this host has made."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from planyard import formats
from planyard.sandbox.files.baseline import Baseline
from planyard.sandbox.files.listing import Listing
from planyard.sandbox.files.moving import pieces
from planyard.sandbox.files.moving.pieces import LEFT_BEHIND, Piece
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.files.store import SHARED
from planyard.sandbox.files.tree import Delta, Node, Patched, folders_above, is_folder
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START

_NEW_FOLDER = Node(stat.S_IFDIR | 0o755)


class Unpacker:
    """A reader of the parcel in `folder`."""

    def __init__(self, sandbox: FileSandbox, folder: Path) -> None:
        self.sandbox, self.folder = sandbox, folder

    @cached_property
    def pieces(self) -> list[Piece]:
        """The pieces, of which the first is the start's."""
        return list(pieces.in_order(self.folder))

    def take_content(self) -> None:
        """Put the parcel's content in the sandbox's store. All counts as the start's, as the plan begins with it."""
        store = self.sandbox.store
        for pack in self.folder.glob(f"*{pieces.PACK}"):
            take(pack, store.folder / formats.file_name(pack.stem, SHARED))
        store.share(store.folder)
        self.keep(content for piece in self.pieces for content in piece.content)

    def keep(self, contents: Iterable[bytes]) -> list[bytes]:
        """Store each content, and return their digests."""
        draft, digests = self.sandbox.records / "arriving", []
        with self.sandbox.store.adding(of_start=True) as keep:
            for content in contents:
                draft.write_bytes(content)
                digests.append(keep(os.fsencode(draft)))
        draft.unlink(missing_ok=True)
        return digests

    def write_snapshots(self) -> dict[str, list[bytes]]:
        """Save every snapshot and baseline. Returns, for each snapshot, the paths whose changes stayed behind."""
        records, lost = self.sandbox.records, {}
        for piece, snapshot in self._snapshots():
            lost[piece.name] = sorted(path for path, node in snapshot.items() if node == LEFT_BEHIND)
            carried = {path: node for path, node in snapshot.items() if node != LEFT_BEHIND}
            if piece.name != START or piece.baseline:
                disk.save(records / f"{piece.name}.files", carried)
            if piece.baseline:
                disk.save(records / f"{piece.name}.base", piece.baseline)
        return lost

    def _snapshots(self) -> Iterator[tuple[Piece, Delta]]:
        snapshot: Delta = {}
        for piece in self.pieces:
            for path in piece.dropped:
                snapshot.pop(path, None)
            snapshot |= piece.changed
            yield piece, snapshot


def fit_records(sandbox: FileSandbox) -> None:
    """Make each snapshot and baseline a whole tree on the start as it is now."""
    start = sandbox.files.start
    for file in sandbox.records.glob("*.files"):
        if (new := fitted(start, old := disk.load(file, Delta))) != old:
            disk.save(file, new)
    for file in sandbox.records.glob("*.base"):
        saved = disk.load(file, Baseline)
        if (baseline := Baseline(_emptied(start, saved.origin), fitted(start, saved.start), saved.marked)) != saved:
            disk.save(file, baseline)


def fitted(start: Listing, changes: Delta) -> Delta:
    """Return changes that were made to another host's start, as changes to this one.

    A folder that has gone takes with it this host's own files there, and each name gets the folders above it.
    """
    tree = Patched(start, whole := _emptied(start, changes))
    above = folders_above(path for path, node in changes.items() if node)
    whole |= {path: _NEW_FOLDER for path in above if path not in tree}
    return {path: node for path, node in whole.items() if node != start.get(path)}


def _emptied(start: Listing, changes: Delta) -> Delta:
    gone = (path for path, node in changes.items() if not is_folder(node) and is_folder(start.get(path)))
    return {**dict.fromkeys(below for path in gone for below in start.below(path)), **changes}


def take(file: Path, own: Path) -> None:
    """Give a parcel's file a second name, by a copy if it is on another file system."""
    own.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, own)
    except FileExistsError:
        pass
    except OSError:
        shutil.copyfile(file, own)
