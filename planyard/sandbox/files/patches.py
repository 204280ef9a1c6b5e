"""Changed files as a person reads them."""

import difflib
import io
import stat
from collections.abc import Iterable

from planyard.errors import readable
from planyard.events.values import Difference
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.tree import Node, is_file, is_folder, kind_of_change

LARGEST_FILE = 512 << 10
LARGEST_DIFF = 16 << 20


def describe(
    changes: Iterable[tuple[bytes, Node | None, Node | None]], store: Store, *, patch: bool
) -> list[Difference]:
    room = LARGEST_DIFF
    described = []
    for path, old, new in sorted(changes, key=lambda change: change[0]):
        name = readable(path or b".") + ("/" if is_folder(new or old) else "")
        sizes = [store.size(node.data) for node in (old, new) if node and is_file(node)]
        lines: list[str] | None = None
        if max(sizes, default=0) > LARGEST_FILE or room <= 0:
            text = f"{name}: too large to show\n"
        elif b"\0" in (before := _content(old, store)) + (after := _content(new, store)):
            text = f"{name}: binary file\n"
        else:
            lines = list(difflib.unified_diff(_lines(before), _lines(after)))[2:]
            text = _header(name, old, new) + "".join(lines)
            room -= len(text)
        described.append(
            Difference(
                path=name,
                kind=kind_of_change(old, new),
                insertions=None if lines is None else sum(line.startswith("+") for line in lines),
                deletions=None if lines is None else sum(line.startswith("-") for line in lines),
                patch=text if patch else None,
            )
        )
    return described


def _content(node: Node | None, store: Store) -> bytes:
    if node is None:
        return b""
    return b"".join(store.chunks(node.data)) if is_file(node) else node.data


def _lines(content: bytes) -> list[str]:
    lines = [readable(line) for line in io.BytesIO(content)]
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += "\n\\ No newline at end of file\n"
    return lines


def _header(name: str, old: Node | None, new: Node | None) -> str:
    modes = ""
    if old and new and old.mode != new.mode:
        modes = f"{name}: {stat.filemode(old.mode)} -> {stat.filemode(new.mode)}\n"
        if old.data == new.data:
            return modes
    return f"{modes}--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}\n"
