"""Cuts content into chunks at places that the content itself decides, so that an edit changes few of them."""

import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from pyfastcdc import FastCDC

# A chunk of at least this size is an object by itself. Smaller ones, such as small files, share an object.
SMALLEST = 64 << 10
_USUAL, _LARGEST = 256 << 10, 1 << 20
# File systems stamp files by a clock that ticks this slowly, and some in whole seconds.
_TICK_NS, _SECOND_NS = 20_000_000, 1_000_000_000


def chunks_of(stream: BinaryIO, size: int) -> Iterator[bytes]:
    if size > SMALLEST:
        cutter = FastCDC(_USUAL, min_size=SMALLEST, max_size=_LARGEST)
        yield from (bytes(chunk.data) for chunk in cutter.cut_stream(stream))
    elif content := stream.read():
        yield content


def stamp_of(name: str, found: os.stat_result) -> str:
    """Return a text that stays the same only while a file's content does.

    A large record that plans share by hard links is never rewritten, and each new link would change its ctime. Its
    name stands in for that, as records that arrive from another host keep their old times and may reuse inodes.
    """
    changed = ascii(name) if found.st_nlink > 1 and found.st_size > SMALLEST else found.st_ctime_ns
    return f"{found.st_dev} {found.st_ino} {found.st_size} {found.st_mtime_ns} {changed}"


def has_settled(found: os.stat_result) -> bool:
    """Say whether a write from now on would change the file's stamp. For a large file, that is worth a tick's wait."""
    tick = _TICK_NS if found.st_mtime_ns % _SECOND_NS else 2 * _SECOND_NS
    left = found.st_mtime_ns + tick - time.time_ns()
    if 0 < left <= _TICK_NS and found.st_size > 16 * _LARGEST:
        time.sleep(left / _SECOND_NS)
        return True
    return left <= 0
