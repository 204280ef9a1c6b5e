"""Carries a folder's origin to another host. The source may have changed since, so the parcel holds all of it."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from planyard.sandbox.files.copying import copy
from planyard.sandbox.files.moving import pieces
from planyard.sandbox.files.moving.packing import Packer, digests_in, tops
from planyard.sandbox.files.moving.pieces import Piece
from planyard.sandbox.files.providers import Provided
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.files.scan import topmost
from planyard.sandbox.files.tree import Tree, View, is_file, is_folder, join, parent

_ORIGIN = "origin"


class FolderPacker(Packer):
    """A packer that adds the first origin, which `origin` returns with its content in the sandbox's store."""

    def __init__(self, sandbox: FileSandbox, origin: Callable[[], View]) -> None:
        super().__init__(sandbox)
        self._origin = origin

    def add_start(self, piece: Piece) -> None:
        super().add_start(piece)
        whole = dict(self._origin().items())
        origin = self.carried(dict(whole))
        piece.withheld = sorted({*piece.withheld, *tops(whole.keys() - origin.keys())})
        self.add(_ORIGIN, pieces.encoded(origin))
        self.add_content(piece, digests_in(origin), of_start=True)


@dataclass(frozen=True)
class Unpacked:
    """A provider of the origin in a parcel, with the included and excluded files that the source has now.

    The sandbox's store has the parcel's content.
    """

    sandbox: FileSandbox
    parcel: Path

    def provide(self, target: Path) -> Provided:
        root, origin = os.fsencode(target), pieces.decoded((self.parcel / _ORIGIN).read_bytes(), Tree)
        for path, node in sorted(origin.items()):
            where = join(root, path)
            if is_folder(node):
                os.mkdir(where)
            elif is_file(node):
                with open(where, "xb") as file:
                    file.writelines(self.sandbox.store.chunks(node.data))
            else:
                os.symlink(node.data, where)
        source = os.fsencode(self.sandbox.resource.source)
        for path in self._in_no_parcel(source):
            if is_folder(origin.get(parent(path))) and path not in origin:
                copy(source, root, self.sandbox.patterns.leaves_out, below=path)
        # Last, and from the inside out, as a folder may be read-only.
        for path, node in sorted(origin.items(), reverse=True):
            if not stat.S_ISLNK(node.mode):
                os.chmod(join(root, path), stat.S_IMODE(node.mode))
        return Provided()

    def _in_no_parcel(self, source: bytes) -> list[bytes]:
        """List the topmost names in the source that are included or excluded."""
        resource, patterns = self.sandbox.resource, self.sandbox.patterns
        found = topmost(source, patterns.stays) if resource.include or resource.exclude else []
        return [path for path in found if path not in patterns.databases]
