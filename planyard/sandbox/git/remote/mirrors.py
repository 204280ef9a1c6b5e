"""Keeps a host's copies of git remotes: a bare repository for each, with its refs laid out as in a clone.

No apply relies on a ref that plans share, since any agent's git can move those.
"""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import structlog

from planyard import sources
from planyard.home import Home
from planyard.sandbox.git.plumbing import history, packs, refs, settings
from planyard.sandbox.git.plumbing.network import RemoteFailed
from planyard.sandbox.git.plumbing.origin import NAME, Origin
from planyard.sandbox.git.plumbing.runner import Git, GitFailed
from planyard.sandbox.git.remote import push_hook
from planyard.sandbox.git.worktree.pinned_remotes import Routes
from planyard.sandbox.git.worktree.submodules import MIRRORED
from planyard.sandbox.host import disk, locks

log = structlog.get_logger(__name__)

_PROBE_SECONDS = 5
# git holds a ref's lock for an instant.
_STALE_SECONDS = 60
_FETCHES = 3
_TABLES_LOCK = "reftable/tables.list.lock"


class Mirror:
    """A copy of one remote on this host.

    Two lock files lie beside its folder. All who use the mirror share `.lock`, and whoever clones or fetches holds
    `.fetch` alone.
    """

    def __init__(self, home: Home, url: str) -> None:
        self.url = url
        self.path = locks.named(home.mirrors, sources.identity(url))
        self.git = Git(self.path, {"GIT_DIR": str(self.path)})

    @cached_property
    def origin(self) -> Origin:
        """The remote that this is a copy of."""
        return Origin(self.routed_git, self.url)

    @cached_property
    def routed_git(self) -> Git:
        """A git in the mirror that ignores what an agent has set there to send its connections elsewhere."""
        return Routes.of(self.path).as_they_were(self.git)

    @contextmanager
    def using(self) -> Iterator[None]:
        """Make the mirror if it is missing, and keep `clear_unused` from removing it meanwhile.

        Once a plan has a worktree in the mirror, that keeps it from being removed.
        """
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with locks.hold(self.path.with_suffix(".lock"), shared=True, patience=math.inf, inherit=False):
            if not self.path.exists():
                with self._fetching():
                    if not self.path.exists():
                        self._make()
            self.mark_used()
            yield

    def mark_used(self) -> None:
        with suppress(FileNotFoundError):
            (self.path / "last-used").touch()

    def fetch(self, branch: str) -> str | None:
        """Fetch a branch and return its tip, or None if the remote has no such branch."""
        return self.catch_up(branch, self.origin.look(branch)[0])

    def catch_up(self, branch: str, tip: str | None) -> str | None:
        """Do as `fetch` does, for a caller that has just seen `tip` on the remote."""
        for _ in range(_FETCHES):
            if tip is None:
                return None
            if self._download(branch, tip):
                self.note(branch, tip)
                return tip
            tip = self.origin.look(branch)[0]
        raise RemoteFailed(f"{branch} was rewritten on {self.url} while it was fetched", hint="try again")

    def recover(self, commit: str) -> bool:
        """Fetch a commit that may be on no branch, which a remote keeps for a while. Return whether it is here."""
        if not self.holds(commit):
            with self._fetching():
                try:
                    self.origin.download_commit(commit)
                except RemoteFailed as error:
                    log.info("a remote did not give a commit", commit=commit, error=error.message)
        return self.holds(commit)

    def note(self, branch: str, tip: str) -> None:
        """Move `origin/BRANCH`, which agents read and which shortens the next fetch.

        If another git holds the ref's lock, the move is left to that one.
        """
        ref = f"refs/remotes/{NAME}/{branch}"
        for lock in (f"{ref}.lock", _TABLES_LOCK):
            _clear_if_stale(self.path / lock)
        if not refs.set_ref_if_free(self.git, ref, tip):
            log.info("a mirror's ref was left as it is", mirror=self.path.name, ref=ref)

    def holds(self, commit: str) -> bool:
        """Return whether the mirror has a commit with all its objects. A fetch stores a commit before its files."""
        return history.is_complete(self.git, commit, fetched_from=NAME)

    def clear_stale_locks(self) -> None:
        """Remove the lock files that an agent's `git fetch` left when it was killed."""
        for pattern in ("packed-refs.lock", _TABLES_LOCK, "refs/remotes/**/*.lock", "refs/tags/**/*.lock"):
            with suppress(FileNotFoundError):
                for lock in self.path.glob(pattern):
                    _clear_if_stale(lock)

    def _download(self, branch: str, tip: str) -> bool:
        """Fetch a branch unless the mirror has `tip` already, and return whether it has `tip` now."""
        if self.holds(tip):
            return True
        with self._fetching():
            if self.holds(tip):
                return True
            self.origin.download(branch)
            # A ref that outlived its objects in a power cut would break the mirror for every plan.
            disk.flush_file_system(self.path)
            return self.holds(tip)

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        """Hold the lock on fetching, so that plans that open together download once."""
        with locks.hold(self.path.with_suffix(".fetch"), patience=math.inf, inherit=False):
            yield

    def _make(self) -> None:
        _clear_temporaries(self.path)
        # Each try has a name of its own, as the clone of a killed worker may still be writing.
        temporary = self.path.with_suffix(f".draft-{secrets.token_hex(4)}")
        try:
            Origin(Git(self.path.parent), self.url).clone(temporary)
            git = Git(temporary, {"GIT_DIR": str(temporary / ".git")})
            # Nothing would keep the clone's own branch up to date.
            refs.set_ref_unflushed(git, "HEAD", None)
            settings.put(git, MIRRORED, self.url)
            settings.put(git, "core.bare", "true")
            push_hook.install(temporary / ".git")
            disk.flush_file_system(temporary)
            (temporary / ".git").rename(self.path)
            disk.flush([self.path.parent])
        finally:
            disk.remove(temporary)


