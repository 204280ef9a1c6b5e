"""The sandboxes of one plan, moved together."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from planyard import processes
from planyard.errors import Abandoned, BadSource, BusinessRuleViolation, Cancelled, PlanyardError, Stuck
from planyard.events.values import Applied, Diff, Resource, SandboxRef
from planyard.sandbox import disk, locks
from planyard.sandbox.atomic import AtomicChange
from planyard.sandbox.databases import engines
from planyard.sandbox.directory import DirectorySandbox
from planyard.sandbox.git.worktree import GitSandbox
from planyard.sandbox.journal import Journal
from planyard.sandbox.overlay.sandbox import OverlaySandbox
from planyard.sandbox.parallel import each
from planyard.sandbox.strategy import FROZEN, Sandbox, Site
from planyard.sources import Strategy

STRATEGIES: dict[Strategy, Callable[[Resource, Site], Sandbox]] = {
    "git_worktree": GitSandbox,
    "copy_on_write": DirectorySandbox,
    "overlay": OverlaySandbox,
    "transaction_rollback": engines.sandbox,
}

# Longer waits would keep a worker from other plans.
_CLAIM_SECONDS = 0.5


def removal_marker(site: Site) -> Path:
    """Exists while the plan's folder is being removed."""
    return site.home.plans / f".{site.plan}.removing"


class SandboxManager:
    """The caller holds the plan's lock. Every method can be run again after a crash."""

    def __init__(self, site: Site, resources: Sequence[Resource]) -> None:
        self.site = site
        self.sandboxes = [STRATEGIES[resource.strategy](resource, site) for resource in resources]
        # The others are scratch copies, which are discarded.
        self._applicable = [sandbox for sandbox in self.sandboxes if sandbox.resource.apply]

    def refs(self) -> dict[str, SandboxRef]:
        return {sandbox.name: sandbox.ref() for sandbox in self.sandboxes}

    def create_all(self, journal: Journal) -> list[str]:
        """Copy every source as it is between applies. Returns warnings."""
        self.cleanup_all()
        with self._claimed(journal, self.sandboxes, shared=True):
            self.site.make([sandbox.resource for sandbox in self.sandboxes])
            warnings = each(self.sandboxes, lambda sandbox: sandbox.create())
        return [f"{name!r}: {warning}" for name in warnings for warning in warnings[name]]

    def start_all(self) -> None:
        each(self.sandboxes, lambda sandbox: sandbox.mark_start())
        # Files that a power cut had emptied would pass for the plan's work.
        disk.flush_file_system(self.site.folder)

    def checkpoint_all(self, name: str) -> None:
        each(self.sandboxes, lambda sandbox: sandbox.snapshot(name))

    def rollback_all(self, journal: Journal, present: str, target: str | None) -> None:
        """Save every sandbox as `present`, then restore all to `target`, or none."""
        change = AtomicChange(
            self.sandboxes,
            journal,
            prepare=lambda sandbox, attempt: sandbox.prepare_restore(attempt, present, target),
            prepared=lambda sandbox, attempt: sandbox.prepared_restore(attempt),
        )
        try:
            change.run()
        except (Stuck, Abandoned, Cancelled):
            raise
        except PlanyardError as error:
            raise PlanyardError.from_json(error.to_json() | {"code": BusinessRuleViolation.code}) from error

    def commit_all(self, journal: Journal, message: str) -> dict[str, Applied]:
        """Carry the plan's changes to every source, or to none."""
        with self._claimed(journal, self._applicable, shared=False) as identities:
            if not journal.read():
                # What an abandoned apply could not remove would make this one look done.
                self.settle_all()
            change = AtomicChange(
                self._applicable,
                journal,
                prepare=lambda sandbox, attempt: sandbox.prepare_apply(attempt, message),
                prepared=lambda sandbox, attempt: sandbox.prepared_apply(attempt),
                identities=identities,
            )
            return change.run().applied

    def diff_all(self, *, patch: bool) -> dict[str, Diff]:
        return each(self._applicable, lambda sandbox: sandbox.diff(sandbox.scratch(), patch=patch))

    def revive_all(self) -> None:
        each(self.sandboxes, lambda sandbox: sandbox.revive())

    def settle_all(self) -> None:
        each(self._applicable, lambda sandbox: sandbox.settle())

    def are_whole(self) -> bool:
        """False before the sandboxes are made, and once their removal has begun."""
        return self.site.folder.exists() and not self._removal_marker.exists()

    def changed_since_apply(self) -> list[str]:
        """The sandboxes that hold work newer than what was applied."""
        changed = each(self._applicable, lambda sandbox: sandbox.has_work_since(FROZEN))
        return [name for name in changed if changed[name]]

    def stop_commands(self) -> None:
        processes.stop(self.site.home.commands(self.site.plan))

    def cleanup_all(self, *, was_open: bool = False) -> None:
        """Remove every trace of the plan from this host and from its sources."""
        if was_open and not self.site.folder.exists() and not self._removal_marker.exists():
            # Someone has deleted its folder, which takes nothing out of the sources.
            self.site.make([sandbox.resource for sandbox in self.sandboxes])
        if self.site.folder.exists():
            self.stop_commands()
            # Empty, so that it can be made on a full disk. From here on, missing files are not the plan's work.
            self._removal_marker.touch()
            disk.flush([self.site.home.plans])
            each(self.sandboxes, lambda sandbox: sandbox.clean_up())
            disk.remove(self.site.sandboxes)
            disk.remove(self.site.folder)
            disk.flush([self.site.home.plans])
        self._removal_marker.unlink(missing_ok=True)
        disk.flush([self.site.home.plans])

    @property
    def _removal_marker(self) -> Path:
        return removal_marker(self.site)

    @contextmanager
    def _claimed(self, journal: Journal, sandboxes: Sequence[Sandbox], *, shared: bool) -> Iterator[list[str]]:
        identities = sorted(each(sandboxes, lambda sandbox: sandbox.identity).values())
        if twice := [one for one, other in pairwise(identities) if one == other]:
            raise BadSource(f"two of its resources are both {twice[0]}", hint="use a plan for each")
        deadline = time.monotonic() + _CLAIM_SECONDS
        while True:
            with ExitStack() as held:
                try:
                    for identity in identities:
                        lock = locks.named(self.site.home.locks, identity)
                        held.enter_context(locks.hold(lock, shared=shared, patience=deadline - time.monotonic()))
                    journal.check_unclaimed(identities)
                except locks.Busy:
                    if time.monotonic() >= deadline:
                        raise
                else:
                    yield identities
                    return
            time.sleep(0.005)
