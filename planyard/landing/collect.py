"""Collects the members of a batch: freezes the leader, and takes along the plans that wait behind it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import structlog

from planyard.errors import PlanyardError
from planyard.jobs import migrate
from planyard.jobs.configured import Configured
from planyard.jobs.job import Job
from planyard.landing import into_parent, sent_work
from planyard.landing.approval import Approvals
from planyard.landing.batch import Member
from planyard.landing.freezing import freeze, refusal, send, store_of
from planyard.parcels.store import ParcelStore
from planyard.plans.queue import family_order, line
from planyard.plans.queue.frozen import are_as_taken, offer, standings
from planyard.plans.queue.line import Waiting
from planyard.plans.records import Plan
from planyard.projects import finding
from planyard.sandbox.capabilities import Stackable
from planyard.sandbox.files.scanners import Scanners
from planyard.sandbox.host import disk, locks
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain
from planyard.sandbox.portable import NeedsItsSandbox

log = structlog.get_logger(__name__)

LARGEST_BATCH = 128
# After this many attempts the leader lands alone, in case it is another member that crashes the worker.
_ATTEMPTS_IN_COMPANY = 3
_THREADS = 4


class Collector(ExitStack):
    """The leader's hold on the plans behind it in line.

    It keeps the lock of each plan that it freezes, so no other worker touches that. A plan whose work it reads from
    the store has no lock, and the transaction that writes the journal checks that its work is still the same.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.configured = Configured(job.config)
        self.approvals = Approvals(job)
        self._scanners = self.enter_context(closing(Scanners()))
        self._store, self._patience = store_of(job), sent_work.Patience(job)
        self.callback(disk.remove, job.sandboxes.site.members)
        self._held: dict[str, ExitStack] = {}
        # The sequence of the last request that was taken along, or None once no more can be.
        self._last: int | None = job.work.sequence

    def collect(self) -> list[Member]:
        """Freeze the next plans in line that can land with the leader, and return them in order; none at the end.

        It takes a few more each time, so that little is wasted when one of them turns out to end the batch.
        """
        if self._last == self.job.work.sequence and self._must_land_alone():
            self._last = None
        members: list[Member] = []
        while self._last is not None and not members:
            members = self._collect_after(self._last)
        return members

    def refuse(self, errors: Mapping[str, PlanyardError]) -> None:
        """Record each of these plans' errors as its outcome, and let go of it."""
        for plan, error in errors.items():
            if not isinstance(error, NeedsItsSandbox):
                self.job.work.refuse(self.job.work.taken[plan], refusal(plan, error))
            self._held.pop(plan).close()
            self.job.announce()

    def save_destination(self) -> dict[str, Any]:
        """Checkpoint the parent that a child is about to change, and return the journal's fields that say so."""
        return into_parent.save_destination(self.job)

    def check_wanted(self) -> None:
        """Raise Cancelled if the leader has been cancelled, and StartOver if a plan that was taken along has."""
        self.job.work.check_wanted(self._held)

    def keep_waiting(self) -> None:
        """Tell `show` that the batch waits for a source. Raises as `check_wanted` does if that is in vain."""
        self.job.note_wait("another plan to finish with one of its resources")
        self.check_wanted()

    def broken_at(self) -> str | None:
        """Return the source version that failed its gates alone, if the leader was in the batch that found it so."""
        with self.job.work.database.reading() as connection:
            return line.broken_at(connection, self.job.plan.id)

    @cached_property
    def _leaders_gates(self) -> set[tuple[str, str]]:
        return _gates_of(self.configured, self.job.plan)

    def _must_land_alone(self) -> bool:
        if self.job.into:  # each child leaves a checkpoint of its own in the parent
            return True
        in_groups = any(isinstance(sandbox, Stackable) for sandbox in self.job.sandboxes.applicable)
        return not in_groups or self.job.work.attempts > _ATTEMPTS_IN_COMPANY or self.broken_at() is not None

    def _collect_after(self, sequence: int) -> list[Member]:
        room = min(len(self._held) + _THREADS, LARGEST_BATCH - 1 - len(self._held))
        with self.job.work.database.reading() as connection:
            waiting = line.behind(connection, self.job.plan, sequence, room) if room else []
        seen = list(takewhile(lambda one: self._take(one, waiting), waiting))
        self._patience.end()
        self._last = seen[-1].sequence if seen and len(seen) == len(waiting) else None
        taken = [self.job.work.taken[one.plan.id] for one in seen if one.plan.id in self._held]
        with ThreadPoolExecutor(_THREADS) as pool:
            results = list(pool.map(self._freeze, taken))
        members = []
        for place, frozen in enumerate(results):
            if isinstance(frozen, PlanyardError):
                self.refuse({taken[place].plan.id: frozen})
            elif frozen and frozen.can_follow:
                members.append(frozen)
            else:  # it will lead the next batch, and no later plan may pass it
                for left in taken[place:]:
                    self._held.pop(left.plan.id).close()
                self._last = None
                break
        return members

    def _take(self, waiting: Waiting, among: Sequence[Waiting]) -> bool:
        """Get hold of a plan's work, by its parcel or its lock, and say whether the batch can go on past it.

        It must have the leader's gates and migrations, and wait for no child. One that has left the line is passed.
        """
        job, plan = self.job, waiting.plan
        if _gates_of(self.configured, plan) != self._leaders_gates or self._has_other_projects(plan):
            return False
        job.work.met.add(plan.id)
        while True:
            with ExitStack() as lock:
                is_locked = plan.host == job.plan.host and not plan.arriving and self._lock(plan, lock)
                with job.work.database.reading() as connection:
                    if family_order.child_ahead(connection, plan.id, waiting.sequence):
                        return False
                    standing = standings(connection, [waiting.sequence]).get(waiting.sequence)
                if not standing:
                    return True
                if standing.parcel or (is_locked and standing.host == plan.host):
                    job.work.taken[plan.id] = replace(waiting, parcel=standing.parcel)
                    self._held[plan.id] = self.enter_context(ExitStack() if standing.parcel else lock.pop_all())
                    return True
            if not standing.step or standing.host_is_down or not self._patience.wait(waiting, among):
                return False

    def _lock(self, plan: Plan, holder: ExitStack) -> bool:
        # With a store, whoever has the lock may well be freezing the plan, which is waited for in another way.
        patience = 0.1 if self._store else 1
        try:
            holder.enter_context(locks.hold(self.job.sandboxes.site.home.plan_lock(plan.id), patience=patience))
        except locks.Busy:
            return False
        return True

    def _has_other_projects(self, plan: Plan) -> bool:
        """Say whether a plan is part of a project whose gates the leader's config does not have."""
        job = self.job
        if job.in_fleet or plan.resources == job.plan.resources:
            return False
        home = job.sandboxes.site.home
        return bool(finding.of_resources(plan.resources, home).keys() - finding.of_resources(job.plan.resources, home))

    def _freeze(self, waiting: Waiting) -> Member | PlanyardError | None:
        """Return a plan's frozen work or its refusal, or None if the work cannot go through the store."""
        job, plan = self.job, waiting.plan
        try:
            if waiting.parcel:
                if not self._store:  # the config of the plan's host has one, and this host's does not
                    return None
                return sent_work.read(job, self._store, waiting, self.approvals, self.configured)
            try:
                with self._scanners.in_use():
                    sandboxes = SandboxManager(sent_work.site_of(job, plan), plan.resources)
                    member = freeze(job, plan, sandboxes, waiting.request, self.approvals)
            except (PlanyardError, OSError) as error:
                return explain(error)
            return member if not self._store or self._send(self._store, waiting, member) else None
        except (PlanyardError, OSError) as error:
            log.warning("a plan ends the batch, and will lead the next", member=plan.id, cause=explain(error).message)
            return None

    def _send(self, store: ParcelStore, waiting: Waiting, member: Member) -> bool:
        """Send the work of a plan that was frozen here, and say whether that plan still waits on this host."""
        parcels = send(store, waiting.plan, member, self.approvals, self.configured)
        with self.job.work.transaction() as (connection, _):
            if is_ours := are_as_taken(connection, [waiting]):
                offer(connection, waiting.plan.id, waiting.sequence, parcels)
        return is_ours


def _gates_of(configured: Configured, plan: Plan) -> set[tuple[str, str]]:
    """Return the source and the command of each gate and each migration on a plan's own resources."""
    judging = (configured.gated.get(entry or "") for entry in configured.entries_of(plan).values())
    found = {(settings.source, settings.gate) for settings in judging if settings and settings.gate}
    for each in plan.resources:
        settings = configured.config.settings_for(each.source, each.configured_as)
        if each.migrates or (settings and settings.migrate):
            code = settings and migrate.code_for(settings, plan.resources)
            found.add((each.source, repr((each.migrates, settings and settings.migrate, code and code.source))))
    return found
