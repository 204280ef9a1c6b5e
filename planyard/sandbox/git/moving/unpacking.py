"""Turns git's side of a parcel back into a sandbox's records."""

from functools import cached_property
from pathlib import Path

import msgspec

from planyard.sandbox.files.moving import pieces
from planyard.sandbox.files.moving.unpacking import Unpacker, take
from planyard.sandbox.files.tree import is_file
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.dirty import arrivals
from planyard.sandbox.git.moving.directory import Directory
from planyard.sandbox.git.moving.records import NOTES, OF_START, PUSHED, GitPiece, Notes
from planyard.sandbox.git.plumbing import trees
from planyard.sandbox.git.plumbing.objects import Blob, quarantine, read_blobs, write_blob
from planyard.sandbox.git.worktree.baseline import INHERITED, START_TREE, GitBaseline
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START

# So many blobs are held in memory at once.
_BLOBS_READ = 64


class GitUnpacker(Unpacker):
    """A reader of a worktree's or a clone's parcel."""

    sandbox: CapturingSandbox

    def __init__(self, sandbox: CapturingSandbox, folder: Path) -> None:
        super().__init__(sandbox, folder)

    @cached_property
    def notes(self) -> Notes:
        return pieces.decoded((self.folder / NOTES).read_bytes(), Notes)

    @cached_property
    def git_pieces(self) -> list[GitPiece]:
        return [msgspec.msgpack.decode(piece.own, type=GitPiece) for piece in self.pieces]

    @property
    def pins(self) -> dict[str, str]:
        saved = {name: tip for own in self.git_pieces for name, tip in own.pins.items()}
        return {"origin": self.notes.origin, **saved, **{f"branch-{tip}": tip for tip in self.notes.branches.values()}}

    def take_content(self) -> None:
        super().take_content()
        git, blobs = self.sandbox.worktree.repository.git, [blob for own in self.git_pieces for blob in own.borrowed]
        batches = (blobs[first : first + _BLOBS_READ] for first in range(0, len(blobs), _BLOBS_READ))
        self.keep(content for batch in batches for content in read_blobs(git, batch).values())

    def write_notes(self) -> None:
        """Save the records that belong to no snapshot."""
        notes, records = self.notes, self.sandbox.records
        if notes.dirty:
            notes.dirty.save(records)
            arrivals.listen(records, notes.dirty, notes.landings)
        self.sandbox.assessor.tracer.note_offered(notes.offered)
        pushes = Pushes(records)
        if notes.pushes:
            pushes.write(notes.pushes)
        for file in self.folder.glob(f"{PUSHED}-*"):
            take(file, pushes.objects / "pack" / file.name.removeprefix(f"{PUSHED}-"))
        for file in self.folder.glob(f"{OF_START}-*"):
            take(file, self.sandbox.work_reader.start_objects / "pack" / file.name.replace(OF_START, "pack", 1))

    def write_states(self, directory: Directory) -> None:
        """Save git's side of every snapshot and baseline."""
        sandbox, records = self.sandbox, self.sandbox.records
        directory.unpack(self, self.git_pieces)
        for piece, own in zip(self.pieces, self.git_pieces, strict=True):
            disk.save(records / f"{piece.name}.git", own.state)
            if not (baseline := own.baseline):
                continue
            if own.private:
                self._with_own_includes(baseline, own.private)
            if piece.name != START:
                disk.save(sandbox.baseline_file(piece.name), baseline)
                continue
            if baseline.start:
                disk.write(records / START_TREE, baseline.start.encode())
            if baseline.inherited:
                disk.save(records / INHERITED, (baseline.origin, baseline.inherited))

    def _with_own_includes(self, baseline: GitBaseline, paths: list[bytes]) -> None:
        """Give a baseline's start this host's included files, or they would pass for the plan's work, and land."""
        sandbox, repository = self.sandbox, self.sandbox.worktree.repository
        git = quarantine(repository.git, sandbox.scratch(), repository.objects, sandbox.work_reader.start_objects)
        entries: dict[bytes, Blob | None] = dict.fromkeys(paths)
        for path in paths:
            if (node := sandbox.files.start.get(path)) and is_file(node):
                content = b"".join(sandbox.store.chunks(node.data))
                entries[path] = Blob(b"100755" if node.mode & 0o100 else b"100644", write_blob(git, content))
        baseline.start = trees.edited(git, str(baseline.start), entries)
        sandbox.work_reader.keep(git, baseline.start, baseline.origin)
