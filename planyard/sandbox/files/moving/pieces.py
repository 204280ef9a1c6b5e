"""Defines the pieces of which a file sandbox's parcel is made. Each holds what one snapshot adds to those before it."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from planyard.sandbox.files.baseline import Baseline
from planyard.sandbox.files.tree import Delta, Node
from planyard.sandbox.host import disk

SUFFIX = ".piece"
# The ending of a pack of content. No store reads one that is named so.
PACK = ".content"
# It stands for the plan's change to a file that stays behind.
LEFT_BEHIND = Node(0)


class Piece(msgspec.Struct, omit_defaults=True):
    """One snapshot, as the entries in which it differs from the snapshot of the piece before."""

    name: str
    changed: Delta = {}
    dropped: list[bytes] = []
    baseline: Baseline | None = None
    # Content that is too little for a pack of its own.
    content: list[bytes] = []
    # Only the start has these: what setup made, the topmost names that stay behind, and whether setup or `include`
    # wrote to any such name.
    by_setup: Delta = {}
    withheld: list[bytes] = []
    has_withheld_setup: bool = False
    # What the strategy adds.
    own: bytes = b""


def encoded(record: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(record), level=1)


def decoded(content: bytes, kind: type[disk.T]) -> disk.T:
    return msgspec.msgpack.decode(zlib.decompress(content), type=kind)


def in_order(parcel: Path) -> Iterator[Piece]:
    """Yield a parcel's pieces, oldest first."""
    for file in sorted(parcel.glob(f"*{SUFFIX}"), key=lambda file: int(file.stem)):
        yield decoded(file.read_bytes(), Piece)
