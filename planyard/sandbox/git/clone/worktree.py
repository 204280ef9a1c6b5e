"""Presents a clone to the rest of the package as a `Worktree`."""

import os
import shutil
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from planyard.errors import PlanyardError
from planyard.sandbox.files.tree import Delta
from planyard.sandbox.git.clone import layout
from planyard.sandbox.git.clone.agent_directory import AgentDirectory, in_the_way
from planyard.sandbox.git.clone.intake import Intake
from planyard.sandbox.git.plumbing import history, merges
from planyard.sandbox.git.plumbing.differences import staged_changes
from planyard.sandbox.git.plumbing.index import read_tree
from planyard.sandbox.git.plumbing.objects import is_submodule, tree_holding
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree import filters, linking
from planyard.sandbox.git.worktree.state import GitState, Worktree
from planyard.sandbox.host import disk

# What a linked worktree shares with its repository, other than settings and hooks. A rollback leaves these alone.
_LASTING = {b"objects", b"packed-refs", b"shallow", b"lfs", b"modules", b"worktrees", b"planyard-fetch"}
_OWN_REFS = {b"", b"bisect", b"rewritten", b"worktree"}
# git or planyard opens these by their paths.
_KINDS = {"index": stat.S_ISREG, "logs": stat.S_ISDIR, "logs/HEAD": stat.S_ISREG, "objects": stat.S_ISDIR}
# A fork needs the commits that these name, to finish the operation that is under way.
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


