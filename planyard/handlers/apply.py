"""Handles PLAN_APPLY_REQUESTED."""

from dataclasses import replace

from planyard.events.outcomes import PlanApplied
from planyard.events.requests import ApplyRequested
from planyard.jobs import takeover
from planyard.jobs.after_apply import has_after_apply
from planyard.jobs.commands import end_gate_run
from planyard.jobs.job import Job
from planyard.landing.adoption import adopt_migrations
from planyard.landing.collect import Collector
from planyard.landing.direct_migration import DirectMigration
from planyard.landing.freezing import freeze_leader
from planyard.landing.gates import Gates
from planyard.landing.into_parent import follow_destination
from planyard.landing.land import land, resume
from planyard.landing.migration import AtomicMigration
from planyard.sandbox.journal import Entry


def apply(job: Job, request: ApplyRequested) -> PlanApplied:
    """Change every source or none, for the plan at the head of the line and those that can land with it."""
    entry = _resume(job) if job.resumed else _land(job, request)
    runs_after_apply = has_after_apply(job) and not entry.into
    return PlanApplied(applied=entry.applied, runs_after_apply=runs_after_apply, into=entry.into, saved=entry.saved)


def _land(job: Job, request: ApplyRequested) -> Entry:
    end_gate_run(job)  # a killed worker's, as this attempt may end before any gate
    follow_destination(job, request)
    job.sandboxes.check_unclaimed(job.journal)
    adopt_migrations(job)
    with Collector(job) as collector:
        gates = Gates(job, collector)
        with job.turn_for_commands(needed=gates.exist):
            leader = freeze_leader(job, request, collector.approvals, collector.configured)
            try:
                return land(leader, collector, gates if gates.exist else None, job.journal)
            finally:
                if gates.migrate and not _needs_code(job):
                    gates.clear()


def _resume(job: Job) -> Entry:
    entry = job.journal.read()
    assert entry  # noqa: S101 - the job is resumed
    with takeover.resuming(job, entry) as sandboxes:
        return _finish(replace(job, sandboxes=sandboxes), entry)


def _finish(job: Job, entry: Entry) -> Entry:
    if not entry.migration:
        return resume(job.sandboxes, job.journal)
    [sandbox] = [each for each in job.sandboxes.migrating if each.name == entry.migration.resource]
    migration = AtomicMigration(sandbox) if entry.migration.is_atomic else DirectMigration(job, sandbox)
    try:
        return resume(job.sandboxes, job.journal, migration)
    finally:
        if not _needs_code(job):
            end_gate_run(job)


def _needs_code(job: Job) -> bool:
    """Say whether the journal has a migration that may have to run again, in the gate sandboxes."""
    entry = job.journal.read()
    state = entry.migration if entry and not entry.refusal else None
    return bool(state and not (state.is_atomic or state.is_done))
