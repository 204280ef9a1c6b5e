"""Rolls some of a plan's paths or sandboxes back, by the same journal as a rollback of all.

The baseline in force stays, as the rest of the work stands on it.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from planyard.errors import PlanyardError
from planyard.parts import Part, Parts
from planyard.sandbox import vanished
from planyard.sandbox.databases.sandbox import DatabaseSandbox
from planyard.sandbox.files.notices import named
from planyard.sandbox.files.sandbox import FileSandbox, restoring
from planyard.sandbox.files.writer import Writer
from planyard.sandbox.git.dirty import rewinding
from planyard.sandbox.git.worktree.sandbox import WorktreeSandbox
from planyard.sandbox.git.worktree.state import Restoration
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START, Change, Sandbox
from planyard.sandbox.journal import Journal
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each
from planyard.sandbox.pasts import files
from planyard.sandbox.pasts.rebasing import Rebased
from planyard.sandbox.registry import sandbox_of

# These are in an attempt. The first says that a repository's commits and index are to stay as they are.
_FILES_ONLY, _WARNINGS = "files-only", "warnings"


@dataclass(frozen=True)
class PartialRollback:
    """A rollback of `parts` to the snapshot `target`, or else to the start. `baseline` was in force at the target."""

    parts: Parts
    present: str
    target: str | None
    baseline: str | None

    def run(self, manager: SandboxManager, journal: Journal) -> list[str]:
        """Save every sandbox as `present`, then restore all the parts or none. Returns warnings."""
        if not journal.read():
            each(manager.sandboxes, lambda sandbox: self._check(sandbox, [one.name for one in manager.sandboxes]))
        attempt = manager.restore_all(journal, self._prepare, _prepared).attempt
        saved = {sandbox.name: sandbox.attempts / attempt / _WARNINGS for sandbox in manager.sandboxes}
        return [
            f"{name!r}: {text}" for name in saved if saved[name].exists() for text in disk.load(saved[name], list[str])
        ]

    def _check(self, sandbox: Sandbox, resources: list[str]) -> None:
        part = self.parts.get(sandbox.name, Part())
        # What stays as it is must be there, or its loss would pass for the plan's work from here on.
        (vanished.refuse_lost_records if part.has(b"") else vanished.refuse)(sandbox)
        if part.paths:
            folder = files.of_files(sandbox, "rolled back")
            files.check_named(folder, part, [folder.saved(self.target)], resources)

    def _prepare(self, sandbox: Sandbox, attempt: Path) -> None:
        part = self.parts.get(sandbox.name, Part())
        if part.is_whole and not _was_refreshed(self._then(sandbox), sandbox):
            sandbox.prepare_restore(attempt, self.present, self.target)
        elif isinstance(sandbox, FileSandbox):
            self._prepare_files(sandbox, attempt, part)
        elif not part.is_whole:
            sandbox.prepare_restore(attempt, self.present, self.present)
        elif isinstance(sandbox, DatabaseSandbox) and self.target is None:
            sandbox.prepare_restore(attempt, self.present, sandbox.current_start)
        else:
            raise PlanyardError(
                f"it cannot go back alone, as a refresh lies between {self.target or 'its start'} and now",
                hint=f"roll all of the plan back, or drop its changes with `refresh --reset {sandbox.name}`",
            )

    def _prepare_files(self, sandbox: FileSandbox, attempt: Path, part: Part) -> None:
        sandbox.save_present(self.present)
        present, wanted, warnings = sandbox.saved(self.present), sandbox.timeline.baseline.start, []
        if self.target:
            rebased = Rebased(sandbox)
            wanted = rebased.of(sandbox.saved(self.target), files.of_files(self._then(sandbox), "rolled back"), part)
            if rebased.merged:
                warnings.append(
                    f"a refresh's changes to {named(rebased.merged)} stay, as an apply would else undo them"
                )
        disk.save(attempt / "files", restoring(sandbox.files, present, files.spliced(sandbox, present, wanted, part)))
        if isinstance(sandbox, WorktreeSandbox):
            now, then = sandbox.state(self.present), sandbox.state(self.target or START)
            record = rewinding.spliced(now.files, then.files, part, sandbox.store, sandbox.scratch())
            sandbox.prepare_state(attempt, now, msgspec.structs.replace(now, files=record))
            disk.write(attempt / _FILES_ONLY, b"")
            if part.is_whole:
                warnings.append("only its files went back, and not its commits, as a refresh lies in between")
        if warnings:
            disk.save(attempt / _WARNINGS, warnings)

    def _then(self, sandbox: Sandbox) -> Sandbox:
        """Return the sandbox as seen from the target's baseline."""
        return sandbox_of(sandbox.resource, replace(sandbox.site, baseline=self.baseline))


def _was_refreshed(then: Sandbox, now: Sandbox) -> bool:
    """Say whether a sandbox's work is measured from different starts under two baselines."""
    if isinstance(then, DatabaseSandbox) and isinstance(now, DatabaseSandbox):
        return then.current_start != now.current_start
    return then.site.baseline != now.site.baseline


def _prepared(sandbox: Sandbox, attempt: Path) -> Change:
    change = sandbox.prepared_restore(attempt)
    return _Writers(change.writers) if isinstance(change, Restoration) and (attempt / _FILES_ONLY).exists() else change


@dataclass(frozen=True)
class _Writers:
    """A `Change` to a worktree that moves no ref, so that the agent may commit meanwhile."""

    writers: list[Writer]

    def commit(self) -> None:
        for writer in self.writers:
            writer.commit()

    def undo(self) -> None:
        for writer in reversed(self.writers):
            writer.undo()

    def abandon(self) -> None:
        for writer in self.writers:
            writer.abandon()
