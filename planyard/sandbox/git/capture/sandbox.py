"""Adds to a plan's worktree the reading and freezing of its work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from planyard.errors import Conflict, Unsupported
from planyard.sandbox.capabilities import Nameable, Nestable
from planyard.sandbox.files.sandbox import FileSandbox
from planyard.sandbox.git.capture.change import Assessor
from planyard.sandbox.git.capture.frozen import Frozen
from planyard.sandbox.git.capture.inheritance import ChildTracer
from planyard.sandbox.git.capture.lineage import ReadReflogs, Tracer
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.capture.work import WorkReader, still_differing
from planyard.sandbox.git.dirty.sandbox import DirtyWorktree
from planyard.sandbox.git.worktree import shared_directory
from planyard.sandbox.git.worktree.reflogs import Reflogs
from planyard.sandbox.git.worktree.shared_directory import SharedState
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.parallel import both


class CapturingSandbox(DirtyWorktree, Nameable):
    """The middle layer of a git sandbox, which reads the plan's work: the worktree's HEAD and its files."""

    # Set by `freeze`.
    frozen: Frozen

    @property
    def work_reader(self) -> WorkReader:
        return WorkReader(self.worktree, self.baseline, self.timeline, self.patterns, self.records, self.name)

    @property
    def assessor(self) -> Assessor:
        return self.assessor_with(self.reflogs)

    def assessor_with(self, reflogs: Reflogs | ReadReflogs) -> Assessor:
        baseline = self.baseline
        tracer = Tracer(self.site.plan, baseline.origin, reflogs, self.records)
        if baseline.inherited:
            tracer = ChildTracer(
                tracer.plan, tracer.origin, tracer.reflogs, self.records, baseline.inherited, self.is_aimed
            )
        pushes = Pushes(self.records).read()
        dropped, conflicted = baseline.dropped, set(baseline.unmerged)
        return Assessor(self.name, tracer, self.patterns, pushes, dropped, self._is_private, conflicted, self.arrivals)

    @property
    def is_aimed(self) -> bool:
        """Whether the work goes to an ancestor's sandbox, and not to the branch."""
        return isinstance(self, Nestable) and self.into is not None

    def shared_warnings(self, read: Callable[[Path, str], SharedState]) -> list[str]:
        """Warn of what has changed in the git directory that the sandbox shares, which `read` reads."""
        return shared_directory.warnings(self.records, self.site.plan, read) if self.shares_git_directory else []

    def _is_private(self, path: bytes) -> bool:
        """Return whether an included file was rewritten for this sandbox. It stays so even if the branch tracks it."""
        return self.patterns.included(path) and self.timeline.start.get(path) != self.timeline.origin.get(path)

    def mark_start(self) -> None:
        with self.without_dirty_work():
            super().mark_start()
            if self.files.before_setup:
                self.work_reader.mark_start()

    def has_work_since(self, name: str) -> bool:
        if not self.path.exists() or not self.worktree.entry.exists():
            return super().has_work_since(name)
        now, then = self.worktree.read({}, self.baseline.origin), self.state(name)
        if (now.head, now.branch) != (then.head, then.branch):
            return True
        present = self.files.present()
        if present == self.saved(name):
            return False
        if name != FROZEN:
            return True
        # Compared as trees, since what git ignores would not have landed either.
        try:
            tree, _ = self.work_reader.work(self.work_reader.git(self.scratch()), present)
        except (Unsupported, Conflict):
            return True
        return tree != self._frozen_tree_file.read_text()

    def freeze(self) -> bool:
        self.work_reader.refuse_unfinished()
        self.refuse_displaced_databases()
        state = self.worktree.read({}, self.baseline.origin)
        disk.save(self.records / f"{FROZEN}.git", state)
        git = self.work_reader.git(self.records / FROZEN)
        # The snapshot is of the files alone, as git's side has just been saved.
        _, indexed = both(partial(FileSandbox.snapshot, self, FROZEN), lambda: self.work_reader.indexed(git))
        whole, tree, left_out = self.work_reader.trees(indexed, self.saved(FROZEN))
        unsettled = self.work_reader.unsettled(indexed, tree)
        if unsettled and not self.is_aimed and (tip := self.worktree.repository.tip(self.target_ref)):
            unsettled = still_differing(git, tree, tip, unsettled)
        self.refuse_unsettled(unsettled)
        disk.write(self._frozen_tree_file, tree.encode())
        self.frozen = Frozen(git, tree, state, left_out, whole)
        # Going back to the origin is a change too, once a push has been merged.
        has_files = self.timeline.work(self.saved(FROZEN)) or Pushes(self.records).read()
        return bool(has_files) or {state.head, state.branch} != {self.baseline.inherited or self.baseline.origin}

    def froze_as(self, name: str) -> bool:
        try:
            return super().froze_as(name) and self.name_of_work(name) == self.name_of_work(FROZEN)
        except (Unsupported, Conflict):
            return False

    def name_of_work(self, name: str) -> str:
        then = self.state(name)
        if name == FROZEN:
            return f"{then.head} {self.frozen.tree}"
        # The index says which ignored files land. Its bytes cannot be compared, as `git status` rewrites them.
        git = self.work_reader.git(scratch := self.scratch())
        if index := then.files.get(b"index", self._git_files.start.get(b"index")):
            (scratch / "index").write_bytes(b"".join(self.store.chunks(index.data)))
        return f"{then.head} {self.work_reader.work(git, self.saved(name))[0]}"

    @property
    def _frozen_tree_file(self) -> Path:
        return self.records / f"{FROZEN}.tree"
