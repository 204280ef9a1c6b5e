"""What a source's address stands for: its one spelling, its name, and the strategies that suit it."""

import os
import re
import sqlite3
import stat
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from planyard import urls
from planyard.errors import BadSource, readable

Strategy = Literal["git_worktree", "copy_on_write", "overlay", "transaction_rollback"]

# For a sandbox that planyard itself fills, which a mount over a frozen source does not suit.
WRITABLE_INSTEAD: dict[Strategy, Strategy] = {"overlay": "copy_on_write"}

SQLITE = "sqlite:///"

_URL = re.compile(r"[A-Za-z][\w+.-]*(?:://|::)|[\w.+-]+(?::[^/]*)?@(?:[\w.-]+|\[[\w:.]+\]):")
_SQLITE_URL = re.compile(r"sqlite3?(?:\+\w+)?:///(?:file:)?([^?]*)", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A source that exists. The first of its strategies is the default."""

    address: str
    name: str
    strategies: tuple[Strategy, ...]


def canonical(address: str, directory: Path) -> str:
    """With any path made absolute and real, whether or not it exists."""
    in_url = _SQLITE_URL.match(address)
    if _URL.match(address) and not in_url:
        return address
    try:
        path = (directory / Path(in_url[1] if in_url else address).expanduser()).resolve()
        return f"{SQLITE}{path}" if in_url or os.path.isfile(path) else str(path)  # noqa: PTH113 (which never raises)
    except (OSError, RuntimeError, ValueError) as error:
        raise BadSource(f"{address!r} leads nowhere: {error}", hint="check the path") from error


def identity(address: str) -> str:
    """The same for all canonical addresses of one source."""
    return urls.place(address) if urls.is_postgres(address) else urls.git_place(address) or address


def repository(address: str) -> str:
    """The same for all worktrees of one git repository; for any other source, its identity."""
    if path := path_of(address):
        with suppress(OSError, ValueError):
            folder = path / ".git"
            if folder.is_file():
                folder = path / _line_of(folder).removeprefix("gitdir: ")
            for own in (folder, path):
                common = own / _line_of(own / "commondir") if (own / "commondir").is_file() else own
                if _holds_git(common):
                    return os.path.realpath(common)
    return identity(address)


def _line_of(file: Path) -> str:
    return os.fsdecode(file.read_bytes().rstrip(b"\r\n"))


def _holds_git(path: Path) -> bool:
    return (path / "HEAD").is_file() and (path / "objects").is_dir() and (path / "refs").is_dir()


def path_of(address: str) -> Path | None:
    """Of a canonical address; None for a source on a server."""
    path = address.removeprefix(SQLITE)
    return None if _URL.match(path) else Path(path)


def examine(address: str) -> Source:
    """Look at a canonical address."""
    if readable(address) != address:
        raise BadSource(f"the path {urls.hide_password(address)} is not valid UTF-8", hint="rename it")
    if (path := path_of(address)) is None:
        return _git_remote(address) if urls.is_git(address) else _on_a_server(address)
    try:
        return _sqlite(path) if address.startswith(SQLITE) else _folder(path)
    except (FileNotFoundError, NotADirectoryError):
        hint = "name a folder, a git repository, a database or a resource from the config"
        raise BadSource(f"{path} does not exist", hint=hint) from None
    except OSError as error:
        raise BadSource(f"{path} cannot be read: {error.strerror}", hint="check the path") from error


def _git_remote(address: str) -> Source:
    # It is never quoted back: whatever is wrong with it may hide a secret.
    if urls.has_git_credentials(address):
        raise BadSource(
            "a git URL must hold no password or token, and over HTTP no user or query",
            hint="leave them out; git's credential helpers and ssh keys on each host supply them",
        )
    if (place := urls.git_place(address)) is None:
        raise BadSource(
            "the git URL is not well formed",
            hint="write it as https://HOST/PATH, ssh://USER@HOST/PATH, USER@HOST:PATH or file:///PATH",
        )
    return Source(address, _name_from(place.rpartition("/")[2]), ("git_worktree",))


def _on_a_server(address: str) -> Source:
    shown = urls.hide_password(address)
    if not urls.is_postgres(address):
        raise BadSource(
            f"{shown} is a URL, but of no SQLite file or PostgreSQL database, nor of a git remote",
            hint="other engines, and git's helper transports, are not handled",
        )
    if urls.lacks_escapes(address):
        raise BadSource(
            f"{shown} has a character that must be escaped", hint="write @ as %40, / as %2F and % as %25 in its parts"
        )
    if not (database := urls.database(address)):
        raise BadSource(f"{shown} names no database", hint="write it as postgresql://USER@HOST/DATABASE")
    if not find_spec("psycopg"):
        raise BadSource(
            "PostgreSQL needs psycopg", hint="install planyard with its extra `postgres`, then run `planyard down`"
        )
    return Source(address, _name_from(database), ("transaction_rollback",))


def _sqlite(path: Path) -> Source:
    # Opening a pipe would wait for ever.
    if not stat.S_ISREG(path.stat().st_mode) or not _may_be_sqlite(path):
        raise BadSource(
            f"{path} is not a folder or a SQLite database", hint=f"name the folder that holds it, {path.parent}"
        )
    return Source(f"{SQLITE}{path}", _name_from(path.stem), ("transaction_rollback",))


def _may_be_sqlite(path: Path) -> bool:
    try:
        # Immutable, so that the look takes no lock and leaves no file.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        # Without a lock, a database that is being written can look damaged. The copy reports real damage.
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


def _folder(path: Path) -> Source:
    if not stat.S_ISDIR(path.stat().st_mode):
        raise BadSource(f"{path} is not a folder", hint=f"name the folder that holds it, {path.parent}")
    name = _name_from(path.name.removesuffix(".git") or path.parent.name)
    if _holds_git(path):
        return Source(str(path), name, ("git_worktree",))
    if (path / ".git").exists():
        return Source(str(path), name, ("git_worktree", "copy_on_write", "overlay"))
    return Source(str(path), name, ("copy_on_write", "overlay"))


def _name_from(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", word).strip("_-")[:64] or "source"
