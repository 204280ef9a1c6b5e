"""Finds the parts of a plan's uncommitted work that have reached its branch by another way.

The owner may have committed them, or another plan that was opened from the same work may have landed. Edits on top of
that work are then merged from it, or they would conflict with the very lines that they build on.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.plumbing import history
from planyard.sandbox.git.plumbing.differences import changes_in, tree_changes
from planyard.sandbox.git.plumbing.objects import Blob
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.host import disk, locks
from planyard.sandbox.host.site import Site

# The uncommitted work that other plans began with, by the commit with which each of them may have landed.
Landings = dict[str, DirtyWork]

FOLDER = "dirty-landings"


def listen(records: Path, work: DirtyWork, earlier: Landings | None = None) -> None:
    """Make the folder in which other plans from the same checkout tell this one of their landings."""
    (folder := locks.named(records / FOLDER, work.root)).mkdir(parents=True)
    if earlier:
        disk.save(folder / "+earlier.landings", earlier)  # which is no plan's id


def announce(leader: Site, batch: Collection[str], landings: Landings) -> None:
    """Tell the plans outside a batch what it is about to land. If it does not, its commits are on no branch."""
    for root in {work.root for work in landings.values()}:
        for folder in leader.home.plans.glob(f"*/{leader.records.name}/*/{locks.named(Path(FOLDER), root)}"):
            if folder.relative_to(leader.home.plans).parts[0] not in batch:
                with suppress(FileNotFoundError):  # that plan has just been cleaned up
                    disk.save(folder / f"{leader.plan}.landings", landings)


def announced(records: Path) -> Landings:
    """Return what other plans have told this one."""
    notes = (disk.load(note, Landings) for note in records.glob(f"{FOLDER}/*/*.landings"))
    return {commit: work for note in notes for commit, work in note.items()}


@dataclass(frozen=True)
class Finder:
    """A finder of one plan's uncommitted work on its branch."""

    work: DirtyWork
    landings: Mapping[str, DirtyWork]

    def shared(self, git: Git, base: str, tip: str, tree: str) -> dict[bytes, Blob | None]:
        """Return the version that the branch's `tip` and the plan's `tree` both build on, where that is not `base`."""
        if base == tip:
            return {}
        on_branch, in_plan = (tree_changes(git, base, side) for side in (tip, tree))
        both = self.work.paths.keys() & on_branch.keys() & in_plan.keys()
        differing = {path: self.work.paths[path] for path in both if on_branch[path] != in_plan[path]}
        if not differing:
            return {}
        arrived = {(path, new) for path, _, new in changes_in(git, history.touching(git, differing, tip, but=[base]))}
        for commit in self.landings.keys() & history.graph(git, tip, but=base).keys():
            arrived |= {(path, each.file) for path, each in self.landings[commit].paths.items()}
        return {
            path: version
            for path, each in differing.items()
            for version in (each.staged, each.file)  # the later one wins
            if version != each.committed and (path, version) in arrived
        }
