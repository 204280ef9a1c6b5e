"""Defines the journal as the sandboxes see it: the record that turns a prepared change into one that must happen."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Annotated, Protocol

from pydantic import PlainSerializer

from planyard.events.values import Applied, Checkpoint, Error, Value

_Stored = Annotated[Applied, PlainSerializer(Applied.stored)]


class Migrating(Value):
    """The part of an apply that migrates a database."""

    resource: str
    is_atomic: bool = True
    # An atomic one has been committed exactly if the source has the marker with this trace.
    trace: str = ""
    # The other fields are for one that is not atomic. This is how often its command was started on the source.
    runs: int = 0
    is_done: bool = False
    failure: str | None = None
    # When it was last tried, in seconds since 1970, and for how many seconds it is left alone after that.
    tried_at: float = 0
    rest: float = 0


class Entry(Value):
    """The record of a prepared change that must be committed or, once it has a `refusal`, undone."""

    # The name of the folder in which each sandbox has prepared its part.
    attempt: str
    applied: dict[str, _Stored] = {}
    # What it applies for each member of the batch behind the leader, by plan.
    # "Riders" is the stored name for a batch's members other than its leader.
    riders: dict[str, dict[str, _Stored]] = {}
    # By sandbox, how to ask its source whether the apply reached it, should the host lose its own records.
    traces: dict[str, str] = {}
    # The digest of the attempt in the store, if another host could finish the apply.
    parcel: str | None = None
    # The resources whose sources may have been sent a change that could still arrive. Only `note_sent` changes this.
    sent: list[str] = []
    # Whether a worker has gone by that parcel, so that the first host's own records no longer tell how far it came.
    is_taken_over: bool = False
    # The conflicts that a refresh leaves in the sandboxes.
    conflicts: Error | None = None
    migration: Migrating | None = None
    # The ancestor that a child's apply changes in place of the sources, and the snapshot of it from just before.
    into: str | None = None
    saved: Checkpoint | None = None
    refusal: Error | None = None
    # A person has asked that what cannot be undone be left as it is.
    giving_up: bool = False

    @property
    def unfinished_migration(self) -> str | None:
        """Name the database whose migration outside a transaction has begun, and has not ended or been given up."""
        state = self.migration
        return state.resource if state and state.runs and not (state.is_done or self.refusal) else None


class Journal(Protocol):
    """One plan's journal. The entry is removed with the request's outcome, or by `close`."""

    def read(self) -> Entry | None: ...

    def send_attempt(self, attempt: str) -> str | None:
        """Put a prepared attempt in the store, and return its digest. Returns None if no other host could finish it."""

    def begin(self, entry: Entry, identities: Collection[str]) -> None:
        """Write the entry, which claims the resources. Raises Cancelled if a cancel came first."""

    def rewrite(self, entry: Entry) -> None: ...

    def check_ours(self) -> None:
        """Raise if another worker has taken the request up."""

    def note_sent(self, resource: str, *, is_sent: bool) -> None:
        """Add a resource to the entry's `sent`, or take it out. Raises as `check_ours` does."""

    def close(self) -> None:
        """Drop an entry that has been undone."""

    def holding(self, identities: Collection[str], *, shared: bool) -> AbstractContextManager[None]:
        """Keep other hosts off these sources until the entry claims them. Raises Busy."""

    def check_unclaimed(self, identities: Collection[str]) -> None:
        """Raise Busy if another plan's journal is open on one of these sources, or ResourceBlocked if it is stuck."""
