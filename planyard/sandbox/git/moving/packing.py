"""Adds git's side of each snapshot to a parcel. The new host checks the origin out for itself."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from planyard.sandbox.files.moving import pieces
from planyard.sandbox.files.moving.packing import Packer
from planyard.sandbox.files.moving.pieces import Piece
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.files.tree import Delta, folders_above, is_file, is_leaf
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.dirty import arrivals
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.moving.directory import Directory
from planyard.sandbox.git.moving.objects import Objects
from planyard.sandbox.git.moving.records import NOTES, PUSHED, GitLedger, GitPiece, Notes
from planyard.sandbox.git.plumbing import trees
from planyard.sandbox.git.plumbing.differences import tree_changes
from planyard.sandbox.git.plumbing.objects import is_submodule
from planyard.sandbox.git.worktree.baseline import GitBaseline, first_baseline
from planyard.sandbox.git.worktree.state import GitState
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN, START


class GitPacker(Packer):
    """A packer for a worktree or a clone."""

    sandbox: CapturingSandbox

    def __init__(self, sandbox: CapturingSandbox, directory: Directory) -> None:
        super().__init__(sandbox)
        self._own = msgspec.msgpack.decode(self.ledger.own, type=GitLedger) if self.ledger.own else GitLedger()
        self._directory, self._objects = directory, Objects(sandbox, self._own, self.folder)
        self._installed = Patterns((), (), installed=self._own.installed)

    def withholds(self, path: bytes) -> bool:
        if self._installed.is_installed(path):
            return path not in self._own.tracked
        # The plan's changes to a tracked file land, whether or not it is included.
        return super().withholds(path) and not is_leaf(self.sandbox.files.origin.get(path))

    def carried(self, nodes: Delta) -> Delta:
        # That file leads to this host's repository.
        return super().carried({path: node for path, node in nodes.items() if path != b".git" or not is_file(node)})

    def piece_of(self, name: str) -> Piece:
        own = GitPiece(self._state_of(name), baseline=self._baseline_of(name))
        if own.baseline:
            self._add_baseline(name, own, own.baseline)
        piece, has_changed = super().piece_of(name), bool(own.state.files)
        plain = self._directory.pack(own, self._own)
        new = {node.data for node in plain.values() if node and is_file(node)} - self.ledger.sent
        self.add_content(piece, new)
        self.ledger.sent |= new
        state, origin = own.state, self.sandbox.link.origin
        if has_changed or own.baseline or {state.head, state.branch} != {origin}:
            names = [name, f"{name}-origin", f"{name}-head", *["dirty"] * (name == START)]
            own.pins = self._objects.pinned(names)
            self._objects.need(state.head, state.branch)
        self._objects.want(*state.refs.values(), *self._directory.commits_named(plain))
        own.borrowed = self._objects.take_borrowed()
        piece.own = msgspec.msgpack.encode(own)
        return piece

    def send(self, piece: Piece, wanted: Iterable[Delta]) -> None:
        if piece.baseline and (baseline := self._baseline_of(piece.name)):
            files = {path: node.data for path, node in piece.baseline.origin.items() if node and is_file(node)}
            new = {path: digest for path, digest in files.items() if digest not in self.ledger.sent}
            self.ledger.sent |= self._objects.borrow(baseline.origin, new)
        super().send(piece, wanted)

    def had_at_start(self, files: dict[bytes, bytes]) -> set[bytes]:
        by_setup = {digest for path, digest in files.items() if path in self.sandbox.files.before_setup}
        others = {path: digest for path, digest in files.items() if digest not in by_setup}
        return by_setup | self._objects.borrow(self.sandbox.link.origin, others)

    def finish(self) -> dict[str, Path | bytes]:
        sandbox, objects = self.sandbox, self._objects
        logs, pushes, dirty = sandbox.reflogs.carried(), Pushes(sandbox.records), DirtyWork.read(sandbox.records)
        objects.want(*logs.commits(), *(commit for push in pushes.read() for commit in (push.origin, push.tip)))
        versions = (each.staged for each in (dirty.paths.values() if dirty else ()) if each.staged != each.file)
        objects.want(*(blob.id.decode() for blob in versions if blob and not is_submodule(blob)))
        visited = {f"refs/heads/{name}" for name in logs.visited()} - {sandbox.own_ref, sandbox.branch_as_seen}
        branches = sandbox.worktree.tips(sorted(visited)) if visited else {}
        objects.want(*branches.values())
        self.note(objects.write())
        self.ledger.own = msgspec.msgpack.encode(self._own)
        notes = Notes(
            sandbox.link.branch,
            sandbox.link.origin,
            str(self._own.tip),
            logs,
            dirty,
            arrivals.announced(sandbox.records),
            sorted(sandbox.assessor.tracer.offered()),
            pushes.read(),
            {ref: tip for ref, tip in branches.items() if tip not in self._own.missing},
            sorted(sandbox.reflogs.stashes(sandbox.site.plan)),
        )
        packs = (file for file in pushes.objects.glob("pack/pack-*") if file.suffix in {".pack", ".idx"})
        return {NOTES: pieces.encoded(notes), **{f"{PUSHED}-{file.name}": file for file in packs}}

    def _state_of(self, name: str) -> GitState:
        sandbox, state = self.sandbox, self.sandbox.state(name)
        if name == FROZEN:  # which has no need of the index, while a plan that goes on from it has
            now = sandbox.worktree.read(self._directory.files.present(), sandbox.baseline.origin)
            state.files, state.index_time = now.files, now.index_time
            sandbox.worktree.pin(state, sandbox.baseline.origin, sandbox.pin(name))
        return state

    def _baseline_of(self, name: str) -> GitBaseline | None:
        if name == START:
            return first_baseline(self.sandbox.link.origin, self.sandbox.records)
        file = self.sandbox.baseline_file(name)
        return disk.load(file, GitBaseline) if file.exists() else None

    def _add_baseline(self, name: str, own: GitPiece, baseline: GitBaseline) -> None:
        sandbox, objects = self.sandbox, self._objects
        if (roots := sandbox.installed_roots_file(name)).exists():
            self._own.installed |= set(disk.load(roots, list[bytes]))
            self._installed = Patterns((), (), installed=self._own.installed)
        objects.need(sandbox.link.origin, baseline.origin, baseline.inherited)
        stages = (blob for sides in baseline.unmerged.values() for blob in sides.values())
        objects.want(*baseline.dropped, *(blob.id.decode() for blob in stages))
        if baseline.origin != sandbox.link.origin and (sandbox.resource.include or self._own.installed):
            incoming = tree_changes(objects.git, sandbox.link.origin, baseline.origin)
            tracked = set(filter(self._installed.is_installed, incoming))
            self._own.tracked |= tracked | folders_above(tracked)
            # The branch has begun to track the name of an included file, whose content git then has in the start.
            private = {path: new for path, (_, new) in incoming.items() if new and self.withholds(path)}
            if private and baseline.start:
                baseline.start, own.private = trees.edited(objects.git, baseline.start, private), sorted(private)
        if baseline.start:
            self.note(objects.write_start(baseline.start, baseline.origin))
