"""The `git_worktree` strategy: a linked worktree on the branch `planyard/<plan>`."""

import os
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planyard.errors import Conflict, PlanyardError, Unsupported
from planyard.events.values import Applied, Diff, LeftOut, SandboxRef
from planyard.sandbox import disk
from planyard.sandbox.files import patches
from planyard.sandbox.files.copying import copy, make_folders_above
from planyard.sandbox.files.sandbox import FileSandbox, restoring
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import Delta, ancestors, is_folder, kind_of_change, patched
from planyard.sandbox.git import lfs, linking, merging, submodules
from planyard.sandbox.git.harvest import Harvest
from planyard.sandbox.git.index import changes
from planyard.sandbox.git.landing import Landing, Target
from planyard.sandbox.git.proposal import Work, commits_withheld_files, propose, refuse_stranded_commits
from planyard.sandbox.git.repository import Repository
from planyard.sandbox.git.runner import Git
from planyard.sandbox.git.state import GitState, Restoration, Worktree, not_saved
from planyard.sandbox.strategy import FROZEN, Change


class GitSandbox(FileSandbox):
    """What lands is the sandbox's HEAD and its files."""

    @cached_property
    def identity(self) -> str:
        return self._link.common if self._link_file.exists() else linking.common_dir(self._source)

    def ref(self) -> SandboxRef:
        return super().ref().model_copy(update={"branch": self._link.branch})

    def create(self) -> list[str]:
        link = linking.examine(self._source, self.identity, self.resource.branch, self._own_ref)
        lfs.require(Git(self._source), link.origin)
        disk.save(self._link_file, link)
        worktree = self._worktree
        refs = {self._own_ref: (link.origin, "0" * len(link.origin)), self._pin("origin"): (link.origin, None)}
        worktree.repository.set_refs(refs, "planyard: open")
        linking.add(worktree.repository, worktree.git_dir, self.path, self._own_ref)
        worktree.check_out()
        warnings = submodules.fill(worktree.git, self._source, worktree.repository.common)
        self.files.mark_origin(self.shelf)
        self._include()
        self.link_databases()
        for path in self.resource.databases:
            # Or `git checkout` would put a tracked database back in its link's place.
            worktree.git.attempt("update-index", "--skip-worktree", "--", path, allowed=(0, 128))
        return self._warnings() + warnings

    def mark_start(self) -> None:
        super().mark_start()
        self._git_files.mark_start(shelf=None)
        self._save_state("start", {})
        if self.files.before_setup:
            self._harvest.mark_start()
        disk.flush([*self._worktree.git_dir.glob("index"), self._worktree.git_dir, self._worktree.git_dir.parent])

    def snapshot(self, name: str) -> None:
        super().snapshot(name)
        self._save_state(name, self._git_files.present())

    def has_work_since(self, name: str) -> bool:
        if not self.path.exists() or not self._worktree.git_dir.exists():
            return super().has_work_since(name)
        now, then = self._worktree.read({}), self._state(name)
        if (now.head, now.branch) != (then.head, then.branch):
            return True
        present = self.files.present()
        if present == self.saved(name):
            return False
        if name != FROZEN:
            return True
        # Compared as trees, since what git ignores would not have landed either.
        try:
            tree, _ = self._harvest.work(self._harvest.git(self.scratch()), present)
        except (Unsupported, Conflict):
            return True
        return tree != self._frozen_tree_file.read_text()

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        super().prepare_restore(attempt, present, target)
        states = self._state(present), self._state(target or "start")
        disk.save(attempt / "git", restoring(self._git_files, states[0].files, states[1].files))
        disk.save(attempt / "states", states)

    def prepared_restore(self, attempt: Path) -> Change:
        writers = [self.writer(attempt / "files"), self.writer(attempt / "git")]
        return Restoration(self._worktree, writers, *disk.load(attempt / "states", tuple[GitState, GitState]))

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        git, present = self._harvest.git(attempt), self.files.present()
        tree, left_out = self._harvest.work(git, present)
        start, files = self.files.start, patched(self.files.start, present)
        changed = [
            (path, start.get(path) if old else None, files.get(path) if new else None)
            for path, (old, new) in changes(git, "diff-tree", self._link.origin, tree).items()
        ]
        return Diff(changes=patches.describe(changed, self.store, patch=patch), **LeftOut.listing(left_out))

    def prepare_apply(self, attempt: Path, message: str) -> Applied:
        link, target = self._link, self._target
        self._harvest.refuse_unfinished()
        self.refuse_displaced_databases()
        super().snapshot(FROZEN)
        state = self._worktree.read({})
        disk.save(self.records / f"{FROZEN}.git", state)
        git = self._harvest.git(attempt).using(**merging.identity(self._source))
        tree, left_out = self._harvest.work(git, self.saved(FROZEN))
        disk.write(self._frozen_tree_file, tree.encode())
        work = Work(link.origin, state.head, tree)
        if (self.resource.include or self.patterns.skip) and commits_withheld_files(git, work, self.patterns):
            work = replace(work, head=None)

        tip = target.repository.tip(target.ref)
        if tip is None:
            raise PlanyardError(
                f"the branch {link.branch!r} no longer exists",
                hint=f"make it again (git branch {link.branch} {link.origin[:12]}), and apply again",
            )
        refuse_stranded_commits(git, state, self._own_ref, link.origin, tip)
        after = propose(git, work, tip, f"{message.rstrip()}\n\nPlanyard-Plan: {self.site.plan}\n", self.name)
        counts = Counter(kind_of_change(*both) for both in Landing(target, attempt).prepare(git, tip, after).values())
        moved = {"branch": link.branch, "before": tip, "after": after}
        return Applied.model_validate({**counts, **moved, **LeftOut.listing(left_out)})

    def prepared_apply(self, attempt: Path) -> Change:
        return Landing(self._target, attempt)

    def clean_up(self) -> None:
        if not self._link_file.exists() and (link := linking.find(self._source, self.site.plan, self.path)):
            disk.save(self._link_file, link)
        if not self._link_file.exists() or not (Path(self._link.common) / "HEAD").exists():
            return
        repository = self._worktree.repository
        repository.clear_own_locks()
        linking.remove(repository, self._worktree.git_dir)
        refs = repository.refs_under(self._own_ref, self._pin(""))
        repository.set_refs(dict.fromkeys(refs, (None, None)), "planyard: clean up")
        disk.remove(repository.common / "logs" / self._own_ref)  # which a power cut can part from its ref
        for folder in (self._pin(""), "refs/planyard", "refs/heads/planyard", "logs/refs/heads/planyard"):
            disk.remove_if_empty(repository.common / folder)
        repository.flush_refs(self._pin(""), self._own_ref, f"logs/{self._own_ref}", "worktrees")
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
        git_dir = linking.git_dir_of(repository.common, self.site.plan)
        # Named outright, as the agent can change or delete the sandbox's .git file.
        git = Git(self.path, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(self.path)})
        return Worktree(repository, git, git_dir, self._own_ref)

    @cached_property
    def _git_files(self) -> Snapshots:
        return Snapshots(self._worktree.git_dir, self.records / "git", self.store, not_saved)

    @property
    def _harvest(self) -> Harvest:
        return Harvest(self._worktree, self._link.origin, self.files, self.patterns, self.records, self.name)

    @property
    def _frozen_tree_file(self) -> Path:
        return self.records / f"{FROZEN}.tree"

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
                make_folders_above(self.files.root, path)
                copy(source, self.files.root, self.patterns.leaves_out, below=path.rstrip(b"/"))

    def _warnings(self) -> list[str]:
        if not (self._source / ".git").exists() or not Git(self._source)("status", "--porcelain", "-z"):
            return []
        return [f"{self._source} has uncommitted changes, which the sandbox does not have"]
