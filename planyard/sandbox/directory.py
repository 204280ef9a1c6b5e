"""The `copy_on_write` strategy: a private copy of a folder, merged back path by path."""

import os
from collections import Counter
from pathlib import Path

from planyard.errors import Conflict
from planyard.events.values import Applied, Diff, LeftOut, Side
from planyard.sandbox import conflicts, disk
from planyard.sandbox.files import patches
from planyard.sandbox.files.copying import copy
from planyard.sandbox.files.landed import LandedFiles
from planyard.sandbox.files.moves import Survey
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.files.tree import Delta, Node, ancestors, is_folder, is_leaf, kind_of_change, parent
from planyard.sandbox.strategy import FROZEN, Change, Landed


class DirectorySandbox(FileSandbox):
    """A path that plan and source both changed, differently, is a conflict."""

    def create(self) -> list[str]:
        source = os.fsencode(self.resource.source)
        os.listdir(source)  # an error, not an empty sandbox, if it has gone
        copy(source, self.files.root, self.patterns.leaves_out)
        self.files.mark_origin(self.shelf)
        self.link_databases()
        return []

    def diff(self, attempt: Path, *, patch: bool) -> Diff:  # noqa: ARG002
        carried, left_out = self._split(self.files.present())
        start = self.files.start
        implied = {parent(path) for path in carried if path}
        shown = [
            (path, start.get(path), node)
            for path, node in carried.items()
            if path not in implied or (path in start and node)
        ]
        return Diff(changes=patches.describe(shown, self.store, patch=patch), **LeftOut.listing(left_out))

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        raise NotImplementedError

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return LandedFiles(self, folder, applied)

    def freeze(self) -> bool:
        self.snapshot(FROZEN)
        self.refuse_displaced_databases()
        return bool(self.saved(FROZEN))

    def prepare_apply(self, attempt: Path, message: str) -> Applied:  # noqa: ARG002
        carried, left_out = self._split(self.saved(FROZEN))
        origin, start = self.files.origin, self.files.start
        # Folders that setup made come along with what the plan put in them.
        needed = {above for path, node in carried.items() if node for above in ancestors(path)}
        wanted = {path: start[path] for path in needed - carried.keys() if not is_folder(origin.get(path))} | carried

        survey = Survey(os.fsencode(self.resource.source), wanted)
        clashes = {}
        for path, node in wanted.items():
            found = survey.found.get(path)
            if is_folder(node) and is_folder(found) and not is_folder(origin.get(path)):
                wanted[path] = found
            elif kind := _clash(origin.get(path), start.get(path), node, found):
                clashes[path] = kind
        rewrite, blocked = survey.rewrite(wanted)
        conflicts.refuse(self.name, dict.fromkeys(blocked, "obstructed") | clashes)

        disk.save(attempt / "files", rewrite)
        leaves = [(survey.found.get(path), node) for path, node in wanted.items()]
        counts = Counter(
            kind_of_change(old, new) for old, new in leaves if old != new and (is_leaf(old) or is_leaf(new))
        )
        return Applied.model_validate({**counts, **LeftOut.listing(left_out)})

    def prepared_apply(self, attempt: Path) -> Change:
        return self.writer(attempt / "files")

    def _split(self, changed: Delta) -> tuple[Delta, list[bytes]]:
        left_out = {path for path in changed if path and self.patterns.included(path)}
        return {path: node for path, node in changed.items() if path not in left_out}, list(left_out)


def _clash(origin: Node | None, start: Node | None, plan: Node | None, source: Node | None) -> str | None:
    if source == plan:
        return None
    if source != origin:
        return conflicts.kind(origin, plan, source)
    if is_leaf(origin) and is_leaf(start) and is_leaf(plan) and start != origin:
        return "changed_by_setup"
    return None
