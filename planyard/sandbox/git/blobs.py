"""The difference of two commits as a person reads it, straight from the object store."""

import io
import stat
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

from planyard.events.values import Difference
from planyard.sandbox.files import patches
from planyard.sandbox.files.tree import Node
from planyard.sandbox.git.index import Blob, changes, is_submodule
from planyard.sandbox.git.runner import Git

if TYPE_CHECKING:
    from planyard.sandbox.files.store import Store

_READ_AT_ONCE = 4 << 20


def describe(git: Git, before: str, after: str, *, patch: bool) -> list[Difference]:
    changed = sorted(changes(git, "diff-tree", before, after).items())
    blobs = _Blobs(git, [blob.id for _, both in changed for blob in both if blob and not is_submodule(blob)])
    nodes = [(path, blobs.node(old), blobs.node(new)) for path, (old, new) in changed]
    return patches.describe(nodes, cast("Store", blobs), patch=patch)


class _Blobs:
    """Reads as a `Store` does. `ids` are in the order of their use, so that one git can read many ahead."""

    def __init__(self, git: Git, ids: list[bytes]) -> None:
        sizes = git("cat-file", "--batch-check=%(objectsize)", stdin=_lines(ids)).splitlines()
        self._git = git
        self._sizes = dict(zip(ids, map(int, sizes), strict=True))
        self._unread = dict.fromkeys(name for name in ids if self._sizes[name] <= patches.LARGEST_FILE)
        self._read: dict[bytes, bytes] = {}

    def node(self, blob: Blob | None) -> Node | None:
        if blob is None:
            return None
        if is_submodule(blob):
            return Node(stat.S_IFDIR)
        mode = int(blob.mode, 8)
        return Node(mode, b"".join(self.chunks(blob.id)) if stat.S_ISLNK(mode) else blob.id)

    def size(self, name: bytes) -> int:
        return self._sizes[name]

    def chunks(self, name: bytes) -> Iterator[bytes]:
        if name in self._unread:
            self._read = self._contents(self._take_from(name))
        yield self._read[name] if name in self._read else self._git("cat-file", "blob", name.decode())

    def _take_from(self, first: bytes) -> list[bytes]:
        unread, taken, room = list(self._unread), [], _READ_AT_ONCE
        for name in unread[unread.index(first) :]:
            if (room := room - self._sizes[name]) < 0:
                break
            taken.append(name)
            del self._unread[name]
        return taken

    def _contents(self, ids: list[bytes]) -> dict[bytes, bytes]:
        output, contents = io.BytesIO(self._git("cat-file", "--batch", stdin=_lines(ids))), {}
        for name in ids:
            output.readline()
            contents[name] = output.read(self._sizes[name] + 1)[:-1]
        return contents


def _lines(ids: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\n" for name in ids)
