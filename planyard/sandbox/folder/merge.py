"""Merges the work of several plans with a folder, one after another, in memory."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from planyard.events.values import Applied, LeftOut
from planyard.sandbox import conflicts
from planyard.sandbox.files.moves import Rewrite, Survey
from planyard.sandbox.files.scan import Digester, digest_of
from planyard.sandbox.files.tree import Delta, Node, Tree, is_folder, is_leaf, join, kind_of_change
from planyard.sandbox.folder.work import Changes, Work


class Merge:
    """A look at a folder where these works would change it, and what it becomes as each is added."""

    def __init__(self, root: Path, works: Sequence[Work], digest: Digester = digest_of) -> None:
        wanted = [pair for work in works for pair in work.wanted.items()]
        # A survey lists a folder that is to go, and any one of the plans may want that.
        looked_at = dict(wanted) | {path: None for path, node in wanted if not is_folder(node)}
        self._survey = Survey(os.fsencode(root), looked_at, digest)
        self._tree: Tree = {path: Node(mode) for path, mode in self._survey.strangers.items()} | self._survey.found
        self._made: Delta = {}

    def assume(self, changes: Changes) -> None:
        """Go on as if the folder had these changes."""
        for path, (_, node) in changes.items():
            self._made[path] = node
            if node:
                self._tree[path] = node
            else:
                self._tree.pop(path, None)

    def add(self, name: str, work: Work) -> Changes:
        """Merge one plan's work, and return what it changes. Raises Conflict, which calls the resource `name`."""
        wanted, by_setup = work.wanted, set(work.changed_by_setup)
        survey = self._survey.over(self._tree, wanted)
        clashes = {}
        for path, node in wanted.items():
            origin, found = work.origin.get(path), survey.found.get(path)
            if found == node or (is_folder(node) and is_folder(found) and not is_folder(origin)):
                wanted[path] = found
            elif found != origin:
                clashes[path] = conflicts.kind(origin, node, found)
            elif path in by_setup:
                clashes[path] = "changed_by_setup"
        rewrite, blocked = survey.rewrite(wanted)
        conflicts.refuse(name, dict.fromkeys(blocked, "obstructed") | clashes)
        self.assume(changes := changes_of(rewrite))
        return changes

    def rewrite(self) -> Rewrite:
        """Return one rewrite that makes all the changes so far."""
        # Each plan has left alone the folders that it could not empty, so no stranger is in the way.
        self._survey.strangers = {}
        return self._survey.rewrite(self._made)[0]


def changes_of(rewrite: Rewrite) -> Changes:
    changes: Changes = {path: (Node(old), Node(new)) for path, (old, new) in rewrite.modes.items() if old != new}
    for move in rewrite.moves:
        for path in move.before.keys() | move.after.keys():
            changes[join(move.path, path)] = (move.before.get(path), move.after.get(path))
    return changes


def outcome(work: Work, changes: Changes) -> Applied:
    """Describe an apply in which this work made these changes."""
    counts = Counter(kind_of_change(old, new) for old, new in changes.values() if is_leaf(old) or is_leaf(new))
    said = {"warnings": work.warnings, "already_made": work.note_of_rest(changes)}
    return Applied.model_validate({**counts, **said, **LeftOut.listing(work.left_out)})
