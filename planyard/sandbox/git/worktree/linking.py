"""Adds a linked worktree to a repository, and removes it.

Its git directory is laid out as gitrepository-layout(5) says and renamed into place whole. `git worktree add` builds it
in the open, where a second git, or one that comes after a kill, fails on the half-made files.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from planyard.errors import BadSource
from planyard.sandbox.files.tree import TEMPORARY
from planyard.sandbox.git.plumbing import directories, history, worktree_refs
from planyard.sandbox.git.plumbing.objects import resolve
from planyard.sandbox.git.plumbing.permissions import Sharing
from planyard.sandbox.git.plumbing.refs import Repository, head_ref, is_branch_name
from planyard.sandbox.git.plumbing.runner import Git, GitFailed
from planyard.sandbox.host import disk

# In a reftable, the log of the worktree's HEAD begins with an entry that says this.
OPENED = "planyard: open"
# A directory that is not listed names its worktree in this file, in place of `gitdir`.
_UNLISTED = "planyard-clone"


class Link(msgspec.Struct):
    """A record of the git directory, the branch and the commit that a plan was opened on.

    It is saved before anything is added to the repository, so that clean-up can find the repository.
    """

    common: str
    branch: str
    origin: str


def common_dir(source: Path) -> str:
    """Return the real path of the git directory that all the source's worktrees share. Raises BadSource."""
    try:
        return os.path.realpath(directories.common_dir(Git(source)))
    except GitFailed as error:
        raise BadSource(f"{source} is not a repository that git will use: {error.message}") from error


def examine(source: Path, common: str, branch: str | None, own_ref: str) -> Link:
    """Return the link to a branch, or for None to the one that is checked out. Raises BadSource if it is unusable."""
    git = Git(source)
    if branch is None:
        if (branch := head_ref(git)) is None:
            raise BadSource(
                f"{source} has a detached HEAD, so there is no branch to apply to",
                hint="check out a branch, or name one with --branch NAME=BRANCH",
            )
    elif not is_branch_name(git, branch.removeprefix("refs/heads/")):
        raise BadSource(f"{branch!r} is not a branch's name")
    branch = branch.removeprefix("refs/heads/")
    origin, taken, in_the_way = resolve(git, f"refs/heads/{branch}", own_ref, own_ref.rpartition("/")[0])
    if origin is None:
        if not history.has_commits(git):
            raise BadSource(f"{source} has no commits yet", hint="make a first one: git commit --allow-empty -m start")
        raise BadSource(f"{source} has no branch {branch!r}", hint="name another with --branch NAME=BRANCH")
    _refuse_taken(source, own_ref, taken, in_the_way)
    return Link(common, branch, origin)


def check_free(source: Path, own_ref: str) -> None:
    """Raise BadSource if a branch is in the way of the plan's own."""
    _refuse_taken(source, own_ref, *resolve(Git(source), own_ref, own_ref.rpartition("/")[0]))


def _refuse_taken(source: Path, own_ref: str, taken: str | None, in_the_way: str | None) -> None:
    if taken or in_the_way:
        name = (own_ref if taken else own_ref.rpartition("/")[0]).removeprefix("refs/heads/")
        raise BadSource(
            f"{source} already has a branch {name!r}, and the plan's own branch needs that name",
            hint="rename that branch" + (", or give the plan another id" if taken else ""),
        )


def site_name(plan: str, moves: int) -> str:
    """Name the site that a plan has after so many moves. No plan's id has a plus sign."""
    return f"{plan}+{moves}" if moves else plan


def git_dir_of(common: Path, site: str) -> Path:
    """Return the git directory of the worktree at the site of this name."""
    return common / "worktrees" / f"planyard-{site}"


def pins_of(site: str) -> str:
    """Return the prefix of a site's private refs."""
    return f"refs/planyard/{site}/"


def root_of(entry: Path) -> Path | None:
    """Return the folder of the files that a worktree's git directory belongs to, if there is such a directory."""
    with suppress(FileNotFoundError):
        pointer = entry / (_UNLISTED if (entry / _UNLISTED).exists() else "gitdir")
        return Path(pointer.read_text(encoding="utf-8").strip()).parent
    return None


def find(source: Path, site: str, root: Path) -> Link | None:
    """Return a link that is enough to clean up by, for a plan that has lost its records but has its worktree."""
    with suppress(BadSource, FileNotFoundError):
        if root_of(git_dir_of(Path(common := common_dir(source)), site)) == root:
            return Link(common, branch="", origin="")
    return None


def add(repository: Repository, git_dir: Path, root: Path, own_ref: str, *, is_listed: bool = True) -> None:
    """Make the git directory of a worktree whose files will be at `root` and whose HEAD is on `own_ref`.

    Unless it `is_listed`, git can be run with it, but does not count it among the repository's worktrees.
    """
    prepared = _temporary_name(repository, git_dir)
    prepared.mkdir()
    uses_reftable = (repository.common / "reftable").is_dir()
    files = {
        "HEAD": f"ref: {'refs/heads/.invalid' if uses_reftable else own_ref}",
        "commondir": "../..",
        "gitdir" if is_listed else _UNLISTED: str(root / ".git"),
        # Without this, `git worktree prune` would drop it while the yard's disk is not mounted.
        "locked": "in use by a planyard plan",
    }
    for name, content in files.items():
        (prepared / name).write_text(content + "\n", encoding="utf-8")
    if uses_reftable:  # pragma: no cover - needs git 2.45
        (prepared / "reftable").mkdir()
    if sharing := Sharing.of(repository.git):
        sharing.apply(prepared, *prepared.rglob("*"))
    disk.flush([*(prepared / name for name in files), prepared])
    while prepared.exists():
        with suppress(FileNotFoundError):  # the last other worktree has just taken the folder with it
            with suppress(FileExistsError):
                git_dir.parent.mkdir()
                if sharing:
                    sharing.apply(git_dir.parent)
            disk.rename_new(prepared, git_dir)
    if uses_reftable:  # pragma: no cover - needs git 2.45
        worktree_refs.attach_head(Git(git_dir, {"GIT_DIR": str(git_dir)}), git_dir, own_ref, logged_as=OPENED)


def point(root: Path, git_dir: Path) -> None:
    """Write the `.git` file that leads from a worktree's files to its git directory."""
    (root / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir) + b"\n")
    disk.flush([root / ".git", root])


def remove(repository: Repository, git_dir: Path) -> None:
    """Remove a worktree's git directory, renaming it first so that no git sees half of it."""
    aside = _temporary_name(repository, git_dir)
    disk.remove(aside)
    if git_dir.exists():
        git_dir.rename(aside)
        disk.remove(aside)
    disk.remove_if_empty(git_dir.parent)


def _temporary_name(repository: Repository, git_dir: Path) -> Path:
    return repository.common / (TEMPORARY.decode() + git_dir.name)
