"""Writes and reads `Applied.already_made`, which says which of a plan's frozen changes the source had already.

The journal and then the plan's row keep it, so any host can tell from the frozen work just what the plan itself
changed. It holds only tables' names and positions, compressed, and never a path or a row.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise

import msgspec


def encode(positions: Mapping[str, Iterable[int]]) -> str | None:
    """Pack positions in the plan's lists of changes, by the lists' names. Returns None if there are none."""
    # The gaps between positions repeat, so they compress far better than the positions do.
    gaps = {name: [at - last for last, at in pairwise([0, *sorted(each)])] for name, each in positions.items()}
    if not (gaps := {name: each for name, each in gaps.items() if each}):
        return None
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(gaps))).decode()


def decode(note: str | None) -> dict[str, list[int]]:
    """Return the positions that `encode` was given, in order."""
    if not note:
        return {}
    gaps = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(note)), type=dict[str, list[int]])
    return {name: list(accumulate(each)) for name, each in gaps.items()}
