"""Adds to a plan's worktree the uncommitted work of its source's checkout."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from planyard.sandbox.files.notices import named
from planyard.sandbox.git.dirty import reading
from planyard.sandbox.git.dirty.arrivals import Finder, announced, listen
from planyard.sandbox.git.dirty.record import DirtyWork
from planyard.sandbox.git.plumbing import status
from planyard.sandbox.git.plumbing.index import blank_index, intend, set_entries
from planyard.sandbox.git.plumbing.objects import Blob
from planyard.sandbox.git.worktree import forcing, uncommitted
from planyard.sandbox.git.worktree.sandbox import WorktreeSandbox
from planyard.sandbox.host import disk

_ENV_FILE = re.compile(rb"(?:^|/)\.env(?!.*\b(?:example|sample|template|dist)\b)(?:\.[^/]*)?$")


class DirtyWorktree(WorktreeSandbox):
    """A worktree that may be opened with uncommitted work. Its setup sees that work, but its start does not have it."""

    # The paths of that work which setup has changed. Set by `without_dirty_work`.
    _overwritten: Collection[bytes] = ()

    @property
    def opened_commit(self) -> str:
        """A commit with the files that the plan was opened with, which is its origin if it was not opened dirty."""
        work = DirtyWork.read(self.records)
        return work.commit if work else self.link.origin

    @property
    def dirty_work(self) -> DirtyWork | None:
        """The uncommitted work that the plan was opened with, unless it has been rolled back to before that."""
        if not self.resource.dirty or not (left := DirtyWork.read(self.worktree.git_dir)):
            return None
        # The agent can write to that record, so it says only which paths are left.
        opened = DirtyWork.read(self.records)
        return opened and opened.without(opened.paths.keys() - left.paths.keys())

    @property
    def arrivals(self) -> Finder | None:
        return Finder(work, announced(self.records)) if (work := self.dirty_work) else None

    def create(self, origin: str | None = None) -> list[str]:
        if not self.resource.dirty or self.site.is_for_gate:
            return super().create(origin)
        reading.refuse_unfit(self.source, self.examine(origin).branch)
        warnings = [each for each in super().create(origin) if each != uncommitted.warning(self.source)]
        work, nested = reading.Reader(self.source, self.link.origin, self.patterns, self.scratch()).read()
        if nested:
            warnings.append(f"--dirty left out {named(nested)}, as it copies nothing of a repository inside another")
        if work:
            warnings += _of_env_files(work)
            repository = self.worktree.repository
            # A ref that outlived its objects in a power cut would break the whole repository.
            disk.flush_file_system(repository.objects)
            repository.set_refs({self.pin("dirty"): (work.commit, None)}, "planyard: open")
            work.save(self.records)
            listen(self.records, work)
            self._put_in(work)
        return warnings

    def start_as_created(self) -> bool:
        if not DirtyWork.read(self.records):
            return super().start_as_created()
        self.mark_start()
        return False

    @contextmanager
    def without_dirty_work(self) -> Iterator[None]:
        """Take the uncommitted work out of the sandbox while its start is marked, and then put it in again."""
        if work := DirtyWork.read(self.records):
            self._overwritten = self._changed_by_setup(work)
            self._force({path: each.committed for path, each in work.paths.items()})
        yield
        if work:
            self._put_in(work)
            work.save(self.worktree.git_dir)

    def start_warnings(self) -> list[str]:
        if not self._overwritten:
            return super().start_warnings()
        return [f"setup changed {named(self._overwritten)}; --dirty has put the checkout's version back"]

    def _changed_by_setup(self, work: DirtyWork) -> set[bytes]:
        git = blank_index(self.worktree.git, self.scratch() / "index")
        set_entries(git, {path: each.file for path, each in work.paths.items() if each.file}, id_length=0)
        return status.edited_paths(git)

    def _put_in(self, work: DirtyWork) -> None:
        """Make the sandbox's files and its index what the checkout's were."""
        git = self.worktree.git
        self._force({path: each.file for path, each in work.paths.items()})
        unstaged = {path: each.staged for path, each in work.paths.items() if each.staged != each.file}
        set_entries(git, unstaged, len(work.commit))
        intend(git, work.intended, self.scratch(), len(work.commit))

    def _force(self, wanted: Mapping[bytes, Blob | None]) -> None:
        forcing.force(self.worktree.git, wanted, len(self.link.origin))


def _of_env_files(work: DirtyWork) -> list[str]:
    """Warn of the untracked `.env` files that would be committed, since they usually hold passwords."""
    untracked = (path for path, each in work.paths.items() if each.file and not (each.committed or each.staged))
    if not (found := list(filter(_ENV_FILE.search, untracked))):
        return []
    return [f"--dirty has copied {named(found)}, which an apply commits; to keep passwords out, have git ignore that"]
