"""Lets one worker do part of a move for other plans than the one whose request it has."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from planyard.jobs import relatives
from planyard.jobs.job import Job
from planyard.plans import family, records
from planyard.plans.fleet import moves
from planyard.plans.queue.assignment import Assignment, StartOver
from planyard.plans.records import Plan
from planyard.sandbox.host import locks

# A relative's own worker finds the family's lock taken and stands back within this time, and so does a diff.
_LOCK_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class _Deputy(Assignment):
    """An assignment that stands for another plan, and is wanted for as long as the real one is."""

    real: Assignment

    def check_wanted(self, members: Collection[str] = ()) -> None:
        self.real.check_ours()
        if self.real.plan.state != "cancelled":  # or it is the cancel that wants the sandboxes, to keep them
            self.real.check_wanted(members)


def job_for(job: Job, plan: Plan) -> Job:
    """Return a job with this plan's sandboxes. It can run the config's commands, but records no outcome."""
    work = job.work
    with work.database.reading() as connection:
        into = family.destination(connection, plan)
    deputy = _Deputy(work.database, plan, work.sequence, work.asked, work.request, work.attempts, real=work)
    site = replace(job.sandboxes.site, plan=plan.id, baseline=plan.base, moves=plan.moves)
    site = replace(site, seed=plan.created_at.isoformat())
    return replace(job, work=deputy, sandboxes=relatives.aimed(site, plan, into), into=into)


@contextmanager
def holding_family(job: Job) -> Iterator[list[Plan]]:
    """Keep other workers off all the plans that move with the job's, and give those, eldest first. Raises Busy."""
    home, ids = job.sandboxes.site.home, [each.id for each in _family(job)]
    with ExitStack() as held:
        try:
            # Without this, two relatives' workers would each hold the lock that the other waits for.
            held.enter_context(locks.hold(locks.named(home.locks, f"family {ids[0]}")))
            for other in set(ids) - {job.plan.id}:
                held.enter_context(locks.hold(home.plan_lock(other), patience=_LOCK_SECONDS))
        except locks.Busy:
            raise locks.Busy(reason="the sandboxes of its family, which another worker is using") from None
        job.work.check_ours()
        check_same(group := _family(job), ids)
        job.work.met.update(ids)
        yield group


def check_same(group: Sequence[Plan], ids: Sequence[str]) -> None:
    """Raise StartOver if the family has gained or lost a plan."""
    if [each.id for each in group] != list(ids):
        raise StartOver


def _family(job: Job) -> list[Plan]:
    with job.work.database.reading() as connection:
        return moves.together_with(connection, records.get(connection, job.plan.id))