@dataclass(frozen=True)
class ClonedWorktree(Worktree):
    """A worktree whose `git_dir` is the agent's own. `git` has the index from there, and all else from the source.

    The agent sees the target branch as `seen_as`. The ref `lent` keeps each commit that the clone has been shown from
    the source's `git gc`. `start` returns the commit that the plan stands on, and `revive` mounts the sandbox.
    """

    source: Path
    records: Path
    seen_as: str
    lent: str
    start: Callable[[], str]
    revive: Callable[[], None]
    # The commits that the repository is known to have whole.
    _whole: set[str] = field(default_factory=set)

    def is_unsaved(self, path: bytes, is_folder: bool, /) -> bool:  # noqa: FBT001
        top, _, below = path.partition(b"/")
        is_shared_ref = top == b"refs" and below.partition(b"/")[0] not in _OWN_REFS
        # planyard writes its records here by way of such a name, at which a restored link would lead elsewhere.
        is_draft = not below and top.endswith(b".part")
        return top in _LASTING or is_shared_ref or is_draft or super().is_unsaved(path, is_folder)

    def register(self, origin: str, pins: dict[str, str]) -> None:  # noqa: ARG002
        self.repository.set_refs({ref: (tip, None) for ref, tip in pins.items()}, linking.OPENED)
        linking.add(self.repository, self.entry, self.git.folder, self.own_ref, is_listed=False)

    def connect(self, origin: str, index: Path) -> None:
        disk.remove(self.git_dir)
        self._lay_out(origin)
        shutil.copy2(index, self.git_dir / "index")

    def require(self) -> None:
        super().require()
        self.revive()
        root = self.git.folder
        if root.is_symlink() or not root.is_dir() or not (self._is_laid_out or os.listdir(root)):
            raise PlanyardError(
                f"the sandbox at {root} has been deleted or replaced",
                hint="`planyard rollback` brings a deleted sandbox back; `planyard cancel` gives the plan up",
            )
        self.repair()
        for shared in self.git_dir.glob("sharedindex.*"):  # the rest of a split index, which git seeks beside its HEAD
            if not (self.entry / shared.name).exists():
                disk.write(self.entry / shared.name, self._directory.read(shared.name))

    def repair(self) -> None:
        """Make the git directory anew if the agent has removed it, or has put a way to another in its place."""
        if self.git_dir.is_symlink() or not self.git_dir.is_dir():
            self.git_dir.unlink(missing_ok=True)
        for name, is_of_kind in _KINDS.items():
            with suppress(FileNotFoundError):
                if not is_of_kind((self.git_dir / name).lstat().st_mode):
                    raise in_the_way(self.git_dir / name)
        if not self._is_laid_out:
            self._lay_out(start := self.start())
            if not (self.git_dir / "index").exists():
                read_tree(self.git, start)

    def read(self, files: Delta, flushed: str | None = None) -> GitState:  # noqa: ARG002
        self.require()
        directory = self._directory
        self._whole.add(self.start())
        head_ref = directory.head_ref()
        # Each ref is read once, or an agent's commit in between would part HEAD from the branch that it is on.
        tips = {ref: self._taken_in(directory.tip(ref)) for ref in {head_ref or "HEAD", self.own_ref}}
        head, branch = tips[head_ref or "HEAD"], tips[self.own_ref]
        index = self.git_dir / "index"
        return GitState(head, head_ref, branch, files, index.stat().st_mtime_ns if index.exists() else None)

    def tips(self, names: list[str]) -> dict[str, str]:
        return {name: tip for name in names if ".." not in name and (tip := self._directory.tip(name))}

    def add_branch(self, ref: str, commit: str) -> None:
        self._directory.set_tip(ref, commit)

    def gather(self, git: Git, origin: str) -> None:
        self._intake.large_files()
        objects = self.git_dir / "objects"
        if any(objects.glob("??")) or any(objects.glob("pack/*.pack")):
            staged = staged_changes(git, origin).values()
            self._intake.blobs(git, {new.id for _, new in staged if new and not is_submodule(new)})

    def keep_staged(self, blobs: set[bytes]) -> None:
        if blobs:
            git = self.repository.git.using(**merges.identity())
            holder = merges.commit(git, tree_holding(git, blobs))
            disk.flush_file_system(self.repository.objects)
            self._lend([holder])

    def to_pin(self, commits: set[str], blobs: set[bytes]) -> tuple[set[str], set[bytes]]:
        self._intake.large_files()
        under_way = {self._taken_in(self._directory.tip(name)) for name in _UNDER_WAY if self._directory.has(name)}
        return commits | set(filter(None, under_way)), self._intake.blobs(self.repository.git, blobs)

    def restore_refs(self, now: GitState, state: GitState) -> None:
        directory, lender = self._directory, layout.alternates(self.repository.common)
        if lender not in (listed := directory.read("objects/info/alternates")):  # as after a new `git init`
            directory.write("objects/info/alternates", lender + listed)
        if directory.has("refs/heads"):  # the file that such a `git init` puts there if it makes a reftable
            directory.set_tip("refs/heads", None)
        if directory.tip(self.own_ref) != state.branch:
            directory.set_tip(self.own_ref, state.branch)
        if state.head_ref and directory.tip(state.head_ref) == state.head:
            if now.head_ref != state.head_ref:
                directory.write("HEAD", os.fsencode(f"ref: {state.head_ref}\n"))
        elif state.head and (now.head_ref or now.head != state.head):
            directory.set_tip("HEAD", state.head)

    def follow(self) -> None:
        """Bring the clone's copy of the target branch up to date, unless the agent is on it or has added to it."""
        directory, tip = self._directory, self.repository.tip(self.seen_as)
        own = directory.tip(self.seen_as)
        if not tip or not own or tip == own or directory.head_ref() == self.seen_as:
            return
        is_untouched = own == directory.tip(layout.FOLLOWED)
        if is_untouched or history.merge_base(self.repository.git, own, tip, missing_ok=True) == own:
            self._lend([tip])
            for ref in (self.seen_as, layout.FOLLOWED):
                directory.set_tip(ref, tip)

    def _lay_out(self, head: str) -> None:
        directory, common, is_new = self._directory, self.repository.common, not self.git_dir.exists()
        given = layout.Layout.read(Git(self.entry, {"GIT_DIR": str(self.entry)}), common, self.seen_as)
        self._lend({ref.commit for ref in given.refs.values()} - {head})
        firsts = {self.own_ref: f"{head}\n"} if not directory.tip(self.own_ref) else {}
        firsts |= {"HEAD": f"ref: {self.own_ref}\n"} if not directory.has("HEAD") else {}
        for name, text in firsts.items():
            directory.write(name, os.fsencode(text), durably=False)
        if is_new:
            filters.share_state(self.source, common, self.git_dir)
        written = [*map(self.git_dir.joinpath, firsts), *given.write(directory, self.repository.git)]
        folders = {above for path in written for above in path.parents if above.is_relative_to(self.git.folder)}
        disk.flush([*written, *folders])

    def _lend(self, commits: Collection[str]) -> None:
        if commits:
            kept = merges.holding(self.repository.git, {*commits, *filter(None, [self.repository.tip(self.lent)])})
            self.repository.set_refs({self.lent: (kept, None)}, "planyard: lend")

    def _taken_in(self, commit: str | None) -> str | None:
        """Return the commit once the repository has it whole, or None if the clone has not."""
        if commit and (commit in self._whole or self._intake.commit(commit, self._known)):
            self._whole.add(commit)
            return commit
        return None

    @property
    def _known(self) -> set[str]:
        return self._whole | set(filter(None, [self.repository.tip(self.seen_as)]))

    @property
    def _is_laid_out(self) -> bool:
        return self._directory.has("HEAD") and os.path.lexists(self.git_dir / "config")

    @property
    def _directory(self) -> AgentDirectory:
        return AgentDirectory(self.git_dir)

    @property
    def _intake(self) -> Intake:
        return Intake(self._directory, self.repository, self.records)
