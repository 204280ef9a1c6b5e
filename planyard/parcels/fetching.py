"""Writes a parcel's files into a folder, downloading each of its objects once."""

import hashlib
import os
from collections import defaultdict
from functools import partial
from pathlib import Path

from planyard.parcels.content import Content, Listing, Piece
from planyard.parcels.transfers import Transfers


def is_plain(name: bytes) -> bool:
    """Say whether a name is a relative path that stays below its folder."""
    return b"\0" not in name and {b"", b".", b".."}.isdisjoint(name.split(b"/"))


def fetch(content: Content, digest: str, folder: Path) -> dict[bytes, Piece]:
    """Write the files, and return by hash where their chunks lie in the store. Raises StoreFailed."""
    listing = _listing(content, digest)
    if not all(map(is_plain, listing)):
        raise content.damaged(digest)
    folder.mkdir(parents=True, exist_ok=True)
    wanted: dict[str, list[tuple[Piece, Path, int]]] = defaultdict(list)
    for name, pieces in listing.items():
        file, position = _new_file(folder, os.fsdecode(name)), 0
        for piece in pieces:
            wanted[piece.object].append((piece, file, position))
            position += piece.length
    found: dict[bytes, Piece] = {}

    def download(name: str) -> None:
        whole = content.get(name)
        for piece, file, position in wanted[name]:
            chunk = _cut(content, whole, piece)
            with file.open("r+b") as stream:
                stream.seek(position)
                stream.write(chunk)
            found[hashlib.sha256(chunk).digest()] = piece

    with Transfers() as transfers:
        for each in wanted:
            transfers.begin(partial(download, each))
    return found


def _listing(content: Content, digest: str) -> Listing:
    stored = content.root(digest).listing
    if not isinstance(stored, bytes):
        stored = b"".join(_cut(content, content.get(piece.object), piece) for piece in stored)
    return content.decoded(digest, stored, Listing)


def _cut(content: Content, whole: bytes, piece: Piece) -> bytes:
    if len(chunk := whole[piece.offset : piece.offset + piece.length]) != piece.length:
        raise content.damaged(piece.object)
    return chunk


def _new_file(folder: Path, name: str) -> Path:
    """Make an empty file in place of any that is there. No link is followed, and none is written through."""
    for above in reversed(Path(name).parents[:-1]):
        if (folder / above).is_symlink():
            (folder / above).unlink()
        (folder / above).mkdir(exist_ok=True)
    (folder / name).unlink(missing_ok=True)
    (folder / name).touch(exist_ok=False)
    return folder / name
