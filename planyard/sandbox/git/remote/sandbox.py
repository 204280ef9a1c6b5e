"""Adapts the git strategies to a source that is a git remote."""

import math
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import cast

from planyard import sources
from planyard.errors import BadSource, Conflict, NotFound, PlanyardError
from planyard.events.values import Applied, Diff, SandboxRef, Side
from planyard.sandbox.capabilities import Landed, Stack
from planyard.sandbox.git.apply import gate_checkout
from planyard.sandbox.git.apply.revert import LandedCommits
from planyard.sandbox.git.apply.stack import GitStack
from planyard.sandbox.git.plumbing import origin
from planyard.sandbox.git.plumbing.network import RemoteFailed
from planyard.sandbox.git.plumbing.objects import resolve
from planyard.sandbox.git.plumbing.refs import is_branch_name, tip_of
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.remote.branch_push import BranchPush
from planyard.sandbox.git.remote.mirrors import Mirror
from planyard.sandbox.git.remote.repeated_push import RemoteTarget
from planyard.sandbox.git.sandbox import GitSandbox
from planyard.sandbox.git.worktree import linking
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Change, Sandbox
from planyard.sandbox.portable import Parcel, Resumable

# The remote is not asked for its tip again within this time. If it has moved all the same, the push finds out.
_FRESH_SECONDS = 0.5


class RemoteSandbox(GitSandbox, Resumable):
    """A worktree of this host's mirror of a remote, whose work lands by a push. Its `source` is the mirror."""

    @cached_property
    def identity(self) -> str:
        return sources.identity(self.resource.source)

    @cached_property
    def mirror(self) -> Mirror:
        return Mirror(self.site.home, self.resource.source)

    @property
    def source(self) -> Path:
        return self.mirror.path

    @property
    def target_ref(self) -> str:
        return self.pin("remote-tip")

    @property
    def target(self) -> RemoteTarget:
        local = (self.worktree.repository, self.target_ref, self.source, self.path, self.store)
        return RemoteTarget(*local, self.site.plan, self.name, self.mirror, self.link.branch)

    def create(self, origin: str | None = None) -> list[str]:
        with self.mirror.using():
            self.mirror.clear_stale_locks()
            unheeded = ["`include` copies nothing from a git remote; make such files in `setup`"]
            return unheeded * bool(self.resource.include) + super().create(origin)

    def examine(self, origin: str | None) -> linking.Link:
        url, mirror = self.resource.source, self.mirror
        branch = self.resource.branch and self.resource.branch.removeprefix("refs/heads/")
        if branch and not is_branch_name(mirror.git, branch):
            raise BadSource(f"{branch!r} is not a branch's name")
        branch, tip = (branch, mirror.origin.look(branch)[0]) if branch else mirror.origin.default()
        if branch is None:
            raise BadSource(
                f"{url} has no commits yet, or its HEAD names no branch",
                hint="push a first commit, or name a branch with --branch NAME=BRANCH",
            )
        if (tip := mirror.catch_up(branch, tip)) is None:
            raise BadSource(f"{url} has no branch {branch!r}", hint="name another with --branch NAME=BRANCH")
        if any(resolve(mirror.git, self.own_ref, self.own_ref.rpartition("/")[0])):
            raise BadSource(
                f"the mirror of {url} has a branch in the way of {self.own_ref.removeprefix('refs/heads/')}",
                hint=f"rename that branch in {mirror.path}",
            )
        mirror.origin.download_large_files(origin or tip)
        return linking.Link(str(mirror.path.resolve()), branch, origin or tip)

    def before_leaving(self) -> None:
        self.newest_tip()

    @contextmanager
    def having(self, branch: str, tip: str, origins: Collection[str]) -> Iterator[None]:
        with self.mirror.using():
            self.mirror.clear_stale_locks()
            self.mirror.fetch(branch)
            if not self.mirror.recover(tip):
                for commit in origins:
                    self.mirror.recover(commit)
            yield

    def before_checkout(self, commit: str) -> None:
        self.mirror.origin.download_large_files(commit)

    def furnish(self, git: Git) -> None:
        """Add nothing, since a remote has only what git holds."""

    def fetch(self) -> str:
        """Fetch the target branch, note its tip in `target_ref`, and return that tip."""
        target = self.target
        if (tip := self.mirror.fetch(target.branch)) is None:
            raise PlanyardError(
                f"the branch {target.branch!r} no longer exists on {self.resource.source}",
                hint=f"make it again (git push origin {self.link.origin[:12]}:refs/heads/{target.branch})",
            )
        if self.sent:  # no clean-up would remove a stand-in's ref
            self._fetched = tip
        else:
            target.repository.set_refs({target.ref: (tip, None)}, "planyard: fetch")
        return tip

    def tip(self) -> str:
        return self._fetched if self.sent else super().tip()

    def repository_holding(self, branch: str, commit: str) -> Path:
        mirror = self.mirror
        with mirror.using():
            is_last_seen = tip_of(mirror.git, mirror.path, f"refs/remotes/{origin.NAME}/{branch}") == commit
            if not (is_last_seen or mirror.holds(commit) or (mirror.fetch(branch) and mirror.holds(commit))):
                raise NotFound(f"{branch} on {self.resource.source} no longer has the commit {commit[:12]}")
        return mirror.path.resolve()

    @property
    def branch_as_seen(self) -> str:
        return f"refs/remotes/{origin.NAME}/{self.link.branch}"

    def newest_tip(self) -> tuple[str, list[str]]:
        if not self.may_fetch:
            return self.worktree.repository.tip(self.branch_as_seen) or self.baseline.origin, []
        try:
            if tip := self.mirror.fetch(self.link.branch):
                return tip, []
            cause = f"the branch {self.link.branch!r} no longer exists on {self.resource.source}"
        except RemoteFailed as error:
            cause = f"this is measured against the branch as it was last fetched, since {error.message}"
        return self.worktree.repository.tip(self.branch_as_seen) or self.baseline.origin, [cause]

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        if not self.into:
            self.mirror.origin.download_large_files(self.fetch())
        return super().prepare_refresh(attempt, present, prefer, reset=reset)

    def freeze(self) -> bool:
        if self.baseline.unsettled and not self.into:  # those conflicts are compared with the tip
            self.fetch()
        return super().freeze()

    def stack(self) -> Stack:
        return super().stack() if self.into else _RemoteStack(self)

    def landed(self, folder: Path, applied: Applied) -> Landed:
        return _LandedRemotely(self, folder, applied) if applied.branch else super().landed(folder, applied)

    def prepared_apply(self, attempt: Path) -> Change:
        return super().prepared_apply(attempt) if self.into else BranchPush(self.target, attempt)

    def pack_attempt(self, attempt: Path) -> Parcel:
        return {**BranchPush(self.target, attempt).pack(), "branch": os.fsencode(self.link.branch)}

    def unpack_attempt(self, parcel: Path, attempt: Path) -> None:
        shutil.copytree(parcel, attempt, dirs_exist_ok=True)
        branch = os.fsdecode((parcel / "branch").read_bytes())
        disk.save(self._link_file, linking.Link(str(self.mirror.path.resolve()), branch, origin=""))

    def left_behind(self, *, is_whole: bool) -> list[str]:
        """Return no warning if the mirror has gone, since it has taken the plan's traces with it."""
        return super().left_behind(is_whole=is_whole) if self.mirror.path.exists() else []

    def clean_up(self) -> None:
        self.mirror.mark_used()
        super().clean_up()


