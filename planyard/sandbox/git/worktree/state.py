"""Saves and restores git's side of a checkpoint: HEAD, the plan's branch, the index, and any merge under way."""

import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from planyard.errors import PlanyardError, SourceMoved
from planyard.sandbox.files.tree import Delta
from planyard.sandbox.files.writer import Writer
from planyard.sandbox.git.plumbing import checkouts, merges, refs, status, worktree_refs
from planyard.sandbox.git.plumbing.differences import staged_changes
from planyard.sandbox.git.plumbing.objects import is_submodule, resolve, tree_holding
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.plumbing.runner import Git, GitFailed
from planyard.sandbox.git.worktree import linking
from planyard.sandbox.host import disk

# A worktree's entry has this file once its plan has moved on. It names the branch that HEAD was taken off then.
SUCCEEDED = "planyard-moved"
# In a worktree's git directory, these are planyard's own, or are restored through git.
_NOT_SAVED = {b"HEAD", b"commondir", b"gitdir", b"locked", b"logs", b"reftable", os.fsencode(SUCCEEDED)}


class GitState(msgspec.Struct):
    """A record of git's side of a snapshot. `files` are the changes in the worktree's own git directory.

    `head` is None if HEAD is unborn, `head_ref` if HEAD is detached, and `branch` if the plan's branch was deleted.
    """

    head: str | None
    head_ref: str | None
    branch: str | None
    files: Delta
    index_time: int | None
    # The worktree's own refs, where they are not among the files.
    refs: dict[str, str] = {}


