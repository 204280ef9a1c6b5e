"""Works out the renames that take a folder from what it holds to what is wanted."""

import copy
import os
import stat
from collections.abc import Mapping
from typing import Self

import msgspec

from planyard.sandbox.files.scan import Digester, digest_of, node_of
from planyard.sandbox.files.tree import Delta, Node, Tree, folders_above, is_folder, is_special, join, parent


class Move(msgspec.Struct, array_like=True):
    """One atomic step. `before` and `after` are all that is at and below `path`, and may be empty."""

    path: bytes
    before: Tree
    after: Tree


class Rewrite(msgspec.Struct):
    """A change to the folder `root`. `modes` has the folders that stay and are either changed or read-only."""

    root: bytes
    moves: list[Move]
    modes: dict[bytes, tuple[int, int]]


class Survey:
    """A look at what a folder holds at the wanted paths and above them. No symlink is followed."""

    def __init__(self, root: bytes, wanted: Mapping[bytes, Node | None], digest: Digester = digest_of) -> None:
        self.root = root
        self.found: Tree = {}
        # What nobody asked to remove from folders that are to go, with its modes.
        self.strangers: dict[bytes, int] = {}
        folders = folders_above(wanted)
        for path in sorted({b"", *wanted, *folders}):
            if path and not is_folder(self.found.get(parent(path))):
                continue
            where = join(root, path)
            try:
                self.found[path] = node_of(where, os.lstat(where).st_mode, digest)
            except FileNotFoundError:
                if not path:
                    raise
                continue
            if is_folder(self.found[path]) and path in wanted and not is_folder(wanted[path]):
                with os.scandir(where) as entries:
                    inside = ((join(path, entry.name), entry) for entry in entries)
                    self.strangers |= {
                        name: entry.stat(follow_symlinks=False).st_mode for name, entry in inside if name not in wanted
                    }

    def over(self, tree: Tree, wanted: Mapping[bytes, Node | None]) -> Self:
        """Return what a survey would find if the folder held this tree, which lists every folder that is to go."""
        survey = copy.copy(self)
        found: Tree = {}
        survey.found = found
        for path in sorted({b"", *wanted, *folders_above(wanted)} & tree.keys()):
            if not path or is_folder(found.get(parent(path))):
                found[path] = tree[path]
        going = {path for path, node in wanted.items() if is_folder(found.get(path)) and not is_folder(node)}
        inside = (path for path in tree if parent(path) in going) if going else ()
        survey.strangers = {path: tree[path].mode for path in inside if path not in wanted}
        return survey

    def give_up_special_files(self) -> Delta:
        """Let sockets and pipes go with their folders; returns what to add to the wanted changes."""
        special = {path: Node(mode) for path, mode in self.strangers.items() if is_special(mode)}
        self.found |= special
        self.strangers = {path: mode for path, mode in self.strangers.items() if path not in special}
        return dict.fromkeys(special)

    def rewrite(self, wanted: Mapping[bytes, Node | None]) -> tuple[Rewrite, list[bytes]]:
        """Return the rewrite to what is wanted, and the wanted paths that something is in the way of.

        A folder with strangers in it stays.
        """
        occupied = folders_above(self.strangers)
        result: Delta = {**self.found, **wanted}
        blocked = []
        for path in occupied:
            if result[path] is not None and not is_folder(result[path]):
                blocked.append(path)
            result[path] = self.found[path]
        blocked += [path for path, node in result.items() if node and path and not is_folder(result.get(parent(path)))]

        rewrite = Rewrite(self.root, [], {})
        move_of: dict[bytes, Move] = {}
        for path in sorted(result):
            old, new = self.found.get(path), result[path]
            move = move_of.get(parent(path))
            if move is None:
                if old == new:
                    continue
                if old and new and is_folder(old) and is_folder(new):
                    rewrite.modes[path] = (old.mode, new.mode)
                    continue
                rewrite.moves.append(move := Move(path, {}, {}))
                above = self.found.get(parent(path))
                if above and above.mode & stat.S_IRWXU != stat.S_IRWXU:
                    rewrite.modes.setdefault(parent(path), (above.mode, above.mode))
            move_of[path] = move
            for side, node in ((move.before, old), (move.after, new)):
                if node:
                    side[path[len(move.path) + 1 :]] = node
        return rewrite, sorted(blocked)
