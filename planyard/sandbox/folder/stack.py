"""Stacks the work of several plans on one folder, so that it lands as one rewrite."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import cast

from planyard.events.values import Applied, SandboxRef
from planyard.sandbox.capabilities import CannotFollow
from planyard.sandbox.files import drift
from planyard.sandbox.files.scan import Stamp, digest_of, stamp_of, walk
from planyard.sandbox.files.store import Store
from planyard.sandbox.folder.merge import Merge, outcome
from planyard.sandbox.folder.merging_sandbox import CONTENT, MergingSandbox
from planyard.sandbox.folder.work import Changes, Work
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Sandbox


class FolderStack:
    """A `Stack` on a folder. The folder may be in use, so each step merges the work with it as it is then."""

    def __init__(self, first: MergingSandbox) -> None:
        self._first, self._source = first, Path(first.resource.source)
        self._plans: list[tuple[MergingSandbox, Work]] = []
        # What each plan changed when it was added.
        self._changes: list[Changes] = []
        self._digests: dict[tuple[bytes, Stamp], bytes] = {}

    @cached_property
    def source_version(self) -> str:
        """A hash of the folder's stamps when it is first asked for. No later state of the folder has the same."""
        found = sorted((path, stamp_of(found)) for path, found in walk(os.fsencode(self._source)))
        return hashlib.sha256(repr(found).encode()).hexdigest()

    def add(self, count: int, sandbox: Sandbox, message: str) -> None:  # noqa: ARG002
        if not isinstance(sandbox, MergingSandbox):
            raise CannotFollow(f"it has the strategy {sandbox.resource.strategy} for this folder")
        work = sandbox.work()
        merge = Merge(self._source, [work], self._digest)
        for ahead in self._changes[:count]:
            merge.assume(ahead)
        self._changes[count:] = [merge.add(self._first.name, work)]
        self._plans[count:] = [(sandbox, work)]

    def has_moved(self) -> bool:
        """Return False, or the gates of a folder that is always being written to would never end."""
        return False

    def changes_anything(self, count: int) -> bool:
        # Also where the source has it all already, as that may be over by the time that it lands.
        return any(work.carried for _, work in self._plans[:count])

    def changed_paths(self, count: int) -> list[bytes]:
        return sorted({path for _, work in self._plans[:count] for path in work.carried})

    def lay_out(self, count: int, throwaway: Sandbox, /) -> SandboxRef:
        copy = cast("MergingSandbox", throwaway)
        copy.create()
        if self.changes_anything(count):
            self._prepare(copy.path, count, attempt := copy.scratch())
            copy.writer_in(attempt, copy.writer_kind(attempt / "files")).commit()
        return copy.ref()

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        return self._prepare(self._source, count, attempt)

    def _prepare(self, root: Path, count: int, attempt: Path) -> list[Applied]:
        plans = self._plans[:count]
        merge = Merge(root, [work for _, work in plans], self._digest)
        applied = [outcome(work, merge.add(self._first.name, work)) for _, work in plans]
        # After a crash the leader's attempt is all that there is to go on with.
        (attempt / CONTENT).mkdir()
        Store(attempt / CONTENT).share(*(plan.store.folder for plan, work in plans if work.carried), with_work=True)
        disk.save(attempt / "files", merge.rewrite())
        return applied

    def _digest(self, path: bytes) -> bytes:
        """Return a file's hash, without reading it again while its stamp is the same."""
        steady: drift.Stamps = {}
        drift.note(steady, path, os.lstat(path))
        if not steady:
            return digest_of(path)
        if (key := (path, steady[path])) not in self._digests:
            self._digests[key] = digest_of(path)
        return self._digests[key]
