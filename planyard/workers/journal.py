"""Keeps the sandboxes' journal in the state database."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from planyard.errors import ResourceBlocked
from planyard.plans.queue import holds
from planyard.plans.queue.assignment import Assignment, StartOver
from planyard.sandbox.host.locks import Busy
from planyard.sandbox.journal import Entry

_READERS_SECONDS = 20


class SqlJournal:
    """A SQL journal serves one assignment. `sandbox.journal.Journal` describes its methods."""

    def __init__(
        self,
        assignment: Assignment,
        *,
        in_fleet: bool,
        send: Callable[[str], str | None] | None = None,
        save: Callable[[], None] | None = None,
    ) -> None:
        """`send` puts an attempt in the store. `save` puts there the checkpoint that was taken for the entry."""
        self._assignment, self._in_fleet, self._send, self._save = assignment, in_fleet, send, save
        self._is_reading = False
        # Several remotes are pushed to at once.
        self._noting = threading.Lock()

    def read(self) -> Entry | None:
        entry = self._assignment.journal()
        return None if entry is None else Entry.model_validate(entry | {"giving_up": self._assignment.is_given_up()})

    def send_attempt(self, attempt: str) -> str | None:
        return self._send(attempt) if self._send else None

    def begin(self, entry: Entry, identities: Collection[str]) -> None:
        if self._save:
            self._save()
        if self._is_reading:
            with self._assignment.database.reading() as connection:
                if not holds.are_held(connection, self._assignment.plan.id):
                    raise StartOver  # a refresh whose holds lapsed may have read half an apply
        self._assignment.open_journal(entry.model_dump(mode="json"), identities)

    def rewrite(self, entry: Entry) -> None:
        if entry.parcel and (stored := self.read()):
            entry = entry.model_copy(update={"sent": stored.sent})
        self._assignment.rewrite_journal(entry.model_dump(mode="json"))

    def check_ours(self) -> None:
        if self._in_fleet:  # on one host, the plan's `flock` keeps a second worker out
            self._assignment.check_ours()

    def note_sent(self, resource: str, *, is_sent: bool) -> None:
        if not self._in_fleet:
            return
        with self._noting:
            entry = self._assignment.journal()
            if entry and entry.get("parcel") and is_sent != (resource in entry["sent"]):
                self._assignment.rewrite_journal(entry | {"sent": sorted({*entry["sent"]} ^ {resource})})
            else:
                self.check_ours()

    def close(self) -> None:
        self._assignment.close_journal()

    def check_unclaimed(self, identities: Collection[str]) -> None:
        match self._assignment.rival(identities):
            case (plan, "stuck"):
                raise ResourceBlocked(
                    f"plan {plan} is stuck on one of the same resources",
                    hint=f"`planyard show {plan}` says what is in its way; then try again",
                )
            case (plan, _):
                raise Busy(plan)

    @contextmanager
    def holding(self, identities: Collection[str], *, shared: bool) -> Iterator[None]:
        work, database = self._assignment, self._assignment.database
        # With only one source, nobody can see half of an apply.
        if not self._in_fleet or len(identities) <= 1 or work.journal():
            yield
            return
        with database.writing() as connection:
            is_taken = holds.take(connection, work.plan.id, identities, shared=shared)
        # Raise only after the commit. It drops the holds of an earlier attempt, which an apply may be waiting for.
        if not is_taken:
            self.check_unclaimed(identities)  # a stuck plan keeps the holds of an attempt that broke off
            raise Busy
        try:
            if not shared:
                self._wait_for_readers(identities)
            self._is_reading = shared
            yield
        finally:
            self._is_reading = False
            with database.writing() as connection:
                has_lapsed = not holds.release(connection, work.plan.id)
        if has_lapsed and shared and not work.journal():
            raise StartOver

    def _wait_for_readers(self, identities: Collection[str]) -> None:
        deadline = time.monotonic() + _READERS_SECONDS
        while time.monotonic() < deadline:
            with self._assignment.database.reading() as connection:
                if not holds.have_readers(connection, identities):
                    return
            self._assignment.check_wanted()
            time.sleep(0.05)
        raise Busy
