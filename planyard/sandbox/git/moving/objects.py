"""Packs the git objects that a plan has and its source lacks."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planyard.sandbox.files.moving.unpacking import take
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.moving.records import LARGE, OBJECTS, OF_START, GitLedger
from planyard.sandbox.git.plumbing import packs, trees
from planyard.sandbox.git.plumbing.objects import quarantine, resolve
from planyard.sandbox.git.plumbing.runner import Git, GitFailed
from planyard.sandbox.git.sending import large_files

# In a clone, a pipe in an object's place would keep git waiting for ever.
_PACKING_SECONDS = 900
# What older commits reach is seldom in a new one without being in these too.
_NEWEST_SENT = 32


class Objects:
    """A collector of what some new snapshots need. It writes packs to the parcel's `folder`.

    All that the ledger names is in the parcel, or else is reached by the ledger's tip of the target branch.
    """

    def __init__(self, sandbox: CapturingSandbox, ledger: GitLedger, folder: Path) -> None:
        self._sandbox, self._ledger, self._folder = sandbox, ledger, folder
        self._repository = sandbox.worktree.repository
        self._needed, self._wanted, self._borrowed = set[str](), set[str](), list[bytes]()

    @cached_property
    def git(self) -> Git:
        """A git that also reads a clone's own objects and those of the start, and adds nothing to the repository."""
        sandbox = self._sandbox
        stores = self._repository.objects, sandbox.worktree.git_dir / "objects", sandbox.work_reader.start_objects
        return replace(quarantine(self._repository.git, self._folder / "quarantine", *stores), seconds=_PACKING_SECONDS)

    def need(self, *ids: str | None) -> None:
        self._needed.update(filter(None, ids))

    def want(self, *ids: str) -> None:
        """Take these along too if they are whole. `git gc` or a power cut may have taken what only a log names."""
        self._wanted.update(ids)

    def pinned(self, names: list[str]) -> dict[str, str]:
        """Take along what these pins of the plan's keep, and return the commit of each that exists."""
        tips = resolve(self._repository.git, *map(self._sandbox.pin, names))
        self.need(*tips)
        return {name: tip for name, tip in zip(names, tips, strict=True) if tip}

    def borrow(self, commit: str, files: dict[bytes, bytes]) -> set[bytes]:
        """Given files' digests by path, return those whose content the commit has there, and note its blobs."""
        store, found = self._sandbox.store, set()
        for path, blob in trees.files_at(self.git, commit, files).items() if files else ():
            digest = files[path]
            kind = "sha1" if len(blob.id) < len(digest.hex()) else "sha256"
            name = hashlib.new(kind, b"blob %d\0" % store.size(digest))
            for chunk in store.chunks(digest):
                name.update(chunk)
            # A filter, or a change of line ends, may give another host other content.
            if name.hexdigest().encode() == blob.id:
                found.add(digest)
                self._borrowed.append(blob.id)
        return found

    def take_borrowed(self) -> list[bytes]:
        borrowed, self._borrowed = self._borrowed, []
        return sorted(borrowed)

    def write_start(self, tree: str, origin: str) -> list[Path]:
        """Pack what a start's tree has beyond its origin, and return the files."""
        written = packs.write_packs(self.git, self._folder / OF_START, [tree], but=[f"{origin}^{{tree}}"])
        return [*written, *(pack.with_suffix(".idx") for pack in written)]

    def write(self) -> list[Path]:
        """Pack all that was collected, and any commits that the branch has dropped since. Returns the files."""
        ledger, sandbox, written = self._ledger, self._sandbox, []
        tip = self._repository.tip(sandbox.branch_as_seen) or ledger.tip or sandbox.link.origin
        seen = {*ledger.sent, *ledger.missing, tip}
        needed, wanted = self._needed - {*ledger.sent, tip}, sorted(self._wanted - seen - self._needed)
        if needed or wanted or ledger.tip not in {None, tip}:
            earlier = ledger.sent[-_NEWEST_SENT:]
            asked = [*earlier, *wanted, ledger.tip or tip]
            found = dict(zip(asked, resolve(self.git, *asked), strict=True))
            if ledger.tip and ledger.tip != tip and found[ledger.tip]:
                written += self._pack({ledger.tip}, [tip])
            extra, known = set(filter(None, map(found.get, wanted))), [tip, *filter(found.get, earlier)]
            try:
                written += self._pack(needed | extra, known)
            except GitFailed:
                if not extra:
                    raise
                written += self._pack(needed, known)
                extra = set()
            ledger.missing |= set(wanted) - extra
            ledger.sent += sorted(needed | extra)
        ledger.tip = tip
        return [*written, *self._large_files(written)]

    def _large_files(self, written: list[Path]) -> Iterator[Path]:
        """Add the Git LFS files of these packs, which no server has yet."""
        common = self._repository.common
        # Most repositories have none, which is told without running git.
        if written and ((common / "lfs").exists() or b"[lfs]" in (common / "config").read_bytes().lower()):
            for file in large_files.named_in(self.git, written):
                take(file, own := self._folder / LARGE / file.name)
                yield own

    def _pack(self, ids: set[str], but: list[str]) -> list[Path]:
        if not ids:
            return []
        prefix = self._folder / OBJECTS
        return packs.write_packs(self.git, prefix, sorted(ids), but=but, quickly=True, allowing_promised=True)
