"""Migrates a source in one transaction, which is opened before the journal is written and committed last."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from planyard.errors import MigrationFailed, PlanyardError, SourceMoved, Stalled
from planyard.jobs import migrate
from planyard.jobs.commands import Commands
from planyard.jobs.steps import Runner
from planyard.landing.rehearsal import Refused, as_applied
from planyard.sandbox.journal import Entry, Migrating
from planyard.sandbox.migrating import Migratable, Migrated, Migration
from planyard.sandbox.parallel import explain

# For how long a migration that cannot get its locks is begun again.
LOCK_PATIENCE_SECONDS = 60
_PAUSE_SECONDS = 1


@dataclass(frozen=True)
class Due:
    """A migration that has been rehearsed. `commands` are those of a site that holds the code that will land.

    `names` has the database's name in each plan of the batch.
    """

    commands: Commands
    runner: Runner
    rehearsed: Migrated
    names: Mapping[str, str]

    def noted(self, entry: Entry, migrating: Migrating, done: Migrated) -> Entry:
        """Return the entry with the migration in it, as a part of what each plan of the batch applies."""
        riders = {plan: own | as_applied({self.names[plan]: done}) for plan, own in entry.riders.items()}
        applied = entry.applied | as_applied({migrating.resource: done})
        return entry.model_copy(update={"migration": migrating, "applied": applied, "riders": riders})


@dataclass
class AtomicMigration:
    """The `LastPart` of an apply that migrates a database. It has no `due` if it takes up another worker's journal."""

    sandbox: Migratable
    due: Due | None = None
    _held: ExitStack = field(default_factory=ExitStack)
    _open: Migration | None = None

    def prepare(self, entry: Entry) -> Entry:
        assert self.due  # noqa: S101 - a journal that is taken up is not prepared again
        self.sandbox.note_commit()
        done = _patiently(self._migrate, self.due, self.sandbox.name)
        if self.due.rehearsed.differences and not done.changed:
            raise Refused(
                f"the migration of {self.sandbox.name!r} changed the schema of a copy, and then nothing in the source",
                hint=f"have the command take its database from ${self.sandbox.resource.env} alone;"
                " if someone has migrated the source just now, apply again",
                resource=self.sandbox.name,
            )
        # An engine need not describe the source's schema, which writers would wait for. The copy's changed alike.
        done = done.model_copy(update={"differences": done.differences or self.due.rehearsed.differences})
        return self.due.noted(entry, Migrating(resource=self.sandbox.name, trace=self.sandbox.token), done)

    def has_begun(self, entry: Entry) -> bool:
        return not self._open and self._has_committed(entry)

    def obstacle(self) -> PlanyardError | None:
        return None if self._open else SourceMoved("its worker was stopped during the migration", hint="apply again")

    def commit(self, entry: Entry) -> PlanyardError | None:
        if not self._open:  # an earlier worker has committed it
            return None
        try:
            self._open.commit()
        except Exception as cause:  # noqa: BLE001 - whatever it is, the commit may have been made
            self.release()
            return None if self._has_committed(entry) else explain(cause, self.sandbox.name)
        return None

    def release(self) -> None:
        self._open = None
        self._held.close()

    def _migrate(self, due: Due) -> Migrated:
        with ExitStack() as held:
            migration = held.enter_context(self.sandbox.migrating_source(atomic=True))
            done = migrate.run(
                due.commands, self.sandbox.name, migration, due.runner, on=migrate.destination(due.runner.job)
            )
            self._open, self._held = migration, held.pop_all()
        return done

    def _has_committed(self, entry: Entry) -> bool:
        return bool(entry.migration and self.sandbox.has_landed(entry.migration.trace))


def _patiently(attempt: Callable[[Due], Migrated], due: Due, name: str) -> Migrated:
    """Make the attempt, and again while it gives way to other sessions' locks. None is held between two tries."""
    job, began, tries = due.runner.job, time.monotonic(), 0
    while True:
        tries += 1
        try:
            return attempt(due)
        except MigrationFailed as error:
            error.hint = error.hint or (
                "it passed on a copy, so the source has changed since, or its role may do less there;"
                f" `planyard logs {job.plan.id}` has the output; mend the migration or the rows, and apply again"
            )
            raise
        except Stalled:  # the time was not spent waiting for locks
            raise
        except SourceMoved as error:
            if (seconds := time.monotonic() - began) >= LOCK_PATIENCE_SECONDS:
                raise Refused(
                    f"{tries} tries in {seconds:.0f}s did not get the locks that the migration of {name!r} needs:"
                    f" {error.message}",
                    hint="end the transaction that holds them, or let it finish; then apply again",
                    resource=name,
                ) from error
            job.note_wait(
                f"a lock on the source: try {tries} of the migration gave way, and it is begun again for up to"
                f" {LOCK_PATIENCE_SECONDS}s ({error.message})",
                lasting=True,
            )
        time.sleep(_PAUSE_SECONDS)
        due.runner.check()
