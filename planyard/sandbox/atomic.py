"""Changes several resources all or nothing: prepare each, write the journal, then commit each or undo each."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from planyard.errors import Abandoned, PlanyardError, SourceMoved, Stuck
from planyard.events.values import Error
from planyard.sandbox import fence, lost_records
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Change, Sandbox
from planyard.sandbox.journal import Entry, Journal
from planyard.sandbox.parallel import each, try_each

# How often to prepare, when a source keeps moving between prepare and commit.
TRIES = 6

_Loader = Callable[[Sandbox], Change]


class LastPart(Protocol):
    """A part of a change that cannot be undone, and so is prepared after all others and committed after them too."""

    def prepare(self, entry: Entry) -> Entry:
        """Do what can still be taken back, and return the entry with this part in it."""

    def has_begun(self, entry: Entry) -> bool:
        """Say whether an earlier worker came so far that all other parts are committed, and must stay."""

    def obstacle(self) -> PlanyardError | None:
        """Say why a part that has not begun can no longer be committed, as when its transaction died with a worker."""

    def commit(self, entry: Entry) -> PlanyardError | None:
        """Return an error if the other parts must be undone. Raises, with the journal open, if that is unknown."""

    def release(self) -> None:
        """Let go of what `prepare` holds, which rolls back what is not committed."""


@dataclass(frozen=True)
class AtomicChange:
    """One apply, rollback or refresh of several sandboxes. After a crash, running it again takes up the journal.

    `prepare` saves a sandbox's change in an attempt's folder, and `prepared` loads it from there. `noting` turns what
    `prepare` returned for each sandbox into fields of the journal's entry, which claims the `identities`.
    """

    sandboxes: Sequence[Sandbox]
    journal: Journal
    prepare: Callable[[Sandbox, Path], Any]
    prepared: Callable[[Sandbox, Path], Change]
    identities: Collection[str] = ()
    noting: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {}
    last: LastPart | None = None

    def run(self) -> Entry:
        """Try once, and return the journal's entry. A refusal is raised once all is undone and the journal closed."""
        entry, refusal = self._try()
        if refusal:
            raise refusal.exception()
        return entry

    def run_with_retries(self) -> Entry:
        """Run a rollback or a refresh, and prepare it again while its files change between prepare and commit.

        An apply has more to decide on a retry, which `landing/retry.py` does.
        """
        for _ in range(TRIES - 1):
            entry, refusal = self._try()
            if not refusal:
                return entry
            if refusal.code != SourceMoved.code:
                raise refusal.exception()
        return self.run()

    def _try(self) -> tuple[Entry, Error | None]:
        try:
            with fence.guarding(self.journal):
                if entry := self.journal.read():
                    fence.check()  # or it may be the journal of a host that has been given the plan since
                entry = entry or self._begin()
                refusal = entry.refusal or self._commit(entry)
        finally:
            if self.last:
                self.last.release()
        if refusal:
            with fence.guarding(self.journal):
                self._undo(entry, refusal, self._loader(entry))
            if refusal.code == Abandoned.code:  # the journal goes with the outcome, so that nothing is tried again
                raise refusal.exception()
            self.journal.close()
        return entry, refusal

    def _begin(self) -> Entry:
        attempt = secrets.token_hex(6)
        results = each(self.sandboxes, lambda sandbox: self.prepare(sandbox, _new_attempt(sandbox, attempt)))
        # This comes before the last part is prepared, as that holds locks on its source.
        parcel = self.journal.send_attempt(attempt)
        traces = lost_records.traces(self.sandboxes, attempt)
        entry = Entry(attempt=attempt, parcel=parcel, traces=traces, **self.noting(results))
        entry = self.last.prepare(entry) if self.last else entry
        self.journal.begin(entry, self.identities)
        return entry

    def _commit(self, entry: Entry) -> Error | None:
        """Commit every part. On a failure, note it in the journal, which turns that to undoing, and return it."""
        last, error = self.last, None
        if not (last and last.has_begun(entry)):
            error = (last.obstacle() if last else None) or self._commit_ranks(self._loader(entry))
        if last and not error:
            fence.check()
            if error := last.commit(entry):
                error.rolled_back = [sandbox.name for sandbox in self.sandboxes]
        if not error:
            return None
        refusal = Error.of(error)
        self.journal.rewrite(entry.model_copy(update={"refusal": refusal}))
        return refusal

    def _commit_ranks(self, load: _Loader) -> PlanyardError | None:
        committed: list[str] = []
        for group in self._ranks():
            fence.check()
            done, errors = try_each(group, lambda sandbox: load(sandbox).commit())
            committed += done
            if errors:
                # A real refusal outranks a source that merely moved, which would be tried again.
                error = min(errors, key=lambda error: isinstance(error, SourceMoved))
                error.rolled_back = committed
                return error
        return None

    def _undo(self, entry: Entry, refusal: Error, load: _Loader) -> None:
        """Undo every part, last rank first. Raises Stuck if one cannot be, or Abandoned if that was given up."""

        def undo(sandbox: Sandbox) -> None:
            fence.check()
            load(sandbox).undo()

        errors = [error for group in reversed(self._ranks()) for error in try_each(group, undo)[1]]
        if errors:
            # One undo may have needed the room that another has freed since.
            failed = {error.resource for error in errors}
            errors = try_each([sandbox for sandbox in self.sandboxes if sandbox.name in failed], undo)[1]
        if errors and entry.giving_up:
            raise self._abandon(errors, load)
        if errors:
            way_out = f"or give up with `planyard resolve {self.sandboxes[0].site.plan}`"
            # A conflict's own hint is about mending the plan, which is no help here.
            remedy = "take back the edits listed" if errors[0].conflicts else errors[0].hint or "remove the cause"
            raise Stuck(
                f"it cannot finish ({refusal.message}), and cannot be undone ({'; '.join(map(str, errors))})",
                hint=f"{remedy} (it is retried by itself), {way_out}",
                resource=errors[0].resource,
                conflicts=_conflicts(errors),
            )

    def _abandon(self, obstacles: list[PlanyardError], load: _Loader) -> Abandoned:
        names = [str(obstacle.resource) for obstacle in obstacles]
        left = [sandbox for sandbox in self.sandboxes if sandbox.name in names]
        fence.check()
        errors = try_each(left, lambda sandbox: load(sandbox).abandon())[1]
        said = "; ".join(dict.fromkeys(error.message for error in (*obstacles, *errors)))
        return Abandoned(
            f"it was given up, and {', '.join(map(repr, names))} may be partly changed ({said})",
            hint="the other resources are as they were; look at what is named, and mend it by hand",
            resource=names[0],
            conflicts=_conflicts(obstacles),
        )

    def _ranks(self) -> list[list[Sandbox]]:
        """Group the sandboxes in the order in which they commit. Those of one rank commit at once."""
        ranks = sorted({sandbox.rank for sandbox in self.sandboxes})
        return [[sandbox for sandbox in self.sandboxes if sandbox.rank == rank] for rank in ranks]

    def _loader(self, entry: Entry) -> _Loader:
        """Return a function that loads a sandbox's part of the entry. Raises Stuck if too much of it is lost."""
        lost = lost_records.find(self.sandboxes, entry)
        if not entry.giving_up:
            lost_records.refuse_unknown(lost)
        return lambda sandbox: lost.get(sandbox.name) or self.prepared(sandbox, sandbox.attempts / entry.attempt)


def _conflicts(errors: Sequence[PlanyardError]) -> list[dict[str, Any]]:
    return [conflict for error in errors for conflict in error.conflicts]


def drop_attempts(sandbox: Sandbox) -> None:
    """Remove a sandbox's earlier attempts. Call it only while no journal is open, as that would need its attempt."""
    for earlier in sandbox.attempts.iterdir():
        disk.remove(earlier)


def _new_attempt(sandbox: Sandbox, name: str) -> Path:
    drop_attempts(sandbox)
    return disk.make_folder(sandbox.attempts / name)
