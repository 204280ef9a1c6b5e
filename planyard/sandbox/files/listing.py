"""Holds a large tree with its stamps, so that loading it and finding what has moved builds no object for each name."""

import os
import stat
import struct
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Self

import msgspec

from planyard.sandbox.files import scanners
from planyard.sandbox.files.scan import Manifest, Names, Skip, Stamp, stamp_of, walk
from planyard.sandbox.files.stamps import STAMP
from planyard.sandbox.files.tree import (
    TEMPORARY,
    LazyTree,
    Node,
    Tree,
    folders_above,
    is_file,
    is_folder,
    is_special,
    join,
    parent,
)
from planyard.sandbox.host import disk

# A listing as it is saved.
Columns = tuple[list[bytes], bytes, bytes, dict[bytes, bytes]]

_NODE = struct.Struct("<I32s")
# It matches nothing, so its name is looked at every time.
_NO_STAMP = STAMP.pack(-1, 0, 0, 0)
# By the second byte of a mode.
_IS_FOLDER = bytes(stat.S_ISDIR(byte << 8) for byte in range(256))
# So many names are compared at once.
_RUN = 128


class Listing(LazyTree):
    """A tree kept as sorted paths, a stamp and a node of fixed width for each, and the targets of the symlinks."""

    def __init__(
        self,
        paths: list[bytes] | None = None,
        stamps: bytes = b"",
        nodes: bytes = b"",
        targets: dict[bytes, bytes] | None = None,
    ) -> None:
        self._paths, self._stamps, self._nodes, self._targets = paths or [], stamps, nodes, targets or {}

    @classmethod
    def load(cls, file: Path) -> "Listing":
        return cls(*msgspec.msgpack.decode(file.read_bytes(), type=Columns))

    def save(self, file: Path) -> None:
        disk.save(file, (self._paths, self._stamps, self._nodes, self._targets))

    def find(self, path: bytes) -> Node | None:
        place = self._place(path)
        return None if place is None else self._node(path, *_NODE.unpack_from(self._nodes, place * _NODE.size))

    @cached_property
    def whole(self) -> Tree:
        nodes = zip(self._paths, _NODE.iter_unpack(self._nodes), strict=True)
        return {path: self._node(path, mode, digest) for path, (mode, digest) in nodes}

    def stamps(self) -> dict[bytes, Stamp]:
        return dict(zip(self._paths, STAMP.iter_unpack(self._stamps), strict=True))

    def has_stamp(self, path: bytes, stamp: Stamp) -> bool:
        place = self._place(path)
        return place is not None and STAMP.unpack_from(self._stamps, place * STAMP.size) == stamp

    def folders(self) -> list[bytes]:
        return list(compress(self._paths, self._nodes[1 :: _NODE.size].translate(_IS_FOLDER)))

    def leaves(self) -> list[bytes]:
        """List the files and symlinks."""
        kinds = self._nodes[1 :: _NODE.size].translate(_IS_FOLDER)
        return [path for path, kind in zip(self._paths, kinds, strict=True) if not kind]

    def links(self) -> list[bytes]:
        return list(self._targets)

    def named(self, name: bytes) -> list[bytes]:
        """List the paths whose last part is this name."""
        ending = b"/" + name
        return [path for path in self._paths if path.endswith(ending) or path == name]

    def paths_of(self, digests: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the path of one file with each of these digests, for those that some file has."""
        if len(digests) > _RUN:
            return {node.data: path for path, node in self.items() if is_file(node) and node.data in digests}
        places = (self._nodes.find(digest) for digest in digests)
        paths = (self._paths[place // _NODE.size] for place in places if place >= 0)
        return {node.data: path for path in paths if is_file(node := self[path]) and node.data in digests}

    def below(self, folder: bytes) -> list[bytes]:
        """List all the paths inside a folder, at any depth."""
        return self._paths[slice(*self._span_below(folder))]

    def has_only(self, roots: Collection[bytes]) -> bool:
        """Say whether every name is at or below one of the roots, or is a folder above one."""
        inside = sum(end - start for start, end in self._spans(roots))
        return inside + len({b"", *folders_above(roots)}) == len(self._paths)

    def without(self, gone: Collection[bytes]) -> "Listing":
        return self.updated(Manifest(), gone)

    def parts(self, roots: Collection[bytes]) -> list[Columns]:
        """Return in order the stretches of the listing that are at or below these roots."""
        return [self._stretch(start, end) for start, end in self._spans(roots)]

    def with_parts(self, parts: Iterable[Columns]) -> "Listing":
        """Return a listing that also has these `parts` of another, whose roots this one lacks."""
        stretches, taken = [], 0
        for part in parts:
            place = bisect_left(self._paths, part[0][0], taken)
            stretches += [self._stretch(taken, place), part]
            taken = place
        paths, stamps, nodes, links = zip(*stretches, self._stretch(taken, len(self._paths)), strict=True)
        targets = {path: target for each in links for path, target in each.items()}
        return Listing(list(chain.from_iterable(paths)), b"".join(stamps), b"".join(nodes), targets)

    def unlike(self, other: Self) -> list[bytes]:
        """List the paths at which two listings differ. It is quick where long stretches are alike."""
        found, here, there, run = [], 0, 0, _RUN
        while here < len(self._paths) and there < len(other._paths):
            if self._is_alike(here, other, there, run):
                here, there, run = here + run, there + run, min(2 * run, _RUN)
            elif run > 1:
                run //= 2
            else:
                found.append(path := min(self._paths[here], other._paths[there]))
                here, there = here + (self._paths[here] == path), there + (other._paths[there] == path)
        # A node has room for only the beginning of a link's target.
        links = (path for path, target in self._targets.items() if other._targets.get(path) != target)
        return list({*found, *self._paths[here:], *other._paths[there:], *links})

    def restamped(self, root: bytes, now: int) -> "Listing":
        """Return the listing of an exact copy at `root`. `now` is the file system's clock, as for `scan`."""
        found = (os.lstat(root + b"/" + path) for path in self._paths)
        stamps = b"".join([_packed(stamp_of(each) if each.st_ctime_ns < now else None) for each in found])
        return Listing(self._paths, stamps, self._nodes, self._targets)

    def updated(self, seen: Manifest, gone: Collection[bytes] = ()) -> "Listing":
        """Return a listing that has the names seen, and lacks those that have gone."""
        paths, stamps, nodes, taken = list[bytes](), list[bytes](), list[bytes](), 0
        targets = dict(self._targets)

        def keep_up_to(end: int) -> None:
            if end > taken:
                paths.extend(self._paths[taken:end])
                stamps.append(self._stamps[taken * STAMP.size : end * STAMP.size])
                nodes.append(self._nodes[taken * _NODE.size : end * _NODE.size])

        for path in sorted({*seen.tree, *gone}):
            keep_up_to(place := bisect_left(self._paths, path, taken))
            taken = place + (self._paths[place : place + 1] == [path])
            targets.pop(path, None)
            if node := seen.tree.get(path):
                paths.append(path)
                stamps.append(_packed(seen.stamps.get(path)))
                nodes.append(_NODE.pack(node.mode, node.data))
                if stat.S_ISLNK(node.mode):
                    targets[path] = node.data
        keep_up_to(len(self._paths))
        return Listing(paths, b"".join(stamps), b"".join(nodes), targets)

    def moved(self, root: bytes, untouched: Iterable[bytes] = ()) -> Iterator[bytes]:
        """Yield in order the names whose stamps are not as listed.

        A name that is added or removed moves its folder's stamp. Nothing inside the folders that are known to be
        `untouched` is looked at.
        """
        yield from self._paths[:1]  # the root, which cannot be looked at from inside
        yield from scanners.moved(root, self._paths, self._stamps, list(self._runs(untouched)))

    def drift(self, root: bytes, skip: Skip | None, moved: Iterable[bytes], gone: set[bytes]) -> Names:
        """Yield what is now at the names that have moved, and all that is new in them. Add the others to `gone`."""
        if not self._paths:
            yield from walk(root, skip)
        inside: dict[bytes, set[bytes]] = {}
        for path in moved:
            if path in gone:
                continue
            # Where case is ignored, a name that is now spelt otherwise still answers to lstat.
            is_named = parent(path) not in inside or path in inside[parent(path)]
            now = next(walk(root, skip, below=path), None) if is_named else None
            if now is None or is_special(now[1].st_mode):
                gone.add(path)
            else:
                yield now
            if now and stat.S_ISDIR(now[1].st_mode):
                inside[path] = _paths_in(root, path)
                for new in [each for each in inside[path] if self._place(each) is None]:
                    yield from walk(root, skip, below=new)
            elif is_folder(self.find(path)):
                # Not by their own stamps, which a symlink in the folder's place would lead to.
                gone.update(self.below(path))

    def _is_alike(self, here: int, other: "Listing", there: int, count: int) -> bool:
        def part(listing: Listing, start: int) -> tuple[list[bytes], bytes]:
            end = start + count
            return listing._paths[start:end], listing._nodes[start * _NODE.size : end * _NODE.size]

        return part(self, here) == part(other, there)

    def _runs(self, untouched: Iterable[bytes]) -> Iterator[tuple[int, int]]:
        """Split into short runs the places of all names but the root and those inside these folders."""
        taken = 1
        for start, end in [*sorted(map(self._span_below, untouched)), (len(self._paths), 0)]:
            yield from ((place, min(place + _RUN, start)) for place in range(taken, start, _RUN))
            taken = max(taken, end)

    def _span_below(self, folder: bytes) -> tuple[int, int]:
        return bisect_left(self._paths, folder + b"/"), bisect_left(self._paths, folder + b"0")

    def _spans(self, roots: Collection[bytes]) -> list[tuple[int, int]]:
        """Return in order the places of the roots and of all inside them."""
        own = [(place, place + 1) for root in roots if (place := self._place(root))]
        return sorted((start, end) for start, end in (*own, *map(self._span_below, roots)) if start < end)

    def _stretch(self, start: int, end: int) -> Columns:
        paths, stamps = self._paths[start:end], self._stamps[start * STAMP.size : end * STAMP.size]
        targets = {path: self._targets[path] for path in self._targets.keys() & paths}
        return paths, stamps, self._nodes[start * _NODE.size : end * _NODE.size], targets

    def _place(self, path: bytes) -> int | None:
        place = bisect_left(self._paths, path)
        return place if place < len(self._paths) and self._paths[place] == path else None

    def _node(self, path: bytes, mode: int, digest: bytes) -> Node:
        return Node(mode, digest if stat.S_ISREG(mode) else self._targets.get(path, b""))


def _paths_in(root: bytes, folder: bytes) -> set[bytes]:
    with suppress(FileNotFoundError, NotADirectoryError):  # removed while it was being read
        return {join(folder, name) for name in os.listdir(join(root, folder)) if not name.startswith(TEMPORARY)}
    return set()


def _packed(stamp: Stamp | None) -> bytes:
    try:
        return STAMP.pack(*stamp) if stamp else _NO_STAMP
    except struct.error:  # a time that was set to centuries from now
        return _NO_STAMP
