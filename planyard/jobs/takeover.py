"""Carries a prepared apply through the store, so that any host of a fleet can end its journal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from planyard.config import Config
from planyard.errors import PlanyardError, Stuck
from planyard.jobs.job import Job
from planyard.parcels.store import ParcelStore
from planyard.sandbox import fence
from planyard.sandbox.host import disk
from planyard.sandbox.journal import Entry
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each
from planyard.sandbox.portable import Resumable, pack_each


def send_attempt(config: Config, sandboxes: SandboxManager, attempt: str) -> str | None:
    """Put a prepared apply in the store, and return its digest. Returns None if no other host could finish it."""
    resumable, store = _resumable(sandboxes), ParcelStore.of(config)
    if not store or sandboxes.into or len(resumable) < len(sandboxes.landing):
        return None
    return store.send(pack_each(resumable, lambda sandbox: sandbox.pack_attempt(sandbox.attempts / attempt)))


@contextmanager
def resuming(job: Job, entry: Entry) -> Iterator[SandboxManager]:
    """Give the sandboxes with which to finish a journal: the plan's own, unless only the store's copy will do."""
    own = job.sandboxes
    has_attempt = own.has_records() and all((one.attempts / entry.attempt).exists() for one in own.applicable)
    if not entry.parcel or (has_attempt and not (entry.is_taken_over or job.plan.arriving)):
        yield own
        return
    if (name := entry.unfinished_migration) and not entry.giving_up:
        raise Stuck(
            f"its code has landed, and {name!r} may be partly migrated by a host that has since lost its records",
            hint=f"take the code back with `planyard resolve {job.plan.id}`, mend the database, and apply again",
            resource=name,
        )
    with _unpacked(job, entry.parcel, entry.attempt) as sandboxes:
        if not entry.is_taken_over:  # the lost records may come back, and would not know what happens from here on
            job.journal.rewrite(entry.model_copy(update={"is_taken_over": True}))
        for sandbox in sandboxes.applicable:
            if sandbox.name in entry.sent:
                (sandbox.attempts / entry.attempt / fence.SENT_ELSEWHERE).touch()
        yield sandboxes


@contextmanager
def _unpacked(job: Job, digest: str, attempt: str) -> Iterator[SandboxManager]:
    """Fetch an attempt, for the length of the block. Only the journal and the sources know how far it has come."""
    if not (store := ParcelStore.of(job.config)):
        raise PlanyardError(
            "its prepared change is in the store, and this host's config names none", hint="set `[store] url` there"
        )
    own = job.sandboxes.site
    # The plan's own site, if this host has one, is left alone.
    site = replace(own, baseline=None, elsewhere=own.folder / "takeover")
    disk.remove(site.folder)
    try:
        site.make(job.plan.resources)
        store.fetch(digest, parcel := site.folder / "parcel")
        sandboxes = SandboxManager(site, job.plan.resources)
        each(_resumable(sandboxes), lambda one: one.unpack_attempt(parcel / one.name, one.attempts / attempt))
        yield sandboxes
    finally:
        disk.remove(site.folder)
        disk.remove_if_empty(own.folder)


def _resumable(sandboxes: SandboxManager) -> list[Resumable]:
    return [sandbox for sandbox in sandboxes.landing if isinstance(sandbox, Resumable)]
