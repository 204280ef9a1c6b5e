"""Reads a folder into a manifest, with one `lstat` a name, and no read of a file whose stamp is known."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from io import FileIO
from operator import attrgetter
from pathlib import Path

import msgspec

from planyard.sandbox.files.tree import TEMPORARY, Node, Tree, is_special, join
from planyard.sandbox.host import disk

# Size, mtime, ctime (since a tool can set mtime back) and inode.
Stamp = tuple[int, int, int, int]
Skip = Callable[[bytes, bool], bool]
Digester = Callable[[bytes], bytes]
Names = Iterator[tuple[bytes, os.stat_result]]

stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


class Manifest(msgspec.Struct):
    """A tree, with a stamp for each name that cannot change without its stamp changing."""

    tree: Tree = {}
    stamps: dict[bytes, Stamp] = {}


def walk(root: bytes, skip: Skip | None = None, below: bytes = b"") -> Names:
    """Yield each name from `below` down, folders before their content. A name that vanishes meanwhile is left out."""
    paths = [below]
    prefix = root + b"/"
    while paths:
        path = paths.pop()
        try:
            found = os.lstat(prefix + path if path else root)
            is_folder = stat.S_ISDIR(found.st_mode)
            if skip and path and skip(path, is_folder):
                continue
            yield path, found
            if is_folder:
                inside = path + b"/" if path else b""
                paths += [inside + name for name in os.listdir(prefix + path) if not name.startswith(TEMPORARY)]
        except (FileNotFoundError, NotADirectoryError):
            continue


def topmost(root: bytes, matches: Skip) -> list[bytes]:
    """List the names in a folder that match, without looking inside those."""
    found = []

    def note(path: bytes, is_folder: bool) -> bool:  # noqa: FBT001
        if is_match := matches(path, is_folder):
            found.append(path)
        return is_match

    for _ in walk(root, note):
        pass
    return found


def scan(root: bytes, names: Names, known: Manifest, keep: Digester, now: int) -> Manifest:
    """Read these names into a manifest, passing each file whose stamp is not `known` to `keep`.

    `now` is the file system's clock before the walk, since a file changed in that tick could change again unseen.
    """
    seen = Manifest()
    for path, found in names:
        if is_special(found.st_mode):
            continue
        stamp = stamp_of(found)
        if found.st_ctime_ns < now:
            seen.stamps[path] = stamp
        if stat.S_ISREG(found.st_mode) and known.stamps.get(path) == stamp:
            seen.tree[path] = Node(found.st_mode, known.tree[path].data)
            continue
        try:
            seen.tree[path] = node_of(join(root, path), found.st_mode, keep)
        except FileNotFoundError:
            if os.path.lexists(join(root, path)):
                raise
            seen.stamps.pop(path, None)
    return seen


def wait_for_the_next_tick(own: Path) -> int:
    """Wait briefly for the file system's clock to move on, and return it. Files of the current tick get no stamp."""
    began, deadline = disk.clock(own), time.monotonic() + 0.02
    while (now := disk.clock(own)) == began and time.monotonic() < deadline:
        time.sleep(0.001)
    return now


def open_file(path: bytes) -> FileIO:
    """Open a regular file, though it may have just become a symlink or a pipe."""
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0)


def digest_of(path: bytes) -> bytes:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").digest()


def node_of(path: bytes, mode: int, digest: Digester = digest_of) -> Node:
    if stat.S_ISLNK(mode):
        return Node(stat.S_IFLNK, os.readlink(path))
    return Node(mode, digest(path) if stat.S_ISREG(mode) else b"")


def look(path: bytes, digest: Digester = digest_of) -> Tree:
    """Return all that is at and below a path right now, which is empty if nothing is there."""
    return {name: node_of(join(path, name), found.st_mode, digest) for name, found in walk(path)}
