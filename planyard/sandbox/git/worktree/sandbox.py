"""Makes, checkpoints, restores and removes a plan's linked worktree, which is on the branch `planyard/<plan>`."""

import os
from functools import cached_property
from pathlib import Path

from planyard.errors import PlanyardError
from planyard.events.values import SandboxRef
from planyard.sandbox.files.copying import copy, make_folders_above
from planyard.sandbox.files.sandbox import FileSandbox, restoring
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.tree import ancestors
from planyard.sandbox.git.plumbing import distrust, status
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree import fill, linking, pool, removal, sameness, shared_directory, uncommitted
from planyard.sandbox.git.worktree.baseline import GitBaseline, first_baseline
from planyard.sandbox.git.worktree.reflogs import Reflogs
from planyard.sandbox.git.worktree.state import GitState, Restoration, Worktree
from planyard.sandbox.host import disk, locks
from planyard.sandbox.interface import Change
from planyard.sandbox.parallel import both


class WorktreeSandbox(FileSandbox):
    """The lowest layer of a git sandbox, which holds the plan's worktree and records and knows nothing of its work."""

    # Whether the agent's git writes to the source's config and hooks, so that a change there is worth a warning.
    shares_git_directory = True

    @property
    def source(self) -> Path:
        """The folder of the repository that the worktree is linked to."""
        return Path(self.resource.source)

    @cached_property
    def identity(self) -> str:
        return self.link.common if self._link_file.exists() else linking.common_dir(self.source)

    def ref(self) -> SandboxRef:
        return super().ref().model_copy(update={"branch": self.link.branch})

    def needs(self) -> list[Path]:
        return [Path(self.link.common)]

    @cached_property
    def link(self) -> linking.Link:
        """The repository, branch and commit that the plan was opened on."""
        return disk.load(self._link_file, linking.Link)

    @cached_property
    def worktree(self) -> Worktree:
        return self.linked_worktree()

    @property
    def git(self) -> Git:
        """A git for the files and the index, of a gate's sandbox too, that reads no config of the sandbox's own."""
        return distrust.with_settings_of(self.source, self.path) if self.site.is_for_gate else self.worktree.git

    def linked_worktree(self) -> Worktree:
        repository = Repository(Path(self.link.common), self.records / "refs-in-flight")
        git_dir = linking.git_dir_of(repository.common, self._site_name)
        # The git directory is named outright, as the agent can change or delete the sandbox's .git file.
        git = Git(self.path, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(self.path)})
        return Worktree(repository, git, git_dir, git_dir, self.own_ref)

    @property
    def baseline(self) -> GitBaseline:
        if name := self.site.baseline:
            return disk.load(self.baseline_file(name), GitBaseline)
        return first_baseline(self.link.origin, self.records)

    def baseline_file(self, name: str) -> Path:
        return self.records / f"{name}.git-base"

    @property
    def reflogs(self) -> Reflogs:
        return Reflogs(self.worktree, self.branch_as_seen, self.link.origin, self.records, self.site.stored_format())

    @property
    def own_ref(self) -> str:
        """The ref of the plan's own branch."""
        return f"refs/heads/planyard/{self.site.plan}"

    @property
    def target_ref(self) -> str:
        """The ref that holds the tip of the target branch, which is the branch that the plan lands on."""
        return f"refs/heads/{self.link.branch}"

    @property
    def branch_as_seen(self) -> str:
        """The ref under which the agent finds the target branch."""
        return f"refs/heads/{self.link.branch}"

    def pin(self, name: str) -> str:
        """Return the name of one of the plan's private refs, which keep its commits from `git gc`."""
        return linking.pins_of(self._site_name) + name

    def tip(self) -> str:
        """Return the tip of the target branch."""
        if tip := self.worktree.repository.tip(self.target_ref):
            return tip
        raise PlanyardError(
            f"the branch {self.link.branch!r} no longer exists",
            hint=f"make it again (git branch {self.link.branch} {self.baseline.origin[:12]}), and try again",
        )

    def newest_tip(self) -> tuple[str, list[str]]:
        """Return the tip of the target branch, or else the origin with a warning that says why."""
        try:
            return self.tip(), []
        except PlanyardError as error:
            return self.baseline.origin, [error.message]

    def create(self, origin: str | None = None) -> list[str]:
        """Make the worktree at the branch's tip, or at the commit `origin` if one is given. Return warnings."""
        warnings, is_edited = both(lambda: self._make(origin), lambda: uncommitted.has_changed_files(self.source))
        # The note goes from plan to plan with the checkout.
        note = locks.named(self.records / pool.RECORDS, str(self.source))
        if is_edited or uncommitted.has_untracked_files(self.source, self.files.copied, note):
            warnings.insert(0, uncommitted.warning(self.source))
        return warnings

    def _make(self, origin: str | None) -> list[str]:
        link = self.examine(origin)
        disk.save(self._link_file, link)
        worktree = self.worktree
        worktree.register(link.origin, {self.pin("origin"): link.origin})
        self.reflogs.begin()
        warnings = fill.fill(self, self.source, worktree, self.link)
        self.reflogs.begin_head()
        self.furnish(worktree.git)
        return warnings

    def examine(self, origin: str | None) -> linking.Link:
        """Check that a plan can be opened on the source, and return the branch and commit that it would start from."""
        link = linking.examine(self.source, self.identity, self.resource.branch, self.own_ref)
        link.origin = origin or link.origin
        return link

    def furnish(self, git: Git) -> None:
        """Add to a fresh checkout what git does not hold: the files to `include`, and links to databases."""
        source, root = os.fsencode(self.source), os.fsencode(self.path)
        for path in self.patterns.to_include(source):
            above = (os.path.join(root, folder) for folder in ancestors(path.rstrip(b"/")))
            if path.split(b"/")[0] != b".git" and not any(os.path.islink(at) or os.path.isfile(at) for at in above):
                make_folders_above(root, path)
                copy(source, root, self.patterns.leaves_out, below=path.rstrip(b"/"))
        self.link_databases()
        for database in self.resource.databases:
            # Without this, `git checkout` would put a tracked database back in its link's place.
            status.overlook_if_tracked(git, database)

    def never_lands(self, path: bytes) -> bool:
        return super().never_lands(path) and not status.is_tracked(self.git, path)

    def mark_start(self) -> None:
        super().mark_start()
        self._mark_start_of_git()
        self.worktree.pin(self.state("start"), self.baseline.origin, self.pin("start"))

    def start_as_created(self) -> bool:
        if self.resource.include or self.resource.databases:
            return super().start_as_created()
        self.files.start_at_origin()
        self._mark_start_of_git()
        return True

    def _mark_start_of_git(self) -> None:
        self._git_files.mark_start(None)
        disk.save(self.records / "start.git", self.worktree.read({}, self.link.origin))
        git_dir, entry = self.worktree.git_dir, self.worktree.entry
        disk.flush({*git_dir.glob("index"), git_dir, entry, *entry.parents[:2]})

    def snapshot(self, name: str) -> None:
        super().snapshot(name)
        files, origin = self._git_files.present(), self.baseline.origin
        state = self.worktree.read(files, origin)
        if files or {state.head, state.branch} != {origin}:
            self.worktree.pin(state, origin, self.pin(name))
        disk.save(self.records / f"{name}.git", state)

    def differs_from(self, name: str | None) -> bool:
        if super().differs_from(name):
            return True
        now = self.worktree.read(self._git_files.present(), self.baseline.origin)
        return sameness.differ(self.worktree.git, self._git_files, self.state(name or "start"), now, self.scratch)

    def state(self, name: str) -> GitState:
        """Return git's side of the snapshot `name`."""
        return disk.load(self.records / f"{name}.git", GitState)

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        super().prepare_restore(attempt, present, target)
        self.prepare_state(attempt, self.state(present), self.state(target or "start"))

    def prepare_state(self, attempt: Path, present: GitState, target: GitState) -> None:
        """Prepare git's side of a rollback or a refresh, for `prepared_restore` to load."""
        disk.save(attempt / "git", restoring(self._git_files, present.files, target.files))
        disk.save(attempt / "states", (present, target))

    def prepared_restore(self, attempt: Path) -> Change:
        writers = [self.writer(attempt / "files"), self.writer(attempt / "git")]
        return Restoration(self.worktree, writers, *disk.load(attempt / "states", tuple[GitState, GitState]))

    def left_behind(self, *, is_whole: bool) -> list[str]:
        if not self._link_file.exists():
            return []
        was_made = is_whole and (self.records / "start.git").exists()
        is_gone = not (Path(self.link.common) / "HEAD").exists()
        if is_gone or (was_made and removal.has_been_replaced(self.worktree, self.pin(""))):
            return [removal.by_hand(self.worktree, self.pin(""))]
        return shared_directory.warnings(self.records, self.site.plan) if self.shares_git_directory else []

    def clean_up(self) -> None:
        name = linking.site_name(self.site.plan, self.site.moves)
        if not self._link_file.exists() and (link := linking.find(self.source, name, self.path)):
            disk.save(self._moves_file, self.site.moves)
            disk.save(self._link_file, link)
        if not self._link_file.exists() or not (Path(self.link.common) / "HEAD").exists():
            return
        removal.remove(self.worktree, self.pin(""))
        self._link_file.unlink()

    @property
    def _site_name(self) -> str:
        return linking.site_name(self.site.plan, self._moves)

    @property
    def _moves(self) -> int:
        """How often the plan had moved when this worktree was made. A relative's worker has no other way to know."""
        return disk.load(self._moves_file, int) if self._moves_file.exists() else 0

    @property
    def _moves_file(self) -> Path:
        return self.records / "moves"

    @property
    def _link_file(self) -> Path:
        return self.records / "link"

    @cached_property
    def _git_files(self) -> Snapshots:
        """The snapshots of the worktree's own git directory, which has its index and any merge under way."""
        (worktree := self.worktree).require()
        records = self.records / "git"
        return Snapshots(worktree.git_dir, records, self.store, worktree.is_unsaved, self.site.stored_format())
