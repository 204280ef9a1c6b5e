"""Trees as data. Paths are bytes relative to the root, which is itself the empty path."""

import stat
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile

import msgspec

from planyard.events.values import ChangeKind

TEMPORARY = b".planyard-tmp-"


class Node(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One name's content. `data` is a file's SHA-256 or a symlink's target."""

    mode: int
    data: bytes = b""


Tree = dict[bytes, Node]
# What differs from some tree; None marks a name that is gone.
Delta = dict[bytes, Node | None]


def is_folder(node: Node | None) -> bool:
    return node is not None and stat.S_ISDIR(node.mode)


def is_file(node: Node | None) -> bool:
    return node is not None and stat.S_ISREG(node.mode)


def is_leaf(node: Node | None) -> bool:
    return node is not None and not stat.S_ISDIR(node.mode)


def is_special(mode: int) -> bool:
    """A socket, pipe or device."""
    return stat.S_IFMT(mode) not in {stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK}


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder and name else folder or name


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """The folders above a path, nearest first, without the root."""
    while path := parent(path):
        yield path


def folders_above(paths: Iterable[bytes]) -> set[bytes]:
    """The ancestors of them all, each visited once, however deep the tree."""
    found: set[bytes] = set()
    for path in paths:
        found.update(takewhile(lambda above: above not in found, ancestors(path)))
    return found


def difference(old: Mapping[bytes, Node], new: Mapping[bytes, Node]) -> Delta:
    delta: Delta = {path: node for path, node in new.items() if old.get(path) != node}
    delta.update(dict.fromkeys(old.keys() - new.keys()))
    return delta


def patched(tree: Mapping[bytes, Node], delta: Mapping[bytes, Node | None]) -> Tree:
    result = dict(tree)
    for path, node in delta.items():
        if node is None:
            result.pop(path, None)
        else:
            result[path] = node
    return result


def kind_of_change(old: object, new: object) -> ChangeKind:
    return "added" if old is None else "deleted" if new is None else "modified"
