"""Opens and copies SQLite databases, with deadlines."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from planyard.errors import PlanyardError, Unavailable, readable
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.sandbox import DEADLINE_SECONDS, MARKER
from planyard.sandbox.host import disk

_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}


@contextmanager
def connect(path: Path, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Open a database in autocommit mode. What is not committed when the block ends is rolled back."""
    address = f"{path.as_uri()}?mode={mode}"
    with (
        explained(path),
        closing(sqlite3.connect(address, uri=True, timeout=DEADLINE_SECONDS, isolation_level=None)) as connection,
    ):
        connection.text_factory = readable
        yield connection


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors within the block into ones that name this database."""
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY:
            raise _locked(path) from error
        raise PlanyardError(f"{path}: {error}", hint="remove the cause, and try again") from error


def is_about_the_sql(error: sqlite3.Error) -> bool:
    """Say whether SQLite refuses the statement itself. A fault of the disk, or a lock, says nothing about a schema."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_ERROR


def attach(connection: sqlite3.Connection, **snapshots: Path) -> None:
    """Attach each snapshot under its name, for reading only."""
    for name, path in snapshots.items():
        connection.execute(f"ATTACH ? AS {name}", [f"{path.as_uri()}?mode=ro&immutable=1"])


def encoding(snapshot: Path) -> str:
    """Return a snapshot's text encoding. Databases can be attached to each other only if theirs is the same."""
    with connect(snapshot, "ro&immutable=1") as connection:
        return str(connection.execute("PRAGMA encoding").fetchone()[0])


def copy(source: Path, target: Path) -> None:
    """Durably make a new file with the database's committed state, less any markers."""
    draft = target.with_name(target.name + ".part")
    remove(draft)
    try:
        with connect(draft, "rwc") as new:
            new.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            with connect(source) as old:
                back_up(old, new, source)
            for (view,) in new.execute("SELECT name FROM sqlite_master WHERE name GLOB ?", [MARKER + "*"]).fetchall():
                new.execute(f"DROP VIEW {quoted(view)}")
        disk.flush([draft])
        draft.replace(target)
        disk.flush([target.parent])
    finally:
        remove(draft)


def back_up(old: sqlite3.Connection, new: sqlite3.Connection, contended: Path) -> None:
    """Copy one database into another in one step. In several it would start over at each write, and might never end."""

    def give_up_if_locked(status: int, _left: int, _total: int) -> None:
        if status in _BUSY:
            raise _locked(contended)

    old.backup(new, progress=give_up_if_locked)


def remove(path: Path) -> None:
    """Remove a database's file, and those that SQLite keeps beside it."""
    for suffix in ("", "-wal", "-shm", "-journal"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _locked(path: Path) -> Unavailable:
    return Unavailable(
        f"{path} stayed locked by an open transaction for {DEADLINE_SECONDS} s",
        hint="commit or end that transaction, and try again",
    )
