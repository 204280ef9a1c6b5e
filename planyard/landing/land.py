"""Lands a batch of plans: collect, stack, gate, commit, report."""

from planyard.errors import PlanyardError
from planyard.landing.batch import Batch, Member
from planyard.landing.collect import LARGEST_BATCH, Collector
from planyard.landing.commit import commit
from planyard.landing.gates import Gates
from planyard.landing.retry import Next, Retries
from planyard.landing.verdict import Verdict, decide
from planyard.plans.queue.assignment import StartOver
from planyard.sandbox.atomic import LastPart
from planyard.sandbox.host.locks import Busy
from planyard.sandbox.journal import Entry, Journal
from planyard.sandbox.manager import SandboxManager


def land(leader: Member, collector: Collector, gates: Gates | None, journal: Journal) -> Entry:
    """Land the leader and the plans that can go with it, and return the journal's entry, which has their changes.

    An error is the leader's alone. Any other plan that neither lands nor is refused keeps its place in line.
    """
    batch, retries = Batch(leader), Retries(journal)
    verdict: Verdict | None = None
    largest = (gates and gates.findings.pace.largest_batch) or LARGEST_BATCH
    while not batch.is_closed and len(batch.plans) < largest and (members := collector.collect()):  # 1. Collect
        collector.refuse(batch.stack(members))  # 2. Stack
    batch.keep_first(largest)
    while True:
        try:
            if gates and not verdict:
                verdict = decide(batch, gates)  # 3. Gate
                batch.keep_first(verdict.passing)
            migration = gates.migration(batch) if gates else None
            entry = commit(batch, collector, journal, migration, is_gated=bool(gates))  # 4. Commit
            break
        except (PlanyardError, Busy) as error:
            step = retries.after(error, size=len(batch.plans), has_passed_gates=bool(verdict))
            if step is Next.FAIL:
                raise
        if step is Next.WAIT:
            collector.keep_waiting()
            continue
        if step is Next.HALVE:
            batch.keep_first(len(batch.plans) // 2)
            verdict = None
        if batch.has_moved():
            collector.refuse(batch.restack())
            verdict = None
    if gates:
        gates.note_landing(batch, entry)
    collector.refuse(verdict.refusals if verdict else {})  # 5. Report; the caller records those that landed
    return entry


def resume(sandboxes: SandboxManager, journal: Journal, migration: LastPart | None = None) -> Entry:
    """Finish a landing whose journal an earlier worker wrote. Raises StartOver if it is undone, and worth a retry."""
    entry = journal.read()
    # A batch that someone has given up fails as one.
    size = 1 + len(entry.riders) if entry and not entry.giving_up else 1
    try:
        with sandboxes.claimed(journal) as identities:
            return sandboxes.commit_all(journal, identities, last=migration)
    except PlanyardError as error:
        if Retries(journal).after(error, size=size, has_passed_gates=False) is Next.FAIL:
            raise
        raise StartOver from error  # the batch went with that worker, so a retry begins by collecting
