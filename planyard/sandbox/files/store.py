"""File content by hash, in packs: many files cost one write and one fsync.

A pack is its contents end to end, a MessagePack map from SHA-256 to offset and size, and that map's length in eight
bytes. Packs of a plan's start lie on a shelf that the plans on one source share, and each plan holds hard links to
those it needs; a shelved pack with one link is unused.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec

from planyard.errors import PlanyardError
from planyard.sandbox import disk, shelves
from planyard.sandbox.files.scan import Digester, digest_of, open_file

CHUNK = 1 << 20
SHARED, OWN = ".base", ".pack"

_Index = dict[bytes, tuple[int, int]]
_Places = dict[bytes, tuple[Path, int, int]]
# Given the bytes about to be stored and the file that needs them, raises if there is no room.
Quota = Callable[[int, bytes], None]


class Store:
    """One sandbox's content."""

    def __init__(self, folder: Path, quota: Quota) -> None:
        self.folder = folder
        self._quota = quota

    @cached_property
    def _places(self) -> _Places:
        return _read_packs(self.folder)

    def size(self, digest: bytes) -> int:
        return self._places[digest][2]

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        pack, offset, size = self._places[digest]
        check = hashlib.sha256()
        with pack.open("rb", buffering=0) as file:
            for start in range(0, size, CHUNK):
                chunk = os.pread(file.fileno(), min(CHUNK, size - start), offset + start)
                check.update(chunk)
                yield chunk
        if check.digest() != digest:
            raise PlanyardError(f"saved content in {pack} is damaged", hint="check the disk that holds the yard")

    def export(self, digests: Iterable[bytes], folder: Path) -> None:
        """Copy this content to another store. A link to the packs would keep all else that they hold."""
        index: _Index = {}
        with (folder / f"content{OWN}").open("xb") as pack:
            for digest in digests:
                index[digest] = (pack.tell(), self.size(digest))
                pack.writelines(self.chunks(digest))
            pack.write(_ending(index))

    @contextmanager
    def adding(self, shelf: Path | None = None, *, of_start: bool = False) -> Iterator[Digester]:
        """Gives a function that stores a file and returns its hash. All is durable once the block ends."""
        with ExitStack() as stack:
            shelved: _Places = {}
            if shelf:
                stack.enter_context(shelves.using(shelf))
                shelved = _read_packs(shelf)
            draft = self.folder / "draft"
            stack.callback(draft.unlink, missing_ok=True)
            draft.unlink(missing_ok=True)
            # The start is shared between plans, and is no part of what the limit counts.
            of_start = of_start or shelf is not None
            quota = None if of_start else self._quota
            packer = _Packer(stack.enter_context(draft.open("xb")), self._places, shelved, quota)
            yield packer.keep
            for pack in packer.borrowed:
                os.link(pack, self.folder / pack.name)
            if packer.index:
                packer.finish()
                pack = draft.rename(self.folder / (secrets.token_hex(8) + (SHARED if of_start else OWN)))
                if shelf:
                    os.link(pack, shelf / pack.name)
            if packer.index or packer.borrowed:
                disk.flush([self.folder])
                del self._places


class _Packer:
    def __init__(self, file: BinaryIO, held: _Places, shelved: _Places, quota: Quota | None) -> None:
        self.index: _Index = {}
        self.borrowed: set[Path] = set()
        self._file, self._held, self._shelved, self._quota = file, held, shelved, quota

    def keep(self, path: bytes) -> bytes:
        with open_file(path) as source:
            size = os.fstat(source.fileno()).st_size
            small = source.read() if size <= CHUNK else None
            digest = digest_of(path) if small is None else hashlib.sha256(small).digest()
            if digest in self._held or digest in self.index:
                return digest
            if digest in self._shelved:
                self.borrowed.add(self._shelved[digest][0])
                return digest
            offset = self._file.tell()
            if self._quota:
                self._quota(offset + size, path)
            if small is None:
                digest = self._stream(source, size)
            else:
                self._file.write(small)
        self.index[digest] = (offset, self._file.tell() - offset)
        return digest

    def _stream(self, source: BinaryIO, size: int) -> bytes:
        # Hashed again and cut at its first size, as the file may be growing.
        stored = hashlib.sha256()
        for start in range(0, size, CHUNK):
            chunk = source.read(min(CHUNK, size - start))
            stored.update(chunk)
            self._file.write(chunk)
        return stored.digest()

    def finish(self) -> None:
        self._file.write(_ending(self.index))
        self._file.flush()
        disk.fsync(self._file.fileno())


def _ending(index: _Index) -> bytes:
    encoded = msgspec.msgpack.encode(index)
    return encoded + len(encoded).to_bytes(8)


def _read_packs(folder: Path) -> _Places:
    places: _Places = {}
    for pack in folder.iterdir():
        if pack.suffix in {SHARED, OWN}:
            with pack.open("rb") as file:
                file.seek(-8, os.SEEK_END)
                length = int.from_bytes(file.read(8))
                file.seek(-8 - length, os.SEEK_END)
                index = msgspec.msgpack.decode(file.read(length), type=_Index)
            places.update({digest: (pack, *place) for digest, place in index.items()})
    return places
