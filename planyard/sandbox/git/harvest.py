"""Reading a plan's work out of its worktree, as a git tree. Neither the worktree nor the source changes."""

from dataclasses import dataclass
from pathlib import Path

from planyard.errors import Unsupported
from planyard.sandbox import disk
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import Delta, difference, is_folder, patched
from planyard.sandbox.git import merging
from planyard.sandbox.git.index import changes, copy_index, quarantine, set_entries
from planyard.sandbox.git.runner import Git
from planyard.sandbox.git.staging import Staged, stage
from planyard.sandbox.git.state import Worktree

# While one of these is under way, the files are not what the agent means to end with.
_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_START": "bisect",
}


@dataclass(frozen=True)
class Harvest:
    """`records` is a folder of the sandbox's own."""

    worktree: Worktree
    origin: str
    files: Snapshots
    patterns: Patterns
    records: Path
    resource: str

    def mark_start(self) -> None:
        """Keep the tree that `include` and `setup` left."""
        disk.write(self._start_file, self._stage(self.git(self.records / "start"), {}).tree.encode())

    def refuse_unfinished(self) -> None:
        for marker, what in _UNFINISHED.items():
            if (self.worktree.git_dir / marker).exists():
                raise Unsupported(f"a {what} is unfinished in the sandbox", hint=f"finish or abort the {what}")

    def git(self, folder: Path) -> Git:
        """Git in the sandbox, with an index and an object store in `folder`, which can be thrown away."""
        disk.remove(folder / "objects")
        stores = [self.worktree.repository.objects]
        if self._start_file.exists():
            stores.append(self.records / "start" / "objects")
        git = quarantine(self.worktree.git, folder / "objects", *stores).using(**merging.identity())
        index = self.worktree.git_dir / "index"
        git = copy_index(git, index, folder / "index")
        if not index.exists():
            git("read-tree", self.origin)
        return git

    def work(self, git: Git, present: Delta) -> tuple[str, list[bytes]]:
        """The origin's tree with the plan's changes, but not setup's; and the changes that it lacks."""
        staged = self._stage(git, present)
        left_out = [path + b"/" * is_folder(node) for path, node in present.items() if node and path in staged.left_out]
        if not self._start_file.exists():
            return staged.tree, left_out
        start = self._start_file.read_text()
        by_setup = changes(git, "diff-tree", self.origin, start)
        if not by_setup:
            return staged.tree, left_out
        # A file that setup made and the plan changed is the plan's, whole.
        adopted = [path for path, (old, new) in by_setup.items() if present.get(path) and None in (old, new)]
        git("read-tree", start)
        set_entries(git, {path: by_setup[path][0] for path in adopted}, len(self.origin))
        sides = (f"{self.origin}^{{tree}}", staged.tree)
        return merging.merge_trees(git, git.text("write-tree"), sides, self.resource, "changed_by_setup"), left_out

    @property
    def _start_file(self) -> Path:
        return self.records / "start.tree"

    def _stage(self, git: Git, present: Delta) -> Staged:
        files = patched(self.files.start, present)
        return stage(git, self.origin, files, difference(self.files.origin, files), self.patterns, present)