@dataclass(frozen=True)
class Worktree:
    """The plan's linked worktree, as git sees it.

    `git_dir` has its HEAD and its index. `entry` is its folder among the repository's worktrees, with which `git` runs.
    They are the same folder, but for a clone.
    """

    repository: Repository
    git: Git
    git_dir: Path
    entry: Path
    own_ref: str

    @property
    def place(self) -> Path:
        """The repository's folder, as its owner would name it."""
        common = self.repository.common
        return common.parent if common.name == ".git" else common

    def is_unsaved(self, path: bytes, _is_folder: bool, /) -> bool:  # noqa: FBT001
        """Return whether a snapshot of the git directory leaves this path out."""
        return path in _NOT_SAVED or path.endswith(b".lock")

    def register(self, origin: str, pins: dict[str, str]) -> None:
        """Add to the repository the plan's branch at `origin`, these pins, and the worktree's entry."""
        refs: dict[str, tuple[str | None, str | None]] = {self.own_ref: (origin, "0" * len(origin))}
        self.repository.set_refs(refs | {ref: (tip, None) for ref, tip in pins.items()}, linking.OPENED)
        linking.add(self.repository, self.entry, self.git.folder, self.own_ref)

    def connect(self, origin: str, index: Path) -> None:  # noqa: ARG002
        """Make a checkout of `origin` in the worktree's folder one that git finds, with a copy of this index."""
        linking.point(self.git.folder, self.git_dir)
        shutil.copy2(index, self.git_dir / "index")

    def tips(self, names: list[str]) -> dict[str, str]:
        """Return the commit of each of these refs that the agent's git has."""
        return {name: tip for name, tip in zip(names, resolve(self.repository.git, *names), strict=True) if tip}

    def add_branch(self, ref: str, commit: str) -> None:
        """Give the agent back a branch that it had on another host, unless the name is another branch's here."""
        if not self.repository.tip(ref):
            refs.set_ref_if_free(self.repository.git, ref, commit)

    def gather(self, git: Git, origin: str) -> None:
        """See that `git`, which has a copy of the index, can read what is staged there. A linked worktree's can."""

    def keep_staged(self, blobs: set[bytes]) -> None:
        """Keep from `git gc` some blobs of the repository that the index is to name. A linked worktree's index does."""

    def to_pin(self, commits: set[str], blobs: set[bytes]) -> tuple[set[str], set[bytes]]:
        """Return what a checkpoint that needs these must keep, once the repository has it."""
        return commits, blobs

    def require(self) -> None:
        """Raise an error that says so if the repository no longer has this worktree."""
        if (self.entry / "HEAD").exists():
            return
        is_there = (self.repository.common / "HEAD").exists()
        fate = "was replaced, or has lost the plan's worktree" if is_there else "has been moved or deleted"
        raise PlanyardError(
            f"the repository at {self.place} {fate} since the plan was opened",
            hint=f"put it back and try again; or copy your work from {self.git.folder}, and cancel the plan",
        )

    def check_out(self, commit: str, index: Path) -> None:
        """Write all of a commit's files into the worktree, and their entries into the file `index`."""
        try:
            checkouts.write_all(self.git.using(GIT_INDEX_FILE=index), commit)
        except GitFailed as error:
            # git's own message is cut off by the length of the very path that it names.
            longest = max(checkouts.paths_in(self.git, commit), key=len, default=b"")
            if len(longest) >= os.pathconf(self.git.folder, "PC_PATH_MAX"):
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), longest) from error
            raise

    def read(self, files: Delta, flushed: str | None = None) -> GitState:
        """Return the worktree's present state, with `files` as the snapshot of its git directory.

        Any commit but `flushed` is looked up in the store, as a power cut can leave a ref without the agent's commit.
        """
        self.require()
        head_ref: str | None = self.own_ref
        if (self.git_dir / "HEAD").read_bytes() == os.fsencode(f"ref: {head_ref}\n"):
            is_known = flushed and self.repository.tip(self.own_ref) == flushed
            head = branch = flushed if is_known else resolve(self.git, self.own_ref)[0]
        else:
            head, branch = resolve(self.git, "HEAD", self.own_ref)
            head_ref = refs.head_ref(self.git)
            if not head_ref and (self.entry / SUCCEEDED).exists():  # that is no work of this site's
                head_ref = os.fsdecode((self.entry / SUCCEEDED).read_bytes()) or None
            branch = head if head_ref == self.own_ref else branch  # the agent may have committed between the two reads
        index = self.git_dir / "index"
        index_time = index.stat().st_mtime_ns if index.exists() else None
        return GitState(head, head_ref, branch, files, index_time, worktree_refs.read(self.git, self.git_dir))

    def pin(self, state: GitState, origin: str, ref: str) -> None:
        """Point `ref` at the state's commits and staged content, so that `git gc` keeps them."""
        staged = staged_changes(self.git, state.head or origin).values()
        blobs = {new.id for _, new in staged if new and not is_submodule(new)}
        if any(new is None for _, new in staged):  # an unmerged path looks like this too
            blobs |= status.unmerged_blobs(self.git)
        held, blobs = self.to_pin({state.head or origin, state.branch or origin}, blobs)
        commits = sorted(held - {origin})
        if blobs or len(commits) > 1:
            git = self.git.using(**merges.identity())
            commits = [merges.commit(git, tree_holding(git, blobs), *commits)]
        if commits:
            # A ref that outlived its objects in a power cut would break the whole repository.
            disk.flush_file_system(self.repository.objects)
            self.repository.set_refs({ref: (commits[0], None)}, "planyard: checkpoint")

    def restore(self, state: GitState) -> None:
        """Put HEAD, the plan's branch and the worktree's own refs back as they were in `state`.

        No branch but the plan's own is moved. If HEAD was on another that has moved since, it is left detached.
        """
        now = self.read({}, state.branch)
        self.restore_refs(now, state)
        if state.index_time is not None and now.index_time not in {None, state.index_time}:
            # With a later time, git would trust the cached stat of files that were edited in the index's own tick.
            os.utime(self.git_dir / "index", ns=(state.index_time, state.index_time))

    def restore_refs(self, now: GitState, state: GitState) -> None:
        """Take HEAD and the refs that `restore` moves from how they are `now` to `state`."""
        if now.branch != state.branch:
            self.repository.set_refs({self.own_ref: (state.branch, None)}, "planyard: rollback")
        if state.head_ref and self.repository.tip(state.head_ref) == state.head:
            if now.head_ref != state.head_ref:
                worktree_refs.attach_head(self.git, self.git_dir, state.head_ref)
        elif state.head and (now.head_ref or now.head != state.head):
            worktree_refs.detach_head(self.git, self.git_dir, state.head)
        worktree_refs.restore(self.git, self.git_dir, now.refs, state.refs)


@dataclass(frozen=True)
class Restoration:
    """A `Change` that takes a worktree's files and its git state from `present` to `target`."""

    worktree: Worktree
    writers: list[Writer]
    present: GitState
    target: GitState

    def commit(self) -> None:
        for writer in self.writers:
            writer.commit()
        if self._has_newer_commit():
            raise SourceMoved("commits keep being made in the sandbox", hint="stop the writer, and try again")
        self.worktree.restore(self.target)

    def undo(self) -> None:
        for writer in reversed(self.writers):
            writer.undo()
        if not self._has_newer_commit():
            self.worktree.restore(self.present)

    def _has_newer_commit(self) -> bool:
        """Return whether a commit was made since the present was saved. No checkpoint has it, so it would be lost."""
        now = self.worktree.read({}, self.present.branch)
        known = {commit for state in (self.present, self.target) for commit in (state.head, state.branch)}
        return not {now.head, now.branch} <= known | {None}

    def abandon(self) -> None:
        for writer in self.writers:
            writer.abandon()
