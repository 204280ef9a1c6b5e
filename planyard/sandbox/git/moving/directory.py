"""Carries the files of a worktree's own git directory: its index, any merge under way, and a clone's settings."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from planyard.sandbox.files.moving.unpacking import Unpacker
from planyard.sandbox.files.scan import digest_of
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import Delta, Node, Patched, Tree, difference, is_file
from planyard.sandbox.git.moving import indexes
from planyard.sandbox.git.moving.records import GitLedger, GitPiece
from planyard.sandbox.git.plumbing import settings
from planyard.sandbox.git.plumbing.settings import Settings
from planyard.sandbox.git.worktree import filters, pool, shared_directory
from planyard.sandbox.git.worktree.pooled_checkout import PooledCheckout
from planyard.sandbox.git.worktree.sandbox import WorktreeSandbox
from planyard.sandbox.renaming import Renaming

_INDEX, _CONFIG = b"index", b"config"
# The files in which git names the commits of an operation that is under way.
_NAMING_COMMITS = re.compile(rb"(?!FETCH_)[A-Z_]+HEAD|(rebase-merge|sequencer|refs)/.*|rebase-apply/(onto|orig.*)")
_ID = re.compile(rb"\b[0-9a-f]{7,64}\b")


@dataclass(frozen=True)
class Directory:
    """The git directory of a sandbox, whose snapshots are `files`."""

    sandbox: WorktreeSandbox
    files: Snapshots

    def pack(self, own: GitPiece, ledger: GitLedger) -> Delta:
        """Give a piece's state all of the directory's files. Returns those whose content the parcel must have."""
        whole = Patched(self.files.start, own.state.files)
        own.state.files = {path: node for path, node in whole.items() if not _is_the_hosts(path, node)}
        plain = dict(own.state.files)
        if (index := plain.get(_INDEX)) and is_file(index):
            self._pack_index(index.data, own, ledger)
            del plain[_INDEX]
        if (config := plain.get(_CONFIG)) and is_file(config):
            if not ledger.config or ledger.config[0] != config.data:
                ledger.config = config.data, self._beyond_the_sources(config)
            own.config = ledger.config[1]
            own.state.files[_CONFIG] = Node(config.mode)
            del plain[_CONFIG]
        return plain

    def commits_named(self, files: Delta) -> Iterator[str]:
        """Yield each word in these files that may be the id of a commit which a merge, rebase or bisect needs."""
        for path, node in files.items():
            if node and is_file(node) and _NAMING_COMMITS.fullmatch(path):
                yield from (found.decode() for found in _ID.findall(self._read(node.data)))

    def unpack(self, unpacker: Unpacker, pieces: list[GitPiece]) -> None:
        """Store the indexes, and make each state's files relative to the directory as this host has made it."""
        start, last, renaming = self.files.start, b"", Renaming.at(self.sandbox.site)
        own = {path: node for path, node in start.items() if _is_the_hosts(path, node)}
        config = self._settings(start[_CONFIG]) if _CONFIG in start else []
        for piece in pieces:
            files: Tree = {path: node for path, node in piece.state.files.items() if node}
            written = {}
            if piece.index is not None:
                unpacker.keep([last := indexes.edited(last, piece.index)])
            if piece.has_new_index:
                files[_INDEX] = start[_INDEX]
            for path, node in files.items():
                if renaming and is_file(node) and path.startswith(b"hooks/"):
                    written[path] = renaming.of_text(self._read(node.data))
            if piece.config is not None:
                keys, added = dict(piece.config), settings.as_file(piece.config)
                kept = settings.as_file([(key, value) for key, value in config if key not in keys])
                written[_CONFIG] = kept + (renaming.of_text(added) if renaming else added)
            digests = unpacker.keep(written.values()) if written else []
            files |= {path: Node(files[path].mode, digest) for path, digest in zip(written, digests, strict=True)}
            piece.state.files = difference(start, files | own)

    def _pack_index(self, digest: bytes, own: GitPiece, ledger: GitLedger) -> None:
        if ledger.new_index is None:
            file = PooledCheckout(self.sandbox.records / pool.RECORDS).index
            ledger.new_index = digest_of(os.fsencode(file)) if file.exists() else b""
        own.has_new_index = digest == ledger.new_index
        if not own.has_new_index and digest not in ledger.indexes:
            own.index = indexes.edits(self._read(ledger.indexes[-1]) if ledger.indexes else b"", self._read(digest))
            ledger.indexes.append(digest)

    def _beyond_the_sources(self, config: Node) -> Settings:
        """Return a clone's settings for each key whose values are not the source's."""
        own, shared = self._settings(config), shared_directory.at_open(self.sandbox.records)
        old, new = _by_key(shared.settings if shared else []), _by_key(own)
        return [(key, value) for key, value in own if old.get(key) != new[key]]

    def _settings(self, config: Node) -> Settings:
        (file := self.sandbox.scratch() / "config").write_bytes(self._read(config.data))
        return settings.of_file(self.sandbox.worktree.repository.git, file)

    def _read(self, digest: bytes) -> bytes:
        return b"".join(self.files.store.chunks(digest))


def _is_the_hosts(path: bytes, node: Node) -> bool:
    """Say whether each host makes this for itself: the directory, and what it has from the source's filters."""
    return not path or filters.is_shared(os.fsdecode(path.partition(b"/")[0]), is_link=stat.S_ISLNK(node.mode))


def _by_key(listed: Settings) -> dict[str, list[str]]:
    values = defaultdict(list)
    for key, value in listed:
        values[key].append(value)
    return values
