"""Lays out one fleet's content in the store, and checks all that is read against its SHA-256.

An object is called `ROUND/SHA256`, and is compressed. Each `gc` begins a new round, so a name that it removes is
never written again. `plans/store_rounds.py` says why that makes it safe.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
import zstandard

from planyard.errors import StoreFailed
from planyard.parcels.objects import Objects

T = TypeVar("T")

KEPT = "kept"


class Lost(StoreFailed):
    """The store answers, but an object is missing or is not what was written."""


class Piece(NamedTuple):
    """Where a stretch of a file lies in an object."""

    object: str
    offset: int
    length: int


# A parcel's files by name.
Listing = dict[bytes, list[Piece]]


class Root(msgspec.Struct):
    """The object that a parcel's digest names. A long listing is stored like a file, so that little of it is resent."""

    # All the other objects that the parcel needs.
    objects: list[str]
    listing: bytes | list[Piece]


@dataclass(frozen=True)
class Content:
    """The part of a store that is one fleet's. Nothing outside it is read or changed."""

    objects: Objects
    fleet: str

    @property
    def prefix(self) -> str:
        return prefix_of(self.fleet)

    def put(self, name: str, content: bytes) -> None:
        self.objects.put(f"{self.prefix}/{name}", zstandard.compress(content, 1))

    def has(self, name: str) -> bool:
        return self.objects.has(f"{self.prefix}/{name}")

    def get(self, name: str) -> bytes:
        content = self._read(name)
        if content is None:
            hint = "check that every host's `store.url` names the store that it was sent to, and that only `gc` deletes"
            raise Lost(f"the store {self.objects.settings.url} lacks the object {self.prefix}/{name}", hint=hint)
        if hashlib.sha256(content).hexdigest() != name.partition("/")[2]:
            raise self.damaged(name)
        return content

    def root(self, digest: str) -> Root:
        return self.decoded(digest, self.get(digest), Root)

    def kept(self, round_: int) -> list[str]:
        """List the objects of earlier rounds that an upload in this round may rely on."""
        try:
            content = self._read(f"{round_}/{KEPT}")
        except Lost:  # uploads can do without it
            return []
        return content.decode().split() if content else []

    def note_kept(self, round_: int, names: Collection[str]) -> None:
        if names:
            listed = zstandard.ZstdCompressor(1, write_checksum=True).compress("\n".join(sorted(names)).encode())
            self.objects.put(f"{self.prefix}/{round_}/{KEPT}", listed)
        else:  # after a restore of the state database, an earlier round with this number may have left its list
            self.objects.delete([f"{self.prefix}/{round_}/{KEPT}"])

    def decoded(self, name: str, content: bytes, kind: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(content, type=kind)
        except msgspec.DecodeError as error:
            raise self.damaged(name) from error

    def damaged(self, name: str) -> StoreFailed:
        return Lost(
            f"the store {self.objects.settings.url} has a damaged object, {self.prefix}/{name}",
            hint="restore that object from a backup; or remove it and run `planyard gc`, after which a host that"
            " still has the content sends it again",
        )

    def _read(self, name: str) -> bytes | None:
        if (stored := self.objects.get(f"{self.prefix}/{name}")) is None:
            return None
        # As a stream, since a damaged header could ask for any amount of memory.
        stream = zstandard.ZstdDecompressor().decompressobj()
        try:
            content = stream.decompress(stored)
        except zstandard.ZstdError as error:
            raise self.damaged(name) from error
        if not stream.eof or stream.unused_data:
            raise self.damaged(name)
        return content


def prefix_of(fleet: str) -> str:
    return f"planyard-{fleet}"


def probe_of(key: str) -> str:
    """Return the name of the object with which the host that has this key tries the store."""
    return f"probe-{key}"


def name_of(round_: int, digest: bytes) -> str:
    return f"{round_}/{digest.hex()}"


def round_of(name: str) -> int:
    """Return the round in which an object, or a parcel with this digest, was sent."""
    return int(name.partition("/")[0])
