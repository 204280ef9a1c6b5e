"""Remembers on this host what the store has and what files hold, so that neither is looked at twice.

It is only a cache: without it, files are read again, and small ones are sent again.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import msgspec

from planyard.errors import PlanyardError
from planyard.parcels.content import Piece
from planyard.sandbox.host import locks

# The SHA-256 and the length of each chunk of a file.
Chunks = list[tuple[bytes, int]]

_BUSY_SECONDS = 30
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS rounds (round INTEGER PRIMARY KEY);
-- What an upload in each round may rely on.
CREATE TABLE IF NOT EXISTS objects (name TEXT, round INTEGER, PRIMARY KEY (name, round)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pieces (hash BLOB, object TEXT, offset INTEGER, PRIMARY KEY (hash, object)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, first BLOB, chunks BLOB);
"""
_FIND = "SELECT object, offset FROM pieces JOIN objects ON name = object WHERE hash = ? AND round = ? ORDER BY object"
_ADD_OBJECT = "INSERT OR IGNORE INTO objects VALUES (?, ?)"
_ADD_PIECE = "INSERT OR IGNORE INTO pieces VALUES (?, ?, ?)"
_CHUNKS = msgspec.msgpack.Decoder(Chunks)


class Index:
    """A SQLite file, which all of a host's processes and their threads share."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def enter(self, round_: int, kept: Callable[[], list[str]]) -> None:
        """Learn what `gc` has kept for a round, unless that is known, and forget what it may have removed."""
        with self._using() as index:
            [(newest,)] = index.execute("SELECT max(round) FROM rounds")
            if newest == round_:
                return
            if newest and newest > round_:  # the state database may be a backup, from before some of it was removed
                index.execute("DELETE FROM rounds")
                index.execute("DELETE FROM objects")
        names = kept()
        with self._using() as index:
            index.execute("INSERT OR IGNORE INTO rounds VALUES (?)", (round_,))
            index.executemany(_ADD_OBJECT, ((name, round_) for name in names))
            # An object is also a piece, which is how one host finds the large chunks that another has sent.
            index.executemany(_ADD_PIECE, ((bytes.fromhex(name.partition("/")[2]), name, 0) for name in names))
            index.execute("DELETE FROM rounds WHERE abs(round - ?) > 1", (round_,))
            index.execute("DELETE FROM objects WHERE abs(round - ?) > 1", (round_,))
            index.execute("DELETE FROM pieces WHERE object NOT IN (SELECT name FROM objects)")
            index.execute("DELETE FROM files WHERE first NOT IN (SELECT hash FROM pieces)")

    def find(self, round_: int, digest: bytes, length: int) -> Piece | None:
        with self._using() as index:
            found = index.execute(_FIND, (digest, round_)).fetchall()
        return Piece(found[0][0], found[0][1], length) if found else None

    def chunks(self, stamp: str) -> Chunks | None:
        with self._using() as index:
            found = index.execute("SELECT chunks FROM files WHERE stamp = ?", (stamp,)).fetchall()
        return _CHUNKS.decode(found[0][0]) if found else None

    def learn(
        self, round_: int, objects: Iterable[str], pieces: Mapping[bytes, Piece], files: Mapping[str, Chunks]
    ) -> None:
        """Note objects of this round that are wholly in the store, where chunks lie, and which chunks files have."""
        with self._using() as index:
            index.executemany(_ADD_OBJECT, ((name, round_) for name in objects))
            index.executemany(_ADD_PIECE, ((digest, each.object, each.offset) for digest, each in pieces.items()))
            rows = ((stamp, chunks[0][0], msgspec.msgpack.encode(chunks)) for stamp, chunks in files.items())
            index.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)

    def distrust(self) -> None:
        """Rely on no object that has not been seen since now, as someone has removed one."""
        with self._using() as index:
            index.execute("DELETE FROM objects")

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._connected() as connection:
                    yield connection
            except sqlite3.Error as error:
                if self._connection:
                    self._connection.close()
                self._connection = None
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}:
                    for suffix in ("-wal", "-shm", ""):
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                raise PlanyardError(
                    f"this host's index of the store, {self._path}, failed ({error})",
                    hint="check the free space there, and try again; an index that is damaged is made anew",
                ) from error

    def _connected(self) -> sqlite3.Connection:
        if not self._connection:
            # SQLite does not wait for a process that is just turning the file to WAL mode.
            with locks.hold(self._path.with_suffix(".lock"), patience=_BUSY_SECONDS, inherit=False):
                self._connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, check_same_thread=False)
                self._connection.executescript(_SCHEMA)
        return self._connection


def index_at(path: Path) -> Index:
    """Return this process's index. It stays open, as the last connection to close flushes the file."""
    return _opened(path, os.getpid())


@lru_cache(maxsize=8)
def _opened(path: Path, _process: int) -> Index:
    return Index(path)
