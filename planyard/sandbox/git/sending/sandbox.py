"""Adds to a git sandbox the sending of its frozen work, and standing in for a sandbox that is on another host."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from planyard.errors import Conflict, NotFound
from planyard.events.values import Applied
from planyard.sandbox.capabilities import Stackable
from planyard.sandbox.files.patterns import Patterns
from planyard.sandbox.git.capture.change import Assessor
from planyard.sandbox.git.capture.frozen import Frozen
from planyard.sandbox.git.capture.lineage import OFFERED
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.plumbing import history, merges, settings
from planyard.sandbox.git.plumbing.objects import quarantine
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.sending import large_files, packing
from planyard.sandbox.git.sending.record import SentWork
from planyard.sandbox.git.worktree.baseline import INHERITED, GitBaseline
from planyard.sandbox.git.worktree.linking import Link
from planyard.sandbox.git.worktree.shared_directory import SharedState
from planyard.sandbox.git.worktree.state import Worktree
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.portable import NeedsItsSandbox, Parcel, Sendable


class SendingSandbox(CapturingSandbox, Sendable, Stackable):
    """A git sandbox that can be sent. Once it is unpacked it is a stand-in, which adds nothing to the repository."""

    # Set by `unpack_frozen`.
    sent: SentWork | None = None

    def pack_frozen(self) -> Parcel:
        return packing.pack(self)

    def unpack_frozen(self, parcel: Path) -> None:
        shutil.copytree(parcel, self.records / FROZEN, copy_function=os.link)
        self.sent = sent = disk.load(parcel / packing.RECORD, SentWork)
        self.patterns = Patterns(self.resource.include, self.resource.exclude, self.resource.databases, sent.installed)
        for name, record in {OFFERED: sent.offered, INHERITED: sent.inherited}.items():
            if record:
                disk.save(self.records / name, record)

    def prepare_to_stack(self) -> None:
        if not (sent := self.sent):
            return
        common, folder = self.repository_holding(sent.branch, sent.stands_on), self.records / FROZEN
        repository = Repository(common, self.records / "refs-in-flight")
        sent.outline.lay_out(self.path)
        git = Git(self.path, memory=sent.memory).using(GIT_DIR=common, GIT_WORK_TREE=self.path)
        git = git.using(GIT_INDEX_FILE=folder / "index", **merges.identity())
        if drivers := sent.outline.drivers:
            git = git.using(**settings.as_variables(dict.fromkeys(drivers, "false")))
        self.link = Link(str(common), sent.branch, sent.reflogs.first_origin)
        self.worktree = Worktree(repository, git, folder, folder, self.own_ref)
        git = quarantine(git, folder / packing.OBJECTS, repository.objects)
        self.frozen = Frozen(git, sent.tree, sent.state, sent.left_out, whole=sent.tree)
        large_files.add(repository.git, folder / packing.LARGE_FILES)

    def repository_holding(self, branch: str, commit: str) -> Path:
        """Return the source's git directory on this host. Raises NotFound unless it has this commit of the branch."""
        if not history.has_all_of(Git(self.source), commit, but=["--all"]):
            raise NotFound(f"{self.source} lacks the commit {commit[:12]}, which {branch} had on the plan's host")
        return Path(self.identity)

    @property
    def baseline(self) -> GitBaseline:
        return self.sent.baseline if self.sent else super().baseline

    @property
    def assessor(self) -> Assessor:
        if not (sent := self.sent):
            return super().assessor
        assessor = self.assessor_with(sent.reflogs)
        return replace(assessor, pushes=sent.pushes, is_private=sent.private.__contains__)

    def shared_warnings(self, read: Callable[[Path, str], SharedState]) -> list[str]:
        return self.sent.warnings if self.sent else super().shared_warnings(read)

    def prepare_apply(self, attempt: Path, message: str) -> Applied:
        stack = self.stack()
        try:
            stack.add(0, self, message)
        except Conflict as conflict:
            if self.sent and self.sent.outline.drivers:
                raise NeedsItsSandbox("a merge driver may settle its conflicts") from conflict
            raise
        return stack.prepare(1, attempt)[0]
