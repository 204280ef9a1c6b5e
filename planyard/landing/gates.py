"""Rehearses the migrations and runs the gates on what a batch would land. `verdict.py` judges the results."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from planyard.errors import MigrationFailed
from planyard.events.values import SandboxRef
from planyard.jobs.commands import Commands, tear_down
from planyard.jobs.job import Job
from planyard.jobs.steps import Failure, Runner
from planyard.landing import code_state, overlaps, rehearsal
from planyard.landing.batch import Batch
from planyard.landing.collect import Collector
from planyard.landing.direct_migration import DirectMigration
from planyard.landing.findings import Findings
from planyard.landing.gate_sandboxes import CannotRun, GateSandboxes
from planyard.landing.migration import AtomicMigration, Due
from planyard.landing.overlaps import Overlap
from planyard.sandbox.atomic import LastPart
from planyard.sandbox.host.commands import Ran
from planyard.sandbox.host.site import Site
from planyard.sandbox.journal import Entry

# The changed paths of each overlap whose gate must run.
_Touched = Mapping[Overlap, Sequence[Path]]
# The version of the sources, and then the plans that are merged on it.
_Merged = tuple[str, ...]


class Gates:
    """The gates of a batch's resources, and of the gated sources inside or around them.

    `migrate` says if a `migrate` must be rehearsed before them, and `exist` if there is anything to run at all.
    """

    def __init__(self, job: Job, collector: Collector) -> None:
        self._job, self._collector, self._configured = job, collector, collector.configured
        self.findings = Findings(job)
        self._entries = self._configured.entries_of(job.plan)
        # Gates guard the sources, which a child's work does not reach while it goes into an ancestor.
        self._is_judged = not job.sandboxes.into
        self._has_own = self._is_judged and any(entry in self._configured.gated for entry in self._entries.values())
        # A database that is linked into another of the plan's sandboxes is seen there by that one's gate.
        linked = {(self._entries[each.name], name) for each in job.plan.resources for name in each.databases.values()}
        self._overlaps = [
            overlap
            for each in job.plan.resources
            if each.apply and self._is_judged
            for overlap in overlaps.find(self._configured, each, job.plan.sandboxes[each.name].branch)
            if (overlap.entry, overlap.resource) not in linked
        ]
        self.migrate = bool(rehearsal.databases(job))
        self.exist = self._has_own or bool(self._overlaps) or bool(job.sandboxes.migrating)
        self._rehearsed: dict[_Merged, rehearsal.Rehearsed] = {}
        # The gate sandboxes of the last run stay if it found a migration due, which runs in the same code.
        self._kept: dict[_Merged, Commands] = {}
        # How often a gate that fails is run again, by the name of the sandbox that it has run in.
        self._reruns: dict[str, int] = {}

    def run(self, batch: Batch, count: int) -> Failure | None:
        """Run the gates on the first `count` plans, and return the command that failed, if one did."""
        return self._run(batch, count, self._touched(batch, count))

    def are_same(self, batch: Batch, count: int, other: int) -> bool:
        """Say whether the first `count` plans must pass the same gates as the first `other` plans."""
        return self._touched(batch, count).keys() == self._touched(batch, other).keys()

    def have_passed_without_plans(self, batch: Batch) -> bool:
        """Say whether the gates passed a few plans ago on these very sources, with no plan merged."""
        state = self._state(batch, batch.source_version)
        return bool(state and self.findings.has_passed(state))

    def fail_without_plans(self, batch: Batch, count: int) -> bool:
        """Say whether the gates that the first `count` plans must pass fail with no plan merged."""
        if not self._overlaps and self._collector.broken_at() == batch.source_version:
            return True
        state = self._state(batch, batch.source_version)
        failure = self._run(batch, 0, dict.fromkeys(self._touched(batch, count), ()))
        if state and not failure:
            self.findings.note_pass(state, batch.leader.plan)
        return bool(failure)

    def note_landing(self, batch: Batch, entry: Entry) -> None:
        """While plans are failing, note that the sources pass as the batch has left them, if that state has a name."""
        version = batch.version_after(entry) if self.findings.pace.bad and batch.changes_anything() else None
        if version and (state := self._state(batch, version)):
            self.findings.note_pass(state, batch.plans[-1])

    def migration(self, batch: Batch) -> LastPart | None:
        """Return the part that migrates a source, if the batch has passed and its rehearsal found that due."""
        merged = _merged(batch, count := len(batch.plans))
        found = self._rehearsed.get(merged, rehearsal.Rehearsed())
        batch.unmigrated = rehearsal.as_applied(rehearsal.idle_databases(self._job) | found.results)
        if not found.due:
            return None
        if merged not in self._kept:  # the last run was of other plans, or its gate changed the code
            self.clear()
            commands = Commands.begin(self._job, *batch.lay_out(count))
            rehearsal.get_ready(commands, self._runner(commands, batch, count))
            self._kept[merged] = commands
        commands, [name] = self._kept[merged], found.due
        [sandbox] = [each for each in self._job.sandboxes.migrating if each.name == name]
        due = Due(commands, self._runner(commands, batch, count), found.results[name], batch.names_of(sandbox))
        if commands.settings[name].migrate_atomic:
            return AtomicMigration(sandbox, due)
        return DirectMigration(self._job, sandbox, due)

    def clear(self) -> None:
        """Tear down and remove the gate sandboxes, if there are any."""
        self._kept.clear()
        if (site := self._job.sandboxes.gate_site).folder.exists():
            try:
                tear_down(self._job, site)
            finally:
                self._job.sandboxes.remove_gate_sandboxes()

    def _state(self, batch: Batch, version: str) -> str | None:
        """Name the gates and all that they are given with no plan merged, or return None if a part has no version."""
        resources, entries = self._configured.config.resources, {*filter(None, self._entries.values())}
        companions = {name for entry in entries for name in resources[entry].companions}
        if self._overlaps or companions - entries or not batch.has_exact_version:
            return None
        settings = [resources[entry].model_dump_json() for entry in sorted(entries)]
        return hashlib.sha256(repr((version, settings)).encode()).hexdigest()

    def _touched(self, batch: Batch, count: int) -> _Touched:
        names = {overlap.resource for overlap in self._overlaps}
        changed = {name: batch.changed_paths(name, count) for name in names if batch.changes(name, count)}
        touched = {}
        for overlap in self._overlaps:
            # A database's change has no paths.
            if overlap.resource in changed and (paths := overlap.shared(changed[overlap.resource] or [b""])):
                touched[overlap] = paths
        return touched

    def _run(self, batch: Batch, count: int, touched: _Touched) -> Failure | None:
        """Run the gates until they pass, or one has failed more often than its `gate_retries` allow."""
        failures: Counter[str] = Counter()
        while (self._has_own or touched or self.migrate) and (failure := self._run_once(batch, count, touched)):
            failures[failure.resource] += 1
            if failures[failure.resource] > self._reruns.get(failure.resource, 0):
                return failure
        return None

    def _run_once(self, batch: Batch, count: int, touched: _Touched) -> Failure | None:
        self._collector.check_wanted()
        self.clear()
        try:
            return self._run_in(batch, count, touched, *batch.lay_out(count))
        finally:
            if not self._kept:
                self.clear()

    def _run_in(
        self, batch: Batch, count: int, touched: _Touched, site: Site, refs: Mapping[str, SandboxRef]
    ) -> Failure | None:
        sandboxes = GateSandboxes(self._configured, site, refs, self._entries)
        gated = self._configured.gated if self._is_judged else {}
        try:
            sandboxes.add(touched)
        except CannotRun as error:
            return Failure(error.entry, "gate", Ran(f"cannot run, as {error.reason}", ""))
        judged = {each.name: gated[each.configured_as] for each in sandboxes.resources if each.configured_as in gated}
        if not (judged or self.migrate):
            return None
        self._reruns |= {name: settings.gate_retries for name, settings in judged.items()}
        commands = Commands.begin(self._job, site, sandboxes.refs)
        runner = self._runner(commands, batch, count)
        if failure := commands.install_for_gate(runner) or commands.run("setup", runner):
            return failure
        try:
            found = self._rehearsed[_merged(batch, count)] = rehearsal.rehearse(self._job, commands, runner)
        except MigrationFailed as error:
            return Failure(str(error.resource), "migrate", Ran(error.message, ""), error)
        if not (found.due or batch.changes_anything()):
            return None
        watched = found.due if judged else ()
        code = code_state.of(commands, watched)
        failure = commands.run("gate", runner) if self._is_judged else None
        if not failure and found.due and code == code_state.of(commands, watched):
            self._kept[_merged(batch, count)] = commands
        return failure

    def _runner(self, commands: Commands, batch: Batch, count: int) -> Runner:
        merged = batch.plans[:count]
        return commands.runner(self._collector.check_wanted, merged, merged or batch.plans)


def _merged(batch: Batch, count: int) -> _Merged:
    return batch.source_version, *batch.plans[:count]