def can_reach(url: str) -> bool:
    """Return whether this host can read the remote now."""
    return Origin(Git(Path("/")), url).answers(_PROBE_SECONDS)


def clear_unused(home: Home, age: timedelta, *, dry_run: bool) -> list[str]:
    """Remove the mirrors that have had no plan for `age`, and return their URLs. Other idle ones are packed."""
    cleared = []
    for lock in sorted(home.mirrors.glob("*.lock")):
        path = lock.with_suffix("")
        with suppress(locks.Busy), locks.hold(lock, inherit=False):
            if any(path.glob("worktrees/*")):
                continue
            is_old = path.exists() and _last_used(path) <= time.time() - age.total_seconds()
            if is_old:
                url = settings.in_file(Git(path.parent), path / "config", MIRRORED, may_be_broken=True)
                cleared.append(url or path.name)
            if not dry_run:
                _tidy(path, remove=is_old)
    return cleared


def _tidy(path: Path, *, remove: bool) -> None:
    """Remove or repack a mirror that no plan uses, and clear what killed clones left beside it."""
    if remove:
        # It is renamed first, so that a half-removed mirror is never taken for a whole one.
        path.rename(path.with_suffix(f".draft-{secrets.token_hex(4)}"))
        disk.flush([path.parent])
    _clear_temporaries(path)
    if not path.exists():
        path.with_suffix(".fetch").unlink(missing_ok=True)
        path.with_suffix(".lock").unlink()
        return
    try:
        packs.repack_if_due(Git(path, {"GIT_DIR": str(path)}))
    except GitFailed as error:
        log.warning("a mirror could not be packed", mirror=path.name, error=error.message)


def _last_used(path: Path) -> float:
    return next(path.glob("last-used"), path).stat().st_mtime


def _clear_temporaries(path: Path) -> None:
    for temporary in path.parent.glob(f"{path.name}.draft-*"):
        try:
            disk.remove(temporary)
        except OSError as error:
            log.warning("a mirror's temporary folder is left for later", folder=temporary.name, error=str(error))


def _clear_if_stale(lock: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        # One that is dated in the future was made before the clock was set back.
        if abs(time.time() - lock.stat().st_mtime) > _STALE_SECONDS:
            lock.unlink()
