"""Removes at a plan's clean-up what it has outside this host, and what no record here names."""

from planyard.errors import PlanyardError
from planyard.events.requests import CleanupRequested, PlanCancelled
from planyard.jobs.job import Job
from planyard.jobs.left_copies import LeftCopies
from planyard.plans.fleet import left_sites
from planyard.plans.fleet.left_sites import LeftSite

# Stands for the key of a home whose disk was lost while the plan stayed on its host.
_LOST_DISK = "lost disk"


def drop_remains(job: Job, *, was_open: bool) -> list[str]:
    """Drop the copies and markers of the plan's earlier hosts, or of this one if it has lost its records. Warns."""
    plan = job.plan
    has_lost_records = was_open and not (plan.arriving or job.sandboxes.has_records())
    if not (job.in_fleet and (plan.moves or has_lost_records)):
        return []
    copies = LeftCopies(job.work.database, job.config, plan, job.sandboxes.site)
    if not was_open:
        try:
            copies.drop_all()
        except PlanyardError as error:  # as a source that lets nobody in is the usual reason why an open fails
            return [f"what an earlier host began to make may be left: {error.message}"]
        return []
    if _is_discarded(job) or not copies.are_possible:
        copies.drop_all()
        return []
    if has_lost_records:
        _note_own_site(job)
    for left in copies.unchecked():
        copies.drop_those_without_work(left)
    if not (remaining := copies.in_use()):
        copies.drop_all()
        return []
    copies.drop_markers()
    return [
        f"{address} may hold newer rows from the host {left.host!r}, and stays for `sandbox.retention`;"
        f" `planyard gc {plan.id}` drops it"
        for left in remaining
        if left.copies == "kept"
        for address in copies.addresses(left)
    ]


def _is_discarded(job: Job) -> bool:
    """Say whether someone has given up whatever work the plan may still have."""
    request = job.work.request
    if isinstance(request, PlanCancelled):
        return not request.keep and job.config.sandbox.cleanup == "always"
    return isinstance(request, CleanupRequested)


def _note_own_site(job: Job) -> None:
    plan = job.plan
    site = LeftSite(
        host=plan.host,
        key=_LOST_DISK,
        moves=plan.moves,
        move=plan.move,
        base=plan.base,
        abandoned=None,
        checkpoint=None,
        was_in_use=True,
        is_intact=False,
        was_frozen=plan.applied is not None,
        sandboxes=plan.sandboxes,
    )
    with job.work.transaction() as (connection, _):
        left_sites.add(connection, plan.id, site)
