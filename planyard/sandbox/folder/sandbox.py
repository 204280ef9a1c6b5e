"""Gives a plan a private copy of a folder, and merges it back path by path."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from planyard.errors import Conflict
from planyard.events.values import Applied, Diff, Difference, LeftOut, Side
from planyard.sandbox import conflicts
from planyard.sandbox.capabilities import (
    Contested,
    Landed,
    Nestable,
    Refreshable,
    Revertible,
    Stack,
    Stackable,
    Trailing,
)
from planyard.sandbox.files import drift, links, nesting, patches
from planyard.sandbox.files.baseline import Trees
from planyard.sandbox.files.listing import Listing
from planyard.sandbox.files.live_writing import LiveWriter
from planyard.sandbox.files.merging import FolderMerge
from planyard.sandbox.files.moves import Rewrite, Survey
from planyard.sandbox.files.moving.sandbox import MovableFiles
from planyard.sandbox.files.moving.unpacking import Unpacker
from planyard.sandbox.files.providers import Copy
from planyard.sandbox.files.tree import Delta, View, folders_above, is_folder, is_leaf, parent
from planyard.sandbox.folder.merge import Merge, outcome
from planyard.sandbox.folder.merging_sandbox import MergingSandbox
from planyard.sandbox.folder.moving import FolderPacker, Unpacked
from planyard.sandbox.folder.revert import LandedFiles
from planyard.sandbox.folder.stack import FolderStack
from planyard.sandbox.folder.work import Work
from planyard.sandbox.git import plain_copies
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN, Change
from planyard.sandbox.single_stack import SingleStack


class DirectorySandbox(MovableFiles, MergingSandbox, Contested, Nestable, Refreshable, Revertible, Stackable, Trailing):
    """A private copy of a folder. A path that the plan and the source both changed, differently, is a conflict."""

    trails_by = "files"

    def create(self) -> list[str]:
        self.fill(copy := Copy(Path(self.resource.source), self.patterns.leaves_out))
        drift.remember(self._source_record, self.files.copied, copy.stamps)
        if self.into:
            nesting.take_work(self, self.into)
        self.link_databases()
        return []

    def create_under(self, snapshot: str) -> None:
        assert self.into  # noqa: S101 - `children.nest` has aimed it
        nesting.create_under(self, self.into, snapshot)

    def _take_files(self, original: Self, snapshot: str) -> None:
        self.inherit(original, self._source_record.name)
        super()._take_files(original, snapshot)

    def packer(self) -> FolderPacker:
        return FolderPacker(self, lambda: self.files.origin)

    def unpack_origin(self, parcel: Path) -> list[str]:
        Unpacker(self, parcel).take_content()
        self.fill(Unpacked(self, parcel))
        self.link_databases()
        return []

    def as_copied(self) -> Listing:
        """List what `create` took from the source."""
        return self.files.copied

    def outcome_warnings(self) -> list[str]:
        tops = [Path(os.fsdecode(parent(path))) for path in self.as_copied().named(b".git")]
        return plain_copies.warnings(Path(self.resource.source), self.path, tops) + super().outcome_warnings()

    def diff(self, attempt: Path, *, patch: bool) -> Diff:  # noqa: ARG002
        carried, left_out = self._split(self.files.present())
        start = self.timeline.start
        implied = {parent(path) for path in carried if path}
        shown = [
            (path, start.get(path), node)
            for path, node in carried.items()
            if path not in implied or (path in start and node)
        ]
        changes = patches.describe(shown, self.store, patch=patch)
        return Diff(changes=changes, warnings=self._links_out(carried), **LeftOut.listing(left_out))

    def source_side(self, attempt: Path, listed: Sequence[Mapping[str, Any]]) -> list[Difference]:  # noqa: ARG002
        start, paths = self.timeline.start, conflicts.paths_of(listed)
        with self.store.adding() as keep:
            found = Survey(os.fsencode(self._target()), dict.fromkeys(paths), keep).found
        changed = [(path, start.get(path), found.get(path)) for path in paths if start.get(path) != found.get(path)]
        return patches.describe(changed, self.store, patch=True)

    def behind(self) -> int:
        def skip(path: bytes, folder: bool) -> bool:  # noqa: FBT001
            return self.patterns.stays(path, folder) or self.patterns.included(path)

        record, stamps = (
            (self.records / "ancestor", {}) if self.into else (self._source_record, self._stamps_as_copied())
        )
        root = os.fsencode(self._target())
        return drift.count(root, self.files, lambda: self._origin, skip, record=record, as_copied=stamps)

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        self.save_present(present)
        if self.into:
            source = nesting.read(self, self.into)
        else:
            root, stamps = os.fsencode(self.resource.source), self._stamps_as_copied()
            source = drift.read(root, self.files, self.patterns.stays, self._source_record, stamps)
        timeline = self.timeline
        plan = timeline.tree(timeline.baseline.start if reset else self.saved(present))
        trees = Trees(*(dict(tree.items()) for tree in (self._origin, timeline.start, plan)))
        with self.store.adding() as keep:
            merge = FolderMerge(trees, source, prefer, self.store, keep, self.scratch())
            merge.run()
        if self.into:
            trees.origin = nesting.as_in_source(trees.origin, self, self.into)
        return self.prepare_move(attempt, present, trees, merge.marked, merge.unsettled, reset=reset)

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return LandedFiles(self, folder, applied)

    def freeze(self) -> bool:
        self._unpacked.unlink(missing_ok=True)
        self.snapshot(FROZEN)
        self.refuse_displaced_databases()
        self.refuse_unsettled({})
        return bool(self.timeline.work(self.saved(FROZEN)))

    def frozen_paths(self) -> list[bytes]:
        return list(self.work().carried)

    def _own_work(self) -> Work:
        unsorted, left_out = self._split(self.saved(FROZEN))
        carried = {path: unsorted[path] for path in sorted(unsorted)}  # so that equal work packs as equal bytes
        origin, start = self._origin, self.timeline.start
        needed = folders_above(path for path, node in carried.items() if node) - carried.keys()
        folders = {path: start[path] for path in sorted(needed) if not is_folder(origin.get(path))}
        expected = {path: node for path in (*folders, *carried) if (node := origin.get(path))}
        by_setup = [
            path
            for path, node in expected.items()
            if is_leaf(node) and is_leaf(carried.get(path)) and is_leaf(set_up := start.get(path)) and set_up != node
        ]
        return Work(carried, folders, expected, by_setup, sorted(left_out), self._links_out(carried))

    def stack(self) -> Stack:
        # A child goes into its ancestor alone.
        return SingleStack(self) if self.into else FolderStack(self)

    def prepare_apply(self, attempt: Path, message: str) -> Applied:  # noqa: ARG002
        work = self.work()
        merge = Merge(self._target(), [work])
        changes = merge.add(self.name, work)
        disk.save(attempt / "files", merge.rewrite())
        return outcome(work, changes)

    def prepared_apply(self, attempt: Path) -> Change:
        rewrite = attempt / "files"
        if not self.into:
            return self.writer_in(attempt)
        kind = self.into.writer_kind(rewrite)
        return LiveWriter(disk.load(rewrite, Rewrite), self.store, rewrite.with_suffix(".phase"), kind)

    def prepared_restore(self, attempt: Path) -> Change:
        return self.writer(attempt / "files", self.writer_kind(attempt / "files"))

    @property
    def _origin(self) -> View:
        """What the source, or else the ancestor's sandbox, is expected to hold."""
        return nesting.expected(self, self.into) if self.into else self.timeline.origin

    def _target(self) -> Path:
        """Return the folder that the work is to land in, mounted if it has to be."""
        if not self.into:
            return Path(self.resource.source)
        self.into.revive()
        return self.into.path

    @property
    def _source_record(self) -> Path:
        return self.records / "source"

    def _stamps_as_copied(self) -> drift.Stamps:
        """Return the stamps that the source's files had, for a sandbox that was made without reading them."""
        return {}

    def _links_out(self, carried: Delta) -> list[str]:
        new = {path: node.data for path, node in carried.items() if node and stat.S_ISLNK(node.mode)}
        return links.leading_out(self.path, new)

    def _split(self, snapshot: Delta) -> tuple[Delta, list[bytes]]:
        """Divide a snapshot's work into what an apply carries, and the included paths that it leaves out."""
        changed = self.timeline.work(snapshot)
        left_out = {path for path in changed if path and self.patterns.included(path)}
        return {path: node for path, node in changed.items() if path not in left_out}, list(left_out)
