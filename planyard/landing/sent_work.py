"""Gives a leader the work of the plans behind it that have been frozen and sent to the store."""

import time
from collections.abc import Sequence
from dataclasses import replace

from planyard.errors import BadConfig, NotApproved
from planyard.jobs.configured import Configured
from planyard.jobs.frozen import Facts, sendable, unpack_frozen
from planyard.jobs.job import Job
from planyard.landing.approval import Approvals
from planyard.landing.batch import Member
from planyard.parcels.store import ParcelStore
from planyard.plans.queue import frozen
from planyard.plans.queue.line import Waiting
from planyard.plans.records import Plan
from planyard.sandbox.host.site import Site
from planyard.sandbox.parallel import each

# A leader waits for plans that are still being frozen until none has arrived for this long, and this long in all.
QUIET_SECONDS, MOST_SECONDS = 5.0, 20.0
_POLL_SECONDS = 0.05


class Patience:
    """One batch's allowance for waiting on other workers' freezes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._waited = self._quiet = 0.0
        self._owed: set[int] = set()

    def wait(self, late: Waiting, among: Sequence[Waiting]) -> bool:
        """Pause for a plan to be frozen, or return False if the batch should go without it. Raises Cancelled."""
        job, begun = self._job, time.monotonic()
        with job.work.database.reading() as connection:
            found = frozen.standings(connection, [waiting.sequence for waiting in among])
        owed = {sequence for sequence, standing in found.items() if not standing.parcel}
        if owed != self._owed:
            self._owed, self._quiet = owed, 0
            job.note_wait(f"plan {late.plan.id}, which is behind it in line, to be frozen on {late.plan.host!r}")
        if self._quiet >= QUIET_SECONDS or self._waited >= MOST_SECONDS:
            return False
        job.work.check_wanted()
        time.sleep(_POLL_SECONDS)
        self._quiet += (pause := time.monotonic() - begun)
        self._waited += pause
        return True

    def end(self) -> None:
        """Tell `show` that the batch waits no more."""
        if self._owed:
            self._owed = set()
            self._job.note_wait(None)


def site_of(job: Job, plan: Plan) -> Site:
    """Return the site that another plan has, or would have, on the job's host."""
    own = job.sandboxes.site
    return replace(own, plan=plan.id, baseline=plan.base, moves=plan.moves, seed=plan.created_at.isoformat())


def read(job: Job, store: ParcelStore, waiting: Waiting, approvals: Approvals, configured: Configured) -> Member:
    """Unpack a plan's frozen work in the leader's site. Raises if it cannot land from there, which refuses nothing."""
    assert waiting.parcel  # noqa: S101 - it was taken along by that
    plan = waiting.plan
    site = replace(site_of(job, plan), elsewhere=job.sandboxes.site.members / plan.id)
    sandboxes = unpack_frozen(store, waiting.parcel, site, plan.resources)
    facts = Facts.of(site)
    if approvals.is_needed(plan) and not facts.is_approved:
        raise NotApproved("it has come to need approval since it was frozen")
    # While a new config is on its way to the hosts, this one may be the last to get it.
    if ungated := set(facts.gated) - configured.gated_resources(plan):
        raise BadConfig(f"its own host has a gate for {min(ungated)!r}, and this host has none")
    each(sendable(sandboxes), lambda sandbox: sandbox.prepare_to_stack())
    changed = [sandbox for sandbox in sandboxes.applicable if sandbox.name in facts.changed]
    return Member(sandboxes, plan.commit_message(waiting.request.message), changed)