class _RemoteStack(GitStack):
    """A stack on the freshly fetched tip of a remote's branch."""

    def __init__(self, first: RemoteSandbox) -> None:
        first.fetch()
        self._looked = time.monotonic()
        super().__init__(first, first.target)
        self._mirror, self._branch = first.mirror, first.link.branch

    def add(self, count: int, sandbox: Sandbox, message: str) -> None:
        cast("RemoteSandbox", sandbox).frozen.remote_tips[origin.NAME, self._branch] = self.source_version
        super().add(count, sandbox, message)

    def has_moved(self) -> bool:
        if time.monotonic() < self._looked + _FRESH_SECONDS:
            return False
        return self._mirror.origin.look(self._branch)[0] != self.source_version

    def lay_out(self, count: int, gate_sandbox: Sandbox, /) -> SandboxRef:
        for_gate, stores = cast("RemoteSandbox", gate_sandbox), [self._objects, *self._stores]
        self._mirror.origin.download_large_files(self.source_version)
        gate_checkout.check_out(
            self._first.link, for_gate.source, for_gate.path, self._commits[count], stores, has_branch=False
        )
        return SandboxRef(strategy=for_gate.resource.strategy, source=for_gate.resource.source, path=str(for_gate.path))

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        # A gate or a push comes next, and after either `has_moved` must ask the remote again.
        self._looked = -math.inf
        return super().prepare(count, attempt)


class _LandedRemotely(LandedCommits):
    """A `Landed` that fetches its commits first, as the mirror may have been cleared since or be another host's."""

    def diff(self, *, patch: bool) -> Diff:
        if self.applied.before == self.applied.after:
            return super().diff(patch=patch)
        with self._mirror.using():
            self._fetch()
            return super().diff(patch=patch)

    def create(self) -> list[str]:
        with self._mirror.using():
            self._fetch()
            return super().create()

    def take_back(self) -> None:
        if self.applied.before != self.applied.after:
            self._mirror.origin.download_large_files(str(self.applied.before))
        super().take_back()

    @property
    def _mirror(self) -> Mirror:
        return cast("RemoteSandbox", self.sandbox).mirror

    def _fetch(self) -> None:
        if self.applied.after and self.applied.branch and not self._mirror.holds(self.applied.after):
            self._mirror.fetch(self.applied.branch)
