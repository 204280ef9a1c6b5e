"""The `git_worktree` strategy: a linked worktree on the branch `planyard/<plan>`."""

import os
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planyard.errors import PlanyardError, Unsupported
from planyard.events.values import Applied, Diff, LeftOut, SandboxRef
from planyard.sandbox import disk
from planyard.sandbox.files import patches
from planyard.sandbox.files.copying import copy
from planyard.sandbox.files.sandbox import FileSandbox, restoring
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import Delta, ancestors, difference, is_folder, kind_of_change, parent, patched
from planyard.sandbox.git import linking, merging
from planyard.sandbox.git.index import changes, copy_index, quarantine, set_entries
from planyard.sandbox.git.landing import Landing, Target
from planyard.sandbox.git.proposal import Work, commits_withheld_files, propose
from planyard.sandbox.git.repository import Repository
from planyard.sandbox.git.runner import Git
from planyard.sandbox.git.staging import Staged, stage
from planyard.sandbox.git.state import GitState, Restoration, Worktree, not_saved
from planyard.sandbox.strategy import FROZEN, Change

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class GitSandbox(FileSandbox):
    """What lands is the sandbox's HEAD and its files."""

    @cached_property
    def identity(self) -> str:
        return self._link.common if self._link_file.exists() else linking.common_dir(self._source)

    def ref(self) -> SandboxRef:
        return super().ref().model_copy(update={"branch": self._link.branch})

    def create(self) -> list[str]:
        link = linking.examine(self._source, self.identity, self.resource.branch, self._own_ref)
        disk.save(self._link_file, link)
        worktree = self._worktree
        refs = {self._own_ref: (link.origin, "0" * len(link.origin)), self._pin("origin"): (link.origin, None)}
        worktree.repository.set_refs(refs, "planyard: open")
        linking.add(worktree.repository, worktree.git_dir, self.path, self._own_ref)
        worktree.git(
            "-c", "core.sparseCheckout=false", "-c", "checkout.workers=0", "read-tree", "--reset", "-u", "HEAD"
        )
        self.files.mark_origin(self.shelf)
        self._include()
        return self._warnings()

    def mark_start(self) -> None:
        super().mark_start()
        self._git_files.mark_start(shelf=None)
        self._save_state("start", {})
        if self.files.before_setup:
            git = self._scratch_git(self.records / "start")
            disk.write(self.records / "start.tree", self._stage(git, {}).tree.encode())
        disk.flush([*self._worktree.git_dir.glob("index"), self._worktree.git_dir, self._worktree.git_dir.parent])

    def snapshot(self, name: str) -> None:
        super().snapshot(name)
        self._save_state(name, self._git_files.present())

    def has_work_since(self, name: str) -> bool:
        if not self.path.exists() or not self._worktree.git_dir.exists():
            return super().has_work_since(name)
        if self._worktree.read({}).head != self._state(name).head:
            return True
        then, now = self.saved(name), self.files.present()
        newer = {path for path in then.keys() | now.keys() if then.get(path, 0) != now.get(path, 0)}
        if not newer:
            return False
        # What git ignores would not have landed either.
        staged = self._stage(self._scratch_git(self.records / "attempts" / "newer"), now)
        return any(path not in staged.left_out and not is_folder(now.get(path)) for path in newer)

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        super().prepare_restore(attempt, present, target)
        states = self._state(present), self._state(target or "start")
        disk.save(attempt / "git", restoring(self._git_files, states[0].files, states[1].files))
        disk.save(attempt / "states", states)

    def prepared_restore(self, attempt: Path) -> Change:
        writers = [self.writer(attempt / "files"), self.writer(attempt / "git")]
        return Restoration(self._worktree, writers, *disk.load(attempt / "states", tuple[GitState, GitState]))

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        git, present = self._scratch_git(attempt), self.files.present()
        tree, left_out = self._work(git, present)
        start, files = self.files.start, patched(self.files.start, present)
        changed = [
            (path, start.get(path) if old else None, files.get(path) if new else None)
            for path, (old, new) in changes(git, "diff-tree", self._link.origin, tree).items()
        ]
        return Diff(changes=patches.describe(changed, self.store, patch=patch), **LeftOut.listing(left_out))

    def prepare_apply(self, attempt: Path, message: str) -> Applied:
        link, target = self._link, self._target
        for marker, what in _UNFINISHED.items():
            if (self._worktree.git_dir / marker).exists():
                raise Unsupported(f"a {what} is unfinished in the sandbox", hint=f"finish or abort the {what}")
        super().snapshot(FROZEN)
        state = self._worktree.read({})
        disk.save(self.records / f"{FROZEN}.git", state)
        git = self._scratch_git(attempt).using(**merging.identity(self._source))
        tree, left_out = self._work(git, self.saved(FROZEN))
        work = Work(link.origin, state.head, tree)
        if (self.resource.include or self.resource.exclude) and commits_withheld_files(git, work, self.patterns):
            work = replace(work, head=None)

        tip = target.repository.tip(target.ref)
        if tip is None:
            raise PlanyardError(
                f"the branch {link.branch!r} no longer exists",
                hint=f"make it again (git branch {link.branch} {link.origin[:12]}), and apply again",
            )
        after = propose(git, work, tip, f"{message.rstrip()}\n\nPlanyard-Plan: {self.site.plan}\n", self.name)
        counts = Counter(kind_of_change(*both) for both in Landing(target, attempt).prepare(git, tip, after).values())
        moved = {"branch": link.branch, "before": tip, "after": after}
        return Applied.model_validate({**counts, **moved, **LeftOut.listing(left_out)})

    def prepared_apply(self, attempt: Path) -> Change:
        return Landing(self._target, attempt)

    def clean_up(self) -> None:
        if not self._link_file.exists() or not (Path(self._link.common) / "HEAD").exists():
            return
        repository = self._worktree.repository
        repository.clear_own_locks()
        linking.remove(repository, self._worktree.git_dir)
        refs = repository.refs_under(self._own_ref, self._pin(""))
        repository.set_refs(dict.fromkeys(refs, (None, None)), "planyard: clean up")
        for folder in (self._pin(""), "refs/planyard", "refs/heads/planyard", "logs/refs/heads/planyard"):
            disk.remove_if_empty(repository.common / folder)
        self._link_file.unlink()

    @property
    def _source(self) -> Path:
        return Path(self.resource.source)

    @property
    def _link_file(self) -> Path:
        return self.records / "link"

    @cached_property
    def _link(self) -> linking.Link:
        return disk.load(self._link_file, linking.Link)

    @property
    def _own_ref(self) -> str:
        return f"refs/heads/planyard/{self.site.plan}"

    def _pin(self, name: str) -> str:
        return f"refs/planyard/{self.site.plan}/{name}"

    @cached_property
    def _worktree(self) -> Worktree:
        repository = Repository(Path(self._link.common), self.records / "refs-in-flight")
        git_dir = repository.common / "worktrees" / f"planyard-{self.site.plan}"
        # Named outright, as the agent can change or delete the sandbox's .git file.
        git = Git(self.path, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(self.path)})
        return Worktree(repository, git, git_dir, self._own_ref)

    @cached_property
    def _git_files(self) -> Snapshots:
        return Snapshots(self._worktree.git_dir, self.records / "git", self.store, not_saved)

    @property
    def _target(self) -> Target:
        ref = f"refs/heads/{self._link.branch}"
        return Target(self._worktree.repository, ref, self._source, self.path, self.store, self.site.plan, self.name)

    def _state(self, name: str) -> GitState:
        return disk.load(self.records / f"{name}.git", GitState)

    def _save_state(self, name: str, files: Delta) -> None:
        state, origin = self._worktree.read(files), self._link.origin
        if files or name == "start" or {state.head, state.branch} != {origin}:
            self._worktree.pin(state, origin, self._pin(name))
        disk.save(self.records / f"{name}.git", state)

    def _include(self) -> None:
        source = os.fsencode(self._source)
        for path in self.patterns.to_include(source):
            if path.split(b"/")[0] != b".git" and all(
                is_folder(node) for above in ancestors(path) if (node := self.files.copied.get(above))
            ):
                os.makedirs(os.path.join(self.files.root, parent(path)), exist_ok=True)
                copy(source, self.files.root, below=path.rstrip(b"/"))

    def _warnings(self) -> list[str]:
        if not (self._source / ".git").exists() or not Git(self._source)("status", "--porcelain", "-z"):
            return []
        return [f"{self._source} has uncommitted changes, which the sandbox does not have"]

    def _scratch_git(self, folder: Path) -> Git:
        """Git in the sandbox, with an index and an object store that can be thrown away."""
        disk.remove(folder / "objects")
        stores = [self._worktree.repository.objects]
        if (self.records / "start.tree").exists():
            stores.append(self.records / "start" / "objects")
        git = quarantine(self._worktree.git, folder / "objects", *stores).using(**merging.identity())
        if not (self._worktree.git_dir / "index").exists():
            git.using(GIT_INDEX_FILE=folder / "index")("read-tree", self._link.origin)
            return git.using(GIT_INDEX_FILE=folder / "index")
        return copy_index(git, self._worktree.git_dir / "index", folder / "index")

    def _stage(self, git: Git, present: Delta) -> Staged:
        files = patched(self.files.start, present)
        return stage(git, self._link.origin, files, difference(self.files.origin, files), self.patterns)

    def _work(self, git: Git, present: Delta) -> tuple[str, list[bytes]]:
        """The origin's tree with the plan's changes, but not setup's; and the changes that it lacks."""
        staged, origin = self._stage(git, present), self._link.origin
        left_out = [path + b"/" * is_folder(node) for path, node in present.items() if node and path in staged.left_out]
        if not (self.records / "start.tree").exists():
            return staged.tree, left_out
        start = (self.records / "start.tree").read_text()
        by_setup = changes(git, "diff-tree", origin, start)
        if not by_setup:
            return staged.tree, left_out
        # A file that setup made and the plan changed is the plan's, whole.
        adopted = [path for path, (old, new) in by_setup.items() if present.get(path) and None in (old, new)]
        git("read-tree", start)
        set_entries(git, {path: by_setup[path][0] for path in adopted}, len(origin))
        sides = (f"{origin}^{{tree}}", staged.tree)
        return merging.merge_trees(git, git.text("write-tree"), sides, self.name, "changed_by_setup"), left_out
