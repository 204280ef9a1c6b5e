"""Names what has changed, since a plan opened, in the git directory that its sandbox shares with the source.

`git config`, `git remote`, a hook's installer and `git fetch --depth` all write there, and neither a rollback nor a
cancel takes that back. git does not record which worktree made a change, so the owner's own are named too.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from planyard.errors import readable
from planyard.home import Home
from planyard.sandbox.git.plumbing import network, refs, settings
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.plumbing.settings import Settings
from planyard.sandbox.host import disk
from planyard.sandbox.parallel import both

_RECORD = "shared"
_FILES = ("shallow", "info/exclude", "info/attributes", "info/grafts", "objects/info/alternates")
# The earlier value of these is worth quoting. That of any other may be a secret.
_QUOTED = re.compile(r"remote\..+\.(url|pushurl)$|user\.(name|email)$|core\.(?!sshcommand|askpass|gitproxy)|branch\.")


class SharedState(msgspec.Struct):
    """The config of the git directory `common`, and a fingerprint of each file and ref that changes how git acts."""

    common: str
    branch: str
    settings: Settings
    parts: dict[str, str]

    @classmethod
    def read(cls, common: Path, branch: str) -> "SharedState":
        hooks = [f"hooks/{path.name}" for path in common.glob("hooks/*") if path.suffix != ".sample"]
        parts = {name: mark for name in (*_FILES, *sorted(hooks)) if (mark := _fingerprint(common / name))}
        git = Git(common, {"GIT_DIR": str(common)})
        found, config = both(lambda: refs.described(git, "refs/replace", "refs/stash"), lambda: settings.read(common))
        return cls(str(common), branch, config, parts | found)

    def for_plan(self, plan: str) -> "SharedState":
        """Return the state without a stash that another than this plan made."""
        parts = {ref: mark for ref, mark in self.parts.items() if ref != "refs/stash" or f" planyard/{plan}: " in mark}
        return msgspec.structs.replace(self, parts=parts)


def note(records: Path, common: Path, branch: str, plan: str) -> None:
    """Save the state of the shared directory among a sandbox's records, as its plan opens."""
    disk.save(records / _RECORD, SharedState.read(common, branch).for_plan(plan))


def at_open(records: Path) -> SharedState | None:
    """Return what `note` saved, or None if the open broke off, the records are lost, or they are in format 1."""
    try:
        return disk.load(records / _RECORD, SharedState)
    except FileNotFoundError:
        return None


def of_earlier_plans(home: Home, records: Path) -> Iterator[tuple[str, SharedState]]:
    """Yield each plan that opened on the same repository before this one and is still there, with what it found."""
    if not (own := at_open(records)):
        return
    opened = (records / _RECORD).stat().st_mtime_ns
    for record in home.plans.glob(f"*/records/*/{_RECORD}"):
        with suppress(FileNotFoundError):  # it has just been cleaned up
            if record.stat().st_mtime_ns < opened and (found := disk.load(record, SharedState)).common == own.common:
                yield record.parents[2].name, found


def warnings(records: Path, plan: str, read: Callable[[Path, str], SharedState] = SharedState.read) -> list[str]:
    """Return one warning that names all the changes, or none. A batch has a `read` that asks git once for all plans."""
    return _compared(then, read(Path(then.common), then.branch).for_plan(plan)) if (then := at_open(records)) else []


def _compared(then: SharedState, now: SharedState) -> list[str]:
    old, new = _by_key(then), _by_key(now)
    named = [
        f"{name} ({_fate(then.parts.get(name), now.parts.get(name))})"
        for name in sorted(then.parts.keys() | now.parts.keys())
        if then.parts.get(name) != now.parts.get(name)
    ]
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    named += [_setting(key, old.get(key), new.get(key)) for key in keys]
    if not named:
        return []
    listed = ", ".join(named)
    return [f"{then.common}, which all checkouts share, changed while the plan was open, and stays so: {listed}"]


def _by_key(state: SharedState) -> dict[str, list[str]]:
    """Return the values of each setting. Other branches' settings come and go with them, and are left out."""
    values = defaultdict(list)
    for key, value in state.settings:
        if key.count(".") == 1 or not key.startswith("branch.") or key.rpartition(".")[0] == f"branch.{state.branch}":
            values[key].append(value)
    return values


def _setting(key: str, old: list[str] | None, new: list[str] | None) -> str:
    earlier = f" from {' and '.join(map(repr, old))}" if old and _QUOTED.match(key) else ""
    fate = _fate(old, new) + (earlier if new else earlier.replace(" from", "; it was", 1))
    return readable(os.fsencode(network.without_credentials(f"{key} ({fate})")))


def _fate(old: object, new: object) -> str:
    return "added" if old is None else "removed" if new is None else "changed"


def _fingerprint(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() + "x" * os.access(path, os.X_OK)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return str(path.readlink()) if path.is_symlink() else None
