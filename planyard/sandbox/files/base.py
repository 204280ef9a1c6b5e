"""What a plan's work stands on: its origin and its start, as refreshes have moved them."""

from dataclasses import dataclass

import msgspec

from planyard.sandbox.files.markers import Marked
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import Delta, Tree, difference, patched


class Base(msgspec.Struct):
    """What one refresh made of them. `origin` and `start` are what differs from the first of each."""

    origin: Delta = {}
    start: Delta = {}
    marked: Marked = {}


@dataclass(frozen=True)
class Footing:
    """A folder's history, seen from one base. Snapshots stay relative to the first start, so they outlast any base."""

    files: Snapshots
    base: Base

    @property
    def origin(self) -> Tree:
        return patched(self.files.origin, self.base.origin)

    @property
    def start(self) -> Tree:
        return patched(self.files.start, self.base.start) if self.base.start else self.files.start

    def tree(self, snapshot: Delta) -> Tree:
        return patched(self.files.start, snapshot)

    def work(self, snapshot: Delta) -> Delta:
        """The plan's own changes in a snapshot."""
        first, moved = self.files.start, self.base.start
        nodes = ((path, snapshot.get(path, first.get(path))) for path in snapshot.keys() | moved.keys())
        return {path: node for path, node in nodes if node != moved.get(path, first.get(path))}

    def moved_to(self, origin: Tree, start: Tree, marked: Marked) -> Base:
        return Base(difference(self.files.origin, origin), difference(self.files.start, start), marked)


@dataclass
class Trees:
    """A sandbox's origin, start and present, which a refresh moves together."""

    origin: Tree
    start: Tree
    plan: Tree
