"""Passes what one batch's gates have found on to the leaders of the next."""

from dataclasses import asdict
from functools import cached_property

from planyard.jobs.job import Job
from planyard.landing.batch import Batch
from planyard.landing.pace import Pace
from planyard.plans.queue import findings, line


class Findings:
    """A leader's view of what the line knows of its sources and its plans."""

    def __init__(self, job: Job) -> None:
        self._database, self._leader = job.work.database, job.plan.id

    @cached_property
    def pace(self) -> Pace:
        """The pace as this leader found it, so that a batch which is judged again counts once."""
        with self._database.reading() as connection:
            return Pace(**findings.pace(connection, self._leader))

    def learn(self, good: int, *, then_bad: bool) -> None:
        """Note that so many plans have passed, and whether the next has failed by its own fault."""
        if self.pace.bad or then_bad:
            learnt = asdict(self.pace.after(good, then_bad=then_bad))
            with self._database.writing() as connection:
                findings.keep_pace(connection, self._leader, learnt)

    def has_passed(self, state: str) -> bool:
        """Say whether the gates passed on this state with no plan merged, shortly before the leader's turn."""
        with self._database.reading() as connection:
            return findings.has_passed(connection, self._leader, state)

    def note_pass(self, state: str, plan: str) -> None:
        """Note that the gates pass on this state, for a plan and the next few in line."""
        with self._database.writing() as connection:
            findings.keep_pass(connection, plan, state)

    def note_broken(self, batch: Batch) -> None:
        """Mark the batch's plans in the line, so that each is tried alone, with no new run on the bare source."""
        with self._database.writing() as connection:
            line.mark_broken(connection, batch.plans, batch.source_version)
            findings.keep_pass(connection, self._leader, None)
