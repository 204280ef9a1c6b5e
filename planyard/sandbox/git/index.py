"""git's index and tree differences, as data."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from planyard.sandbox.git.runner import Git, joined, split

SUBMODULE = b"160000"


class Blob(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What git records for one path."""

    mode: bytes
    id: bytes


# Each path's old and new record; None where it has none.
Changed = dict[bytes, tuple[Blob | None, Blob | None]]


class Index:
    """The entries of the index that `git` uses."""

    def __init__(self, git: Git) -> None:
        self.entries: dict[bytes, Blob] = {}
        self.unmerged: set[bytes] = set()
        # Left out of the working tree by a sparse checkout, or marked skip-worktree by hand.
        self.sparse: set[bytes] = set()
        for line in split(git("ls-files", "-z", "--stage", "-t")):
            tag, mode, blob, rest = line.split(b" ", 3)
            path = rest[2:]
            self.entries[path] = Blob(mode, blob)
            if not rest.startswith(b"0"):
                self.unmerged.add(path)
            if tag == b"S":
                self.sparse.add(path)


def copy_index(git: Git, original: Path, copy: Path) -> Git:
    """git, working on a copy. It keeps its mtime, by which git knows entries that were written in the same tick."""
    for stale in (copy, copy.with_name(copy.name + ".lock")):
        stale.unlink(missing_ok=True)
    if original.exists():
        shutil.copy2(original, copy)
    return git.using(GIT_INDEX_FILE=copy)


def set_entries(git: Git, entries: Mapping[bytes, Blob | None], id_length: int) -> None:
    """Entries set so have no flags and no cached stat. Removals go first, to make way."""
    removed = [b"0 %s\t%s" % (b"0" * id_length, path) for path, blob in entries.items() if blob is None]
    kept = [b"%s %s\t%s" % (blob.mode, blob.id, path) for path, blob in entries.items() if blob]
    if entries:
        git("update-index", "-z", "--index-info", stdin=joined(removed + kept))


def changes(git: Git, command: str, *revisions: str) -> Changed:
    """`command` is diff-tree or diff-index."""
    fields = split(git(command, "-z", "-r", "--raw", "--no-renames", "--ignore-submodules=none", *revisions, "--"))
    changed: Changed = {}
    for record, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = record[1:].split()
        changed[path] = (Blob(old_mode, old) if int(old_mode) else None, Blob(new_mode, new) if int(new_mode) else None)
    return changed


def is_submodule(blob: Blob | None) -> bool:
    return blob is not None and blob.mode == SUBMODULE


def quarantine(git: Git, folder: Path, *others: Path) -> Git:
    """git, writing new objects to `folder` while it reads `others` too, so that the source's store stays clean."""
    (folder / "info").mkdir(parents=True, exist_ok=True)
    (folder / "info" / "alternates").write_bytes(
        b"".join(os.fsencode(other) + b"\n" for other in others if other.exists())
    )
    return git.using(GIT_OBJECT_DIRECTORY=folder)
