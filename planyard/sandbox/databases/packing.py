"""Puts some of a database sandbox's records in a parcel, and takes them out again.

Snapshots share what has not changed by hard links. Such a file is packed once, and is one file again on the other host.
"""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from planyard.sandbox.host import disk
from planyard.sandbox.portable import Parcel

_LISTING, _FILES = "listing", "files"
# These are drafts, or say only what was true of a database on the host that wrote them.
_LOCAL = ("*.part", "*.stamps", "*-wal", "*-shm", "*-journal", "evidence", "restored.list")


class _Listed(msgspec.Struct, array_like=True):
    """A record's content, by its name in the parcel, and when it was written. Snapshots are ordered by that time."""

    content: str
    written_ns: int | None = None


@dataclass
class Packing:
    """A parcel that is being filled. Its records are named by their paths below the folder that they are to lie in."""

    _listing: dict[str, _Listed] = field(default_factory=dict)
    _contents: dict[str, Path | bytes] = field(default_factory=dict)
    _by_inode: dict[tuple[int, int], str] = field(default_factory=dict)

    def add(self, name: str, content: Path | bytes) -> None:
        if isinstance(content, bytes):
            listed = _Listed(name)
        else:
            found = content.stat()
            listed = _Listed(self._by_inode.setdefault((found.st_dev, found.st_ino), name), found.st_mtime_ns)
        self._listing[name] = listed
        self._contents.setdefault(f"{_FILES}/{listed.content}", content)

    def add_matching(self, folder: Path, *patterns: str, into: str = "") -> None:
        """Add the files that match these globs, if there are any."""
        for file in sorted({file for pattern in patterns for file in folder.glob(pattern)}):
            if file.is_file() and not any(map(file.match, _LOCAL)):
                self.add(str(into / file.relative_to(folder)), file)

    def parcel(self) -> Parcel:
        return self._contents | {_LISTING: msgspec.msgpack.encode(self._listing, order="sorted")}


def unpack(parcel: Path, folder: Path, *, below: str = "") -> None:
    """Durably put a parcel's records in a folder: all, or those `below` one of its own. The parcel stays whole."""
    placed: dict[str, Path] = {}
    written: set[Path] = set()
    for name, listed in disk.load(parcel / _LISTING, dict[str, _Listed]).items():
        if not Path(name).is_relative_to(below):
            continue
        record = folder / Path(name).relative_to(below)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.unlink(missing_ok=True)
        _link(placed.get(listed.content) or parcel / _FILES / listed.content, record)
        if listed.written_ns is not None:
            os.utime(record, ns=(listed.written_ns, listed.written_ns))
        placed[listed.content] = record
        written |= {record, record.parent, folder}
    disk.flush(written)


def _link(file: Path, name: Path) -> None:
    try:
        os.link(file, name)
    except OSError:  # the parcel is on another file system; any other cause stops the copy too
        shutil.copyfile(file, name)
