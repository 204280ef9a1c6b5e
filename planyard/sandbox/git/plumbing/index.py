"""Reads and changes git's index."""

import os
import re
import shutil
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from planyard.sandbox.git.plumbing.objects import SUBMODULE, Blob
from planyard.sandbox.git.plumbing.runner import Git, joined, split

ATTRIBUTES = b".gitattributes"
# Past this many paths, matching each entry against them costs more than it saves.
MOST_NAMED = 40
_UNUSUAL = re.compile(rb"\0(?!H 1[02])(.) (\d+) [^\t]*\t([^\0]*)")


class Index:
    """A listing of the index that `git` uses. An entry is parsed only when it is asked for."""

    def __init__(self, git: Git, within: Collection[bytes] = ()) -> None:
        """List the index. Given `within`, the entries that are not at or below those paths may be left out."""
        named = map(os.fsdecode, within) if len(within) <= MOST_NAMED else ()
        listed = git("--literal-pathspecs", "ls-files", "-z", "--stage", "-t", "--", *named)
        self._lines = split(listed)
        self.unmerged, self.sparse, self.submodules = set[bytes](), set[bytes](), set[bytes]()
        for tag, mode, path in _UNUSUAL.findall(b"\0" + listed):
            self.unmerged.update([path] * (tag == b"M"))
            # Left out of the working tree by a sparse checkout, or marked skip-worktree by hand.
            self.sparse.update([path] * (tag == b"S"))
            self.submodules.update([path] * (mode == SUBMODULE))

    def get(self, path: bytes) -> Blob | None:
        for line in self._lines[(place := self._place(path)) : place + 1]:
            if _path(line) == path:
                return Blob(*line.split(b" ", 3)[1:3])
        return None

    def stages(self, path: bytes) -> dict[bytes, Blob]:
        """Return the versions of an unmerged path, by git's number for each side."""
        records = (
            line.partition(b"\t")[0].split() for line in self._lines[self._place(path) : self._place(path + b"\0")]
        )
        return {stage: Blob(mode, blob) for _, mode, blob, stage in records}

    def __contains__(self, path: bytes) -> bool:
        return self.get(path) is not None

    def below(self, folder: bytes) -> list[bytes]:
        """Return the paths of the entries below a folder."""
        return list(map(_path, self._lines[self._place(folder + b"/") : self._place(folder + b"0")]))

    def entries(self) -> dict[bytes, Blob]:
        return {_path(line): Blob(*line.split(b" ", 3)[1:3]) for line in self._lines}

    def _place(self, path: bytes) -> int:
        return bisect_left(self._lines, path, key=_path)


def _path(line: bytes) -> bytes:
    return line.partition(b"\t")[2]


def staged_entries(git: Git) -> bytes:
    """Return a text that is equal for two indexes which stage the same, whatever stat they have cached."""
    return git("ls-files", "-z", "--stage", "-v")


def blank_index(git: Git, file: Path) -> Git:
    """Return a git that uses `file` as its index, which starts empty."""
    for stale in (file, file.with_name(file.name + ".lock")):
        stale.unlink(missing_ok=True)
    return git.using(GIT_INDEX_FILE=file)


def copy_index(git: Git, original: Path, copy: Path) -> Git:
    """Return a git that works on a copy of an index.

    The copy keeps the original's mtime, by which git knows the entries that were written in the same clock tick.
    """
    git = blank_index(git, copy)
    if original.exists():
        shutil.copy2(original, copy)
    return git


def set_entries(git: Git, entries: Mapping[bytes, Blob | None], id_length: int) -> None:
    """Put these entries in the index, with no flags and no cached stat. None removes a path.

    Removals go first, to make way. `id_length` is the length of an object id, which only a removal needs.
    """
    removed = [b"0 %s\t%s" % (b"0" * id_length, path) for path, blob in entries.items() if blob is None]
    kept = [b"%s %s\t%s" % (blob.mode, blob.id, path) for path, blob in entries.items() if blob]
    if entries:
        git("update-index", "-z", "--index-info", stdin=joined(removed + kept))


def read_tree(git: Git, tree: str, *, ignoring_sparse: bool = False) -> None:
    """Make the index hold a tree or commit and nothing else. No file of the working tree changes."""
    git(*("-c", "core.sparseCheckout=false") * ignoring_sparse, "read-tree", tree)


def write_tree(git: Git) -> str:
    """Store what the index holds as a tree, and return its id."""
    return git.text("write-tree")


def edited_tree(git: Git, file: Path, tree: str, entries: Mapping[bytes, Blob | None]) -> str:
    """Store `tree` with these entries and return its id, by way of an index at `file`. None removes a path."""
    git = blank_index(git, file)
    read_tree(git, tree, ignoring_sparse=True)
    set_entries(git, entries, len(tree))
    return write_tree(git)


def intended_paths(git: Git) -> set[bytes]:
    """Return the paths that the index only announces, as after `git add --intent-to-add`."""
    return set(split(git("diff-files", "--name-only", "-z", "--ita-invisible-in-index", "--diff-filter=A")))


def intend(git: Git, paths: Collection[bytes], scratch: Path, id_length: int) -> None:
    """Make the index only announce these paths. git wants a file for each, which it gets in the folder `scratch`."""
    if not paths:
        return
    for file in (scratch / os.fsdecode(path) for path in paths):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    set_entries(git, dict.fromkeys(paths), id_length)
    words = ("add", "--intent-to-add", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
    Git(scratch, git.variables).using(GIT_WORK_TREE=scratch)("--literal-pathspecs", *words, stdin=joined(paths))


def add_files(git: Git, paths: Iterable[bytes], *, beside: Mapping[bytes, Blob]) -> bytes | None:
    """Store these files of the working tree and put them in the index. Return the first name that git refuses.

    The entries `beside` go into the index first.
    """
    if len(beside) > MOST_NAMED:
        set_entries(git, beside, id_length=0)
        beside = {}
    first = [os.fsdecode(word) for path, blob in beside.items() for word in (b"--cacheinfo", blob.mode, blob.id, path)]
    words = ("update-index", "--add", "--replace", *first, "-z", "--stdin")
    said = git.attempt(*words, stdin=joined(paths), allowed=(0,)).stderr
    return refused.splitlines()[0] if (refused := said.partition(b"Ignoring path ")[2]) else None


def skip_worktree(git: Git, paths: Iterable[bytes]) -> None:
    """Mark these entries skip-worktree, so that git takes no notice of their files."""
    git("update-index", "--skip-worktree", "-z", "--stdin", stdin=joined(paths))


def write_files(git: Git, paths: Iterable[bytes], *, into: Path | None = None) -> None:
    """Write the files of these entries, converted as in a checkout, to the working tree or else to `into`."""
    git("checkout-index", *([f"--prefix={into}/"] if into else []), "-z", "--stdin", stdin=joined(paths))


def write_file_if_tracked(git: Git, path: str) -> None:
    """Write one entry's file to the working tree, unless the index lacks it or the file is already there."""
    git.attempt("checkout-index", "-q", "--", path)


def mend_cached_trees(git: Git) -> None:
    """Store again the trees that an index from another repository remembers. One with conflicts is left as it is."""
    git.attempt("write-tree", allowed=(0, 128))
