"""Reads a plan's work out of its worktree, as a git tree. Neither the worktree nor the source changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from planyard.sandbox.files.baseline import Timeline
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.files.tree import Delta, ancestors, is_folder
from planyard.sandbox.git.capture.indexed import Indexed
from planyard.sandbox.git.capture.tree_builder import BuiltTree, build_tree
from planyard.sandbox.git.plumbing import merges, trees
from planyard.sandbox.git.plumbing.differences import staged_changes, tree_changes
from planyard.sandbox.git.plumbing.index import copy_index, read_tree
from planyard.sandbox.git.plumbing.objects import quarantine
from planyard.sandbox.git.plumbing.packs import write_packs
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree import unfinished
from planyard.sandbox.git.worktree.baseline import START_TREE, GitBaseline
from planyard.sandbox.git.worktree.state import Worktree
from planyard.sandbox.host import disk


@dataclass(frozen=True)
class WorkReader:
    """A reader of the work in one plan's worktree. `records` is the folder in which the sandbox keeps its records."""

    worktree: Worktree
    baseline: GitBaseline
    timeline: Timeline
    patterns: Patterns
    records: Path
    resource: str

    def mark_start(self) -> None:
        """Keep the tree that `include` and `setup` left."""
        indexed = self.indexed(self.git(self.records / "start"))
        disk.write(self.records / START_TREE, self._build(indexed, {}).tree.encode())

    def forget_start(self) -> None:
        (self.records / START_TREE).unlink(missing_ok=True)

    def keep(self, git: Git, start: str, origin: str) -> None:
        """Keep the objects that the start's tree has beyond its origin, after a refresh has made a new start."""
        packs = self.start_objects / "pack"
        packs.mkdir(parents=True, exist_ok=True)
        write_packs(git, packs / "pack", [start], but=[f"{origin}^{{tree}}"])
        disk.flush([*packs.iterdir(), packs, packs.parent, packs.parent.parent])

    def refuse_unfinished(self) -> None:
        unfinished.refuse(self.worktree)

    def git(self, folder: Path) -> Git:
        """Return a git for the sandbox, with an index and an object store in `folder` that can be discarded."""
        self.worktree.require()
        disk.remove(folder / "objects")
        stores = [self.worktree.repository.objects]
        if self.baseline.start:
            stores.append(self.start_objects)
        git = quarantine(self.worktree.git, folder / "objects", *stores).using(**merges.identity())
        index = self.worktree.git_dir / "index"
        git = copy_index(git, index, folder / "index")
        if not index.exists():
            read_tree(git, self.baseline.origin)
        self.worktree.gather(git, self.baseline.origin)
        return git

    def indexed(self, git: Git) -> Indexed:
        return Indexed.read(git, self.baseline.origin, self.baseline.unmerged)

    def unsettled(self, indexed: Indexed, work: str) -> dict[bytes, str]:
        """Return the conflicts without markers that remain: not made to agree with the source, nor added to git."""
        left = still_differing(indexed.git, work, self.baseline.origin, self.baseline.unsettled)
        if touched := (left.keys() & self.baseline.unmerged.keys()) - indexed.marked:
            # `git reset` clears a conflict from the index too, but leaves the source's version there.
            for path in touched - staged_changes(indexed.git, work).keys():
                del left[path]
        return left

    def work(self, git: Git, present: Delta) -> tuple[str, list[bytes]]:
        """Return the origin's tree with the plan's changes but not setup's, and the changed paths that it lacks."""
        return self.trees(self.indexed(git), present)[1:]

    def trees(self, indexed: Indexed, present: Delta) -> tuple[str, str, list[bytes]]:
        """Return the tree that has setup's changes too, followed by the two things that `work` returns."""
        whole, left_out = self.whole(indexed, present)
        return whole, self.without_setup(indexed.git, whole, present), left_out

    def whole(self, indexed: Indexed, present: Delta) -> tuple[str, list[bytes]]:
        """Return the origin's tree with the plan's changes and setup's, and the plan's changed paths that it lacks."""
        built, by_plan = self._build(indexed, present), self.timeline.work(present)
        left_out = [path + b"/" * is_folder(node) for path, node in by_plan.items() if node and path in built.left_out]
        return built.tree, left_out

    def without_setup(self, git: Git, whole: str, present: Delta) -> str:
        """Take setup's changes out of what `whole` returned. Raises Conflict where the plan's cannot be told apart."""
        start = self.baseline.start
        by_setup = tree_changes(git, self.baseline.origin, start) if start else {}
        if not start or not by_setup:
            return whole
        by_plan = self.timeline.work(present)
        # A file that setup made and the plan changed is the plan's, whole.
        adopted = [path for path, (old, new) in by_setup.items() if by_plan.get(path) and None in (old, new)]
        base = trees.edited(git, start, {path: by_setup[path][0] for path in adopted})
        sides = (f"{self.baseline.origin}^{{tree}}", whole)
        return merges.merge_trees(git, base, sides, self.resource, "changed_by_setup")

    @property
    def start_objects(self) -> Path:
        return self.records / "start" / "objects"

    def _build(self, indexed: Indexed, present: Delta) -> BuiltTree:
        files, by_plan = self.timeline.tree(present), self.timeline.work(present)
        return build_tree(indexed, files, self.timeline.since_origin(present), self.patterns, by_plan)


def still_differing(git: Git, tree: str, source: str, unsettled: Mapping[bytes, str]) -> dict[bytes, str]:
    """Return the conflicts at or below which `tree` does not agree with the source."""
    differing = tree_changes(git, tree, source) if unsettled else {}
    names = {name for path in differing for name in (path, *ancestors(path))}
    return {path: kind for path, kind in unsettled.items() if path in names}
