"""Keeps what an apply changed in a folder, for `revert` and `diff`."""

import stat
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from planyard.events.values import Applied, Diff
from planyard.sandbox.files import patches
from planyard.sandbox.files.moves import Rewrite, Survey
from planyard.sandbox.files.scan import walk
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.tree import Delta, Node, ancestors, folders_above, is_folder, is_leaf, parent
from planyard.sandbox.files.writer import Writer
from planyard.sandbox.folder.merge import changes_of
from planyard.sandbox.folder.merging_sandbox import CONTENT, MergingSandbox
from planyard.sandbox.folder.work import Changes, content_of
from planyard.sandbox.host import disk

_FOLDER = Node(stat.S_IFDIR | 0o755)


@dataclass(frozen=True)
class LandedFiles:
    """A record of an apply to a folder, which implements `Landed`. Its own folder stays empty if nothing changed."""

    sandbox: MergingSandbox
    folder: Path
    applied: Applied

    def keep(self) -> None:
        if changes := self._own_part():
            self.sandbox.store.export(content_of(changes), self.folder)
            (self.folder / "changes").write_bytes(msgspec.msgpack.encode(changes))

    def diff(self, *, patch: bool) -> Diff:
        implied = {parent(path) for path in self._changes if path}
        shown = [(path, old, new) for path, (old, new) in self._changes.items() if path not in implied or (old and new)]
        return Diff(changes=patches.describe(shown, self._store, patch=patch))

    def create(self) -> list[str]:
        warnings = self.sandbox.create()
        # Later work in a folder that must become a file again is left to the apply, which reports it.
        swapped = {path for path, (old, new) in self._changes.items() if is_leaf(old) and is_folder(new)}
        later = {
            path: None
            for path in self.sandbox.files.copied
            if swapped and path not in self._changes and swapped.intersection(ancestors(path))
        }
        if self._force(self._after | later, folders_above(self._changes)):
            self.sandbox.files.mark_origin(self.sandbox.shared_content)
        return warnings

    def take_back(self) -> None:
        files, above = self.sandbox.files, folders_above(self._changes)
        # Work is measured from the start, so what setup did to these paths would hide a part of the inverse.
        if files.before_setup.keys() & {*self._changes, *above} and self._force(self._after, above):
            self.sandbox.mark_start()
        lived_in = folders_above(files.origin.keys() - self._changes.keys())
        before = {path: old for path, (old, _) in self._changes.items() if old or path not in lived_in}
        self._force(before, ())

    def _own_part(self) -> Changes:
        """Return what this plan changed, be it alone or in a batch that landed on any host."""
        attempt = next(self.sandbox.attempts.iterdir(), None)
        # No stack prepares a child's apply into its ancestor, nor did one before version 0.3.0.
        if attempt and (attempt / "files").exists() and not (attempt / CONTENT).exists():
            return changes_of(disk.load(attempt / "files", Rewrite))
        return self.sandbox.work().changes(self.applied.already_made)

    @cached_property
    def _changes(self) -> Changes:
        return disk.load(self.folder / "changes", Changes) if any(self.folder.iterdir()) else {}

    @property
    def _after(self) -> Delta:
        return {path: new for path, (_, new) in self._changes.items()}

    @cached_property
    def _store(self) -> Store:
        return Store(self.folder)

    def _force(self, wanted: Delta, folders: Collection[bytes]) -> bool:
        """Make the sandbox hold `wanted` and these folders, whatever is in the way. Return False if it did already."""
        root = self.sandbox.files.root
        survey = Survey(root, wanted)
        in_the_way = {path: None for stranger in survey.strangers for path, _ in walk(root, below=stranger)}
        wanted = {path: _FOLDER for path in folders if not is_folder(survey.found.get(path))} | in_the_way | wanted
        if in_the_way:
            survey = Survey(root, wanted)
        rewrite, _ = survey.rewrite(wanted)
        Writer(rewrite, self._store, self.sandbox.scratch() / "phase").commit()
        return bool(rewrite.moves or rewrite.modes)
