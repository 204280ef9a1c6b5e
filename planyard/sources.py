"""What a source's address stands for: its one spelling, its name, and the strategies that suit it."""

import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from planyard.errors import BadSource, readable

Strategy = Literal["git_worktree", "copy_on_write"]

_URL = re.compile(r"[A-Za-z][\w+.-]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Source:
    """A source that exists. The first of its strategies is the default."""

    address: str
    name: str
    strategies: tuple[Strategy, ...]


def canonical(address: str, directory: Path) -> str:
    """The spelling that all addresses of one source share, whether or not it exists."""
    if _URL.match(address):
        return address
    try:
        return str((directory / Path(address).expanduser()).resolve())
    except (OSError, RuntimeError, ValueError) as error:
        raise BadSource(f"{address!r} leads nowhere: {error}", hint="check the path") from error


def hide_password(address: str) -> str:
    return re.sub(r"(://[^/:@]*:)[^/]*@", r"\1***@", address)


def examine(address: str) -> Source:
    """Look at a canonical address."""
    if _URL.match(address):
        raise BadSource(
            f"{hide_password(address)} is a URL, and sources are git repositories and folders on this machine",
            hint="clone it, and name the clone",
        )
    if readable(address) != address:
        raise BadSource(f"the path {address} is not valid UTF-8", hint="rename the folder")
    try:
        return _look_at(Path(address))
    except (FileNotFoundError, NotADirectoryError):
        hint = "name a folder, a git repository or a resource from the config"
        raise BadSource(f"{address} does not exist", hint=hint) from None
    except OSError as error:
        raise BadSource(f"{address} cannot be read: {error.strerror}", hint="check the path") from error


def _look_at(path: Path) -> Source:
    address = str(path)
    if not stat.S_ISDIR(path.stat().st_mode):
        raise BadSource(f"{path} is not a folder", hint=f"name the folder that holds it, {path.parent}")
    name = _name_from(path.name.removesuffix(".git") or path.parent.name)
    is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir() and (path / "refs").is_dir()
    if is_bare:
        return Source(address, name, ("git_worktree",))
    if (path / ".git").exists():
        return Source(address, name, ("git_worktree", "copy_on_write"))
    return Source(address, name, ("copy_on_write",))


def _name_from(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", word).strip("_-")[:64] or "source"
