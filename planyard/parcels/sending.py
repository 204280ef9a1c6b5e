"""Uploads what the store lacks of one parcel."""

import hashlib
import io
import os
import random
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from planyard.parcels import chunking
from planyard.parcels.content import Content, Piece, Root, name_of
from planyard.parcels.index import Chunks, Index
from planyard.parcels.transfers import Transfers

_PACK_BYTES = 1 << 20
# So many of the objects that a parcel relies on are looked for, in case someone has emptied the store.
_SAMPLES = 2


class Vanished(Exception):
    """The store lacks an object that the index says it has."""


class Sending:
    """One upload of one parcel, in a round of the store."""

    def __init__(self, content: Content, index: Index, round_: int) -> None:
        self._content, self._index, self._round = content, index, round_
        self._transfers = Transfers()
        # By hash, the chunks that were in the store already, those sent now, and those that wait to fill a pack.
        self._found: dict[bytes, Piece] = {}
        self._sent: dict[bytes, Piece] = {}
        self._waiting: dict[bytes, bytes] = {}
        self._waiting_bytes = 0
        self._read: dict[str, Chunks] = {}

    def run(self, parcel: Mapping[str, Path | bytes]) -> str:
        """Return the parcel's digest, once all of it is in the store. Raises Vanished."""
        with self._transfers:
            files = {os.fsencode(name): self._add(parcel[name]) for name in sorted(parcel)}
            self._send_pack()
            listing = msgspec.msgpack.encode({name: self._pieces(chunks) for name, chunks in files.items()})
            stored = self._add(listing) if len(listing) > chunking.SMALLEST else None
            self._send_pack()
            old, new = ({each.object for each in pieces.values()} for pieces in (self._found, self._sent))
            root = msgspec.msgpack.encode(Root(sorted(old | new), self._pieces(stored) if stored else listing))
            digest = name_of(self._round, hashlib.sha256(root).digest())
            # No order is needed, as nobody learns the digest until all have ended.
            self._transfers.begin(partial(self._content.put, digest, root))
            for name in random.sample(sorted(old), min(len(old), _SAMPLES)):
                self._transfers.begin(partial(self._check, name))
        self._index.learn(self._round, new, self._sent, self._read)
        return digest

    def _add(self, file: Path | bytes) -> Chunks:
        if isinstance(file, bytes):
            return self._add_chunks(chunking.chunks_of(io.BytesIO(file), len(file)))
        known = self._index.chunks(chunking.stamp_of(file.name, file.stat()))
        if known and all(self._is_known(digest, length) for digest, length in known):
            return known
        with file.open("rb") as stream:
            found = os.fstat(stream.fileno())
            has_settled = chunking.has_settled(found)
            chunks = self._add_chunks(chunking.chunks_of(stream, found.st_size))
        if chunks and has_settled:
            self._read[chunking.stamp_of(file.name, found)] = chunks
        return chunks

    def _add_chunks(self, chunks: Iterable[bytes]) -> Chunks:
        return [(self._add_chunk(chunk), len(chunk)) for chunk in chunks]

    def _add_chunk(self, chunk: bytes) -> bytes:
        digest = hashlib.sha256(chunk).digest()
        if self._is_known(digest, len(chunk)):
            return digest
        if len(chunk) >= chunking.SMALLEST:
            self._sent[digest] = Piece(name := name_of(self._round, digest), 0, len(chunk))
            self._transfers.begin(partial(self._put_unless_there, name, chunk))
        else:
            self._waiting[digest] = chunk
            self._waiting_bytes += len(chunk)
            if self._waiting_bytes >= _PACK_BYTES:
                self._send_pack()
        return digest

    def _is_known(self, digest: bytes, length: int) -> bool:
        if digest in self._found or digest in self._sent or digest in self._waiting:
            return True
        if piece := self._index.find(self._round, digest, length):
            self._found[digest] = piece
        return piece is not None

    def _send_pack(self) -> None:
        """Send the small chunks that wait, as one object."""
        if not self._waiting:
            return
        pack, offset = b"".join(self._waiting.values()), 0
        name = name_of(self._round, hashlib.sha256(pack).digest())
        for digest, chunk in self._waiting.items():
            self._sent[digest] = Piece(name, offset, len(chunk))
            offset += len(chunk)
        self._waiting, self._waiting_bytes = {}, 0
        self._transfers.begin(partial(self._content.put, name, pack))

    def _pieces(self, chunks: Chunks) -> list[Piece]:
        return [self._sent.get(digest) or self._found[digest] for digest, _ in chunks]

    def _put_unless_there(self, name: str, chunk: bytes) -> None:
        if not self._content.has(name):  # another host may have sent it in this round
            self._content.put(name, chunk)

    def _check(self, name: str) -> None:
        if not self._content.has(name):
            raise Vanished
