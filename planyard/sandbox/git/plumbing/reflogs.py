"""Reads the entries of a reflog, from its file or, in a reftable, from git."""

import os
import re
from pathlib import Path

import msgspec

from planyard.sandbox.git.plumbing.runner import Git, split

_LINE = re.compile(r"^([0-9a-f]+) ([0-9a-f]+) [^\t\n]* (\d+) [-+]\d+(?:\t(.*))?$", re.MULTILINE)


class Move(msgspec.Struct, frozen=True):
    """An entry of a reflog, which says that a ref went from one commit to another, when, and by what command."""

    old: str
    new: str
    time: str
    action: str


def from_file(log: Path, last_bytes: int | None = None) -> list[Move]:
    """Return the entries in a log's file, or in its `last_bytes`, oldest first. A missing file has none."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - last_bytes) if last_bytes else 0)
            return from_text(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return []


def from_text(lines: bytes) -> list[Move]:
    return [Move(*fields) for fields in _LINE.findall(lines.decode(errors="replace"))]


def from_git(git: Git, ref: str, first_old: str, *, newest: int | None = None) -> list[Move]:
    """Return the entries of a ref's log, or only so many of the `newest`, oldest first.

    git does not print an entry's old value, so the entry before supplies it, and `first_old` does for the first.
    """
    words = ("log", "-z", "--walk-reflogs", "--no-show-signature", "--date=unix", "--format=%H %gd %gs")
    limit = [f"-n{newest}"] if newest else []
    listed = split(git.attempt(*words, *limit, ref, "--", allowed=(0, 128)).stdout)
    entries = [os.fsdecode(entry).split(" ", 2) for entry in reversed(listed)]
    olds = [first_old, *(entry[0] for entry in entries)]
    return [Move(old, *entry) for old, entry in zip(olds, entries, strict=False)]
