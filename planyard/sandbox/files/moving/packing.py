"""Adds a sandbox's new snapshots to its parcel, whose files are kept among its records and never change.

A sandbox's own packs are never sent, as they may hold included files.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from planyard.sandbox.files.baseline import Baseline
from planyard.sandbox.files.moving import content, pieces
from planyard.sandbox.files.moving.pieces import LEFT_BEHIND, Piece
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.files.scan import Stamp, stamp_of
from planyard.sandbox.files.tree import Delta, is_file, is_folder, parent
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START


class Ledger(msgspec.Struct):
    """A record of what a parcel holds so far. It stays on this host."""

    files: list[str] = []
    # A snapshot whose outcome was not recorded is taken again under the same name.
    stamps: dict[str, list[Stamp]] = {}
    # The newest piece's snapshot.
    last: Delta = {}
    # The digests of the content that has been packed, other than the start's.
    sent: set[bytes] = set()
    # What the strategy adds.
    own: bytes = b""


class Packer:
    """A writer of one sandbox's parcel. Its cost is that of the snapshots which the parcel lacks."""

    def __init__(self, sandbox: FileSandbox) -> None:
        self.sandbox, self.folder = sandbox, sandbox.records / "packed"
        file = self.folder / "ledger"
        self.ledger = disk.load(file, Ledger) if file.exists() else Ledger()
        self._added: list[Path] = []

    def pack(self, snapshots: Sequence[str]) -> dict[str, Path | bytes]:
        if not self.ledger.files:
            disk.remove(self.folder)
            disk.make_folder(self.folder)
        # A fork has a baseline that none of its own checkpoints names.
        inherited = [] if self.ledger.files else sorted(file.stem for file in self.sandbox.records.glob("*.base"))
        for name in dict.fromkeys(filter(None, (START, *inherited, *snapshots, self.sandbox.site.baseline))):
            if self.ledger.stamps.get(name) != (stamp := self._stamps_of(name)):
                piece = self.piece_of(name)
                self.add(f"{len(self.ledger.files)}{pieces.SUFFIX}", pieces.encoded(piece))
                self.ledger.stamps[name] = stamp
        notes = self.finish()
        if self._added:
            disk.flush({*self._added, *(file.parent for file in self._added)} - {self.folder})
            disk.save(self.folder / "ledger", self.ledger)
        return {name: self.folder / name for name in self.ledger.files} | notes

    def finish(self) -> dict[str, Path | bytes]:
        """Add what is in no snapshot, and return the parts of the parcel that may change from one time to the next."""
        return {}

    def withholds(self, path: bytes) -> bool:
        """Say whether a path stays behind, since each host includes or installs it for itself."""
        return bool(path) and self.sandbox.patterns.included(path)

    def piece_of(self, name: str) -> Piece:
        sandbox, last = self.sandbox, self.ledger.last
        snapshot, record = sandbox.saved(None if name == START else name), sandbox.records / f"{name}.base"
        changed = {path: node for path, node in snapshot.items() if path not in last or last[path] != node}
        carried = self.carried(changed)
        piece = Piece(name, carried, sorted(last.keys() - snapshot.keys()))
        if withheld := {path: node for path, node in changed.items() if path not in carried}:
            edited = self._edited(withheld)
            piece.changed = carried | dict.fromkeys(edited, LEFT_BEHIND)
            piece.dropped += sorted(withheld.keys() - edited)
        wanted = [carried]
        if record.exists():
            saved = disk.load(record, Baseline)
            piece.baseline = Baseline(self.carried(saved.origin), self.carried(saved.start), saved.marked)
            wanted += [piece.baseline.origin, piece.baseline.start]
        if name == START:
            self.add_start(piece)
        self.send(piece, wanted)
        self.ledger.last = snapshot
        return piece

    def add_start(self, piece: Piece) -> None:
        files = self.sandbox.files
        made = {path: files.start.get(path) for path in files.before_setup}
        piece.by_setup = self.carried(made)
        left = made.keys() - piece.by_setup.keys()
        piece.has_withheld_setup = bool(left)
        piece.withheld += [path for path in tops(left) if made[path] and not self.sandbox.patterns.is_installed(path)]
        self.add_content(piece, digests_in(piece.by_setup), of_start=True)

    def send(self, piece: Piece, wanted: Iterable[Delta]) -> None:
        """Pack the content of these files, but for what the new host will have anyway."""
        new = {digest for nodes in wanted for digest in digests_in(nodes)} - self.ledger.sent
        self.ledger.sent |= new
        # A file that was renamed or copied has its content in the start.
        found = self.sandbox.files.start.paths_of(set(filter(self.sandbox.store.is_of_start, new)))
        known = self.had_at_start({path: digest for digest, path in found.items() if not self.withholds(path)})
        self.add_content(piece, new - known)

    def had_at_start(self, files: dict[bytes, bytes]) -> set[bytes]:
        """Given the digests of some of the start's files by path, return those that need not be packed again."""
        return set(files.values())

    def carried(self, nodes: Delta) -> Delta:
        """Return the entries that travel, in order, so that the same ones give the same bytes in every plan."""
        return {path: nodes[path] for path in sorted(nodes) if not self.withholds(path)}

    def add_content(self, piece: Piece, digests: set[bytes], *, of_start: bool = False) -> None:
        store = self.sandbox.store
        if content.is_little(store, digests):
            piece.content += [b"".join(store.chunks(digest)) for digest in sorted(digests)]
        else:
            self.note(content.export(store, digests, self.folder, self.sandbox.shared_content if of_start else None))

    def add(self, name: str, whole: bytes) -> None:
        # A crash may have left a file of this name, which the store must not take for the new one.
        (self.folder / name).unlink(missing_ok=True)
        (self.folder / name).write_bytes(whole)
        self.note([self.folder / name])

    def note(self, files: Iterable[Path]) -> None:
        """Add to the parcel some files that were just written in its folder."""
        for file in files:
            self._added.append(file)
            self.ledger.files.append(str(file.relative_to(self.folder)))

    def _stamps_of(self, name: str) -> list[Stamp]:
        if name == START:  # which never changes once the plan is open
            return []
        files, baseline = (os.path.join(self.sandbox.records, f"{name}.{kind}") for kind in ("files", "base"))
        return [stamp_of(os.lstat(file)) for file in (files, *filter(os.path.exists, [baseline]))]

    def _edited(self, withheld: Delta) -> set[bytes]:
        """Return the paths at which the plan, and no refresh, has changed these files."""
        starts = [disk.load(file, Baseline).start for file in self.sandbox.records.glob("*.base")]
        return {
            path
            for path, node in withheld.items()
            if not is_folder(node) and not any(start.get(path, LEFT_BEHIND) == node for start in starts)
        }


def digests_in(nodes: Delta) -> set[bytes]:
    return {node.data for node in nodes.values() if node and is_file(node)}


def tops(paths: set[bytes]) -> list[bytes]:
    """List the paths whose folders are not among them."""
    return sorted(path for path in paths if parent(path) not in paths)
