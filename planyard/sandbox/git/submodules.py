"""Submodules: filling them in a new worktree, and telling what a plan has done inside one."""

import os
from dataclasses import replace
from pathlib import Path

from planyard.errors import Unsupported, readable
from planyard.sandbox.git.index import SUBMODULE, Blob, Index, is_submodule
from planyard.sandbox.git.repository import resolve
from planyard.sandbox.git.runner import Git, GitFailed, split

# Give up on a remote that stalls, and never ask for a password.
_NETWORK = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=30", "-c", "submodule.active=.")
_SSH = "ssh -o BatchMode=yes -o ConnectTimeout=30"


def fill(git: Git, source: Path, common: Path) -> list[str]:
    """From the source's own copies where it has them, else from their remotes. Returns warnings.

    `git submodule update --init` would write to the config that all worktrees share, and always use the network.
    """
    if not (git.folder / ".gitmodules").is_file():
        return []
    listed = git.attempt("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$").stdout
    names = {
        path: key[len(b"submodule.") : -len(b".path")] for key, path in (each.split(b"\n", 1) for each in split(listed))
    }
    warnings = []
    for path, blob in Index(git).entries.items():
        if is_submodule(blob) and path in names:
            place, commit = os.fsdecode(path), blob.id.decode()
            copies = (source / place / ".git", common / "modules" / os.fsdecode(names[path]))
            if local := next(filter(None, (_holding(copy, commit) for copy in copies)), None):
                warnings += fill(_borrow(local, git.folder / place, commit), source / place, local)
            else:
                warnings += _fetch(git, place)
    return warnings


def position(root: Path, path: bytes, recorded: Blob) -> Blob:
    """The commit to record for a submodule in which something has changed. Refuses work that would be lost."""
    folder = root / os.fsdecode(path)
    inside = _inside(folder)
    if not (folder / ".git").exists():
        if not any(folder.iterdir()):
            return recorded
        changed = os.fsencode(min(os.listdir(folder)))
    elif status := split(inside("status", "--porcelain", "-z", "--ignore-submodules=none")):
        changed = status[0][3:]
    else:
        head = inside.text("rev-parse", "HEAD")
        if not inside("rev-list", "-n1", head, "--branches", "--not", "--remotes", "--tags"):
            return Blob(SUBMODULE, head.encode())
        raise Unsupported(
            f"the submodule {readable(path)} has commits that exist only in the sandbox",
            hint="push them to its remote, or make them in a plan on the submodule's own repository",
        )
    raise Unsupported(
        f"{readable(path)}/{readable(changed)} was changed inside a submodule, which an apply cannot carry",
        hint="commit and push it there, or make the change in a plan on the submodule's own repository",
    )


def ignored(root: Path, path: bytes) -> set[bytes]:
    """The files in a submodule that it ignores."""
    folder = root / os.fsdecode(path)
    if not (folder / ".git").exists():
        return set()
    return {path + b"/" + name for name in split(_inside(folder)("ls-files", "-z", "--others"))}


def _inside(folder: Path) -> Git:
    # Named outright, or git could find the repository around it.
    return Git(folder, {"GIT_DIR": str(folder / ".git"), "GIT_WORK_TREE": str(folder)})


def _holding(git_dir: Path, commit: str) -> Path | None:
    if not git_dir.exists():
        return None
    git = Git(git_dir.parent, {"GIT_DIR": str(git_dir)})
    found = git.attempt("rev-parse", "--path-format=absolute", "--git-common-dir", allowed=(0, 128))
    return Path(os.fsdecode(found.stdout[:-1])) if not found.returncode and resolve(git, commit)[0] else None


def _borrow(local: Path, folder: Path, commit: str) -> Git:
    """A clone that reads the source's objects, so that it costs no more than its files."""
    git = Git(folder)
    git("-c", "protocol.file.allow=always", "clone", "-q", "--shared", "--no-checkout", "--template=", str(local), ".")
    # All that the source's copy has counts as published, the recorded commit too.
    git("fetch", "-q", str(local), "+refs/remotes/*:refs/remotes/source/*")
    git("update-ref", "refs/remotes/source/recorded", commit)
    git("checkout", "-q", "--detach", commit)
    if url := Git(local, {"GIT_DIR": str(local), "GIT_WORK_TREE": "."}).attempt("config", "remote.origin.url").stdout:
        git("config", "remote.origin.url", os.fsdecode(url[:-1]))
    return git


def _fetch(git: Git, place: str) -> list[str]:
    # With no locks, which a credential helper's daemon would keep.
    remote = replace(Git(git.folder).using(GIT_SSH_COMMAND=os.environ.get("GIT_SSH_COMMAND", _SSH)), holds_locks=False)
    try:
        remote(*_NETWORK, "--literal-pathspecs", "submodule", "update", "--checkout", "--recursive", "--", place)
    except GitFailed:
        # git's own words may quote a URL with a password.
        return [f"the submodule {place} is left empty: run `git submodule update --init` in the source to fetch it"]
    return []
