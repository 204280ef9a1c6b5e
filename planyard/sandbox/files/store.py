"""Stores the content of files by hash, in packs, so that many files cost one write and one fsync.

A pack is its contents end to end, a sorted table of SHA-256, offset and size, and that table's length in eight
bytes. Packs of a plan's start are content that the plans on one source share, and each plan holds hard links to
those it needs; a shared pack with one link is unused.
"""

import hashlib
import os
import secrets
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import BinaryIO

from planyard import formats
from planyard.errors import PlanyardError
from planyard.sandbox.files import first_format, shared_content
from planyard.sandbox.files.scan import Digester, digest_of, open_file
from planyard.sandbox.host import disk

CHUNK = 1 << 20
SHARED, OWN = ".base", ".pack"

_Index = dict[bytes, tuple[int, int]]
_Place = tuple[Path, int, int]
_ROW = struct.Struct(">32sQQ")
# A longer table is searched where it lies, as few of its rows will be wanted.
_ROWS_READ = 256
# Given the bytes about to be stored and the file that needs them, raises if there is no room.
Quota = Callable[[int, bytes], None]


class Store:
    """A folder of packs that holds one sandbox's content."""

    def __init__(self, folder: Path, quota: Quota | None = None) -> None:
        self.folder = folder
        self._quota = quota

    @cached_property
    def _places(self) -> "_Places":
        return _Places(self.folder.iterdir())

    def size(self, digest: bytes) -> int:
        return self._places[digest][2]

    def is_of_start(self, digest: bytes) -> bool:
        """Say whether some content was stored for a start, an origin or an install, and not for the plan's work."""
        return self._places[digest][0].suffix == SHARED

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Yield stored content piece by piece, and raise an error at its end if it does not match its hash."""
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
        with (folder / formats.file_name("content", OWN)).open("xb") as pack:
            for digest in digests:
                index[digest] = (pack.tell(), self.size(digest))
                pack.writelines(self.chunks(digest))
            pack.write(_ending(index))

    def share(self, *others: Path, with_work: bool = False) -> None:
        """Link to the packs of the start in other stores' folders, and `with_work` to those of their snapshots too."""
        for other, suffix in product(others, (SHARED, OWN) if with_work else (SHARED,)):
            for pack in other.glob(f"*{suffix}"):
                if not (self.folder / pack.name).exists():
                    os.link(pack, self.folder / pack.name)
        disk.flush([self.folder])
        vars(self).pop("_places", None)

    @contextmanager
    def adding(self, shared: Path | None = None, *, of_start: bool = False) -> Iterator[Digester]:
        """Give a function that stores a file and returns its hash. All is durable once the block ends."""
        with ExitStack() as stack:
            of_others = _Places(())
            if shared:
                stack.enter_context(shared_content.using(shared))
                of_others = _Places(shared.iterdir())
            draft = self.folder / "draft"
            stack.callback(draft.unlink, missing_ok=True)
            draft.unlink(missing_ok=True)
            # The start is shared between plans, and is no part of what the limit counts.
            of_start = of_start or shared is not None
            quota = None if of_start else self._quota
            # A start must not rely on the plan's own packs, as one that passes the limit is removed again.
            held = _Places(self.folder.glob(f"*{SHARED}")) if of_start else self._places
            packer = _Packer(stack.enter_context(draft.open("xb")), held, of_others, quota)
            yield packer.keep
            for pack in packer.borrowed:
                os.link(pack, self.folder / pack.name)
            if packer.index:
                packer.finish()
                pack = draft.rename(self.folder / formats.file_name(secrets.token_hex(8), SHARED if of_start else OWN))
                if shared:
                    os.link(pack, shared / pack.name)
            if packer.index or packer.borrowed:
                disk.flush([self.folder])
                vars(self).pop("_places", None)


class _Places:
    """An index of where in some packs each content lies."""

    def __init__(self, packs: Iterable[Path]) -> None:
        self._read: dict[bytes, _Place] = {}
        self._tables: dict[Path, bytes] = {}
        for pack in packs:
            if pack.suffix in {SHARED, OWN}:
                number = formats.of_file(pack)
                with pack.open("rb", buffering=0) as file:
                    end = file.seek(-8, os.SEEK_END)
                    length = int.from_bytes(file.read(8))
                    table = os.pread(file.fileno(), length, end - length)
                if (index := first_format.pack_index(number, table)) is not None:
                    table = _table(index)
                if len(table) > _ROWS_READ * _ROW.size:
                    self._tables[pack] = table
                else:
                    self._read |= {digest: (pack, offset, size) for digest, offset, size in _ROW.iter_unpack(table)}

    def find(self, digest: bytes) -> _Place | None:
        for pack, table in () if digest in self._read else self._tables.items():
            row = _ROW.size * bisect_left(range(0, len(table), _ROW.size), digest, key=lambda at: table[at : at + 32])
            if table.startswith(digest, row):
                _, offset, size = _ROW.unpack_from(table, row)
                return pack, offset, size
        return self._read.get(digest)

    def __getitem__(self, digest: bytes) -> _Place:
        if place := self.find(digest):
            return place
        raise KeyError(digest)


class _Packer:
    """A writer of one new pack, which leaves out what the plan holds or can borrow from other plans."""

    def __init__(self, file: BinaryIO, held: _Places, of_others: _Places, quota: Quota | None) -> None:
        self.index: _Index = {}
        self.borrowed: set[Path] = set()
        self._file, self._held, self._of_others, self._quota = file, held, of_others, quota

    def keep(self, path: bytes) -> bytes:
        with open_file(path) as source:
            size = os.fstat(source.fileno()).st_size
            small = source.read() if size <= CHUNK else None
            digest = digest_of(path) if small is None else hashlib.sha256(small).digest()
            if digest in self.index or self._held.find(digest):
                return digest
            if place := self._of_others.find(digest):
                self.borrowed.add(place[0])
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


def _table(index: _Index) -> bytes:
    return b"".join(_ROW.pack(digest, *index[digest]) for digest in sorted(index))


def _ending(index: _Index) -> bytes:
    table = _table(index)
    return table + len(table).to_bytes(8)
