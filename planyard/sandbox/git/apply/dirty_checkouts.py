"""Works out how a landing takes the place of the uncommitted work that its plans were opened with."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from planyard.sandbox.files.moves import Survey
from planyard.sandbox.files.notices import named
from planyard.sandbox.files.tree import is_leaf
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.plumbing import attributes, status, trees
from planyard.sandbox.git.plumbing.differences import Changed
from planyard.sandbox.git.plumbing.index import Index, blank_index, intended_paths, set_entries
from planyard.sandbox.git.plumbing.objects import Blob
from planyard.sandbox.git.plumbing.runner import Git


class Takeover(msgspec.Struct, frozen=True):
    """How one checkout's files and index change at the paths where they hold uncommitted work, and not the commit."""

    files: Changed = {}
    index: Changed = {}
    # The entries that only announce a file (`git add --intent-to-add`), before and after.
    intended: tuple[Sequence[bytes], Sequence[bytes]] = ((), ())

    def reversed(self) -> "Takeover":
        return Takeover(backwards(self.files), backwards(self.index), (self.intended[1], self.intended[0]))

    def of_files(self, changed: Changed) -> Changed:
        """Return how the checkout's files change when its commit changes so. Those that are right already stay."""
        return {path: (old, new) for path, (old, new) in (changed | self.files).items() if old != new}

    def of_index(self, changed: Changed) -> Changed:
        """Return how the checkout's index changes when its commit changes so."""
        return changed | self.index


def backwards(changed: Changed) -> Changed:
    return {path: (new, old) for path, (old, new) in changed.items()}


def takeover(git: Git, works: Sequence[DirtyWork], commits: tuple[str, str], scratch: Path) -> Takeover:
    """Return the takeover of those paths at which the checkout of `git` still holds just what a plan copied.

    Staging or unstaging since then is no edit. Any other edit leaves the path to the usual check for conflicts.
    """
    paths = {path for work in works for path in work.paths}
    before, after = (trees.files_at(git, commit, paths) for commit in commits)
    index, intended = Index(git, paths), intended_paths(git)
    files: Changed = {}
    entries: Changed = {}
    for work in works:
        for path in _unedited(git, work, scratch) - index.unmerged - index.sparse:
            copied, staged = work.paths[path], index.get(path)
            if staged in {copied.staged, copied.file, before.get(path)} or path in intended:
                files[path], entries[path] = (copied.file, after.get(path)), (staged, after.get(path))
    return Takeover(files, entries, (sorted(intended & entries.keys()), ()))


def warnings(work: DirtyWork, changed: Changed, takeovers: Mapping[str, Takeover]) -> list[str]:
    """Warn of the uncommitted work that a plan has dropped, which no diff shows and which leaves the checkout too."""
    files = takeovers.get(work.root, Takeover()).files
    dropped = [path for path, (old, new) in files.items() if path in work.paths and old and old != new]
    dropped = [path for path in dropped if path not in changed]
    if not dropped:
        return []
    way_back = f"`git restore --source={work.commit[:12]} -- PATH` brings a file back"
    return [f"the plan does not keep the uncommitted work in {named(dropped)}, so the checkout loses it; {way_back}"]


def _unedited(git: Git, work: DirtyWork, scratch: Path) -> set[bytes]:
    """Return the paths at which the checkout's files are as they were copied."""
    blobs: dict[bytes, Blob] = {path: each.file for path, each in work.paths.items() if each.file}
    holding = blank_index(git, scratch / "copied")
    set_entries(holding, blobs, id_length=0)
    found = Survey(os.fsencode(git.folder), dict.fromkeys(work.paths), lambda _: b"").found
    present = {path for path in work.paths if is_leaf(found.get(path))}
    reappeared = present - blobs.keys()
    edited = status.edited_paths(holding) | (blobs.keys() - present)
    return work.paths.keys() - edited - (reappeared - attributes.ignored(git, reappeared))
