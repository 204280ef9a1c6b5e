"""Holds what database sandboxes have in common: their baselines, and knowing whether a merge has committed."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from planyard.errors import Conflict, SourceMoved
from planyard.events.values import Applied, Copying, Diff, Difference, Side
from planyard.sandbox import already_made
from planyard.sandbox.capabilities import AS_MADE, Contested, Forkable, Nestable, Refreshable, Revertible, Stackable
from planyard.sandbox.databases import findings, refresh, tokens
from planyard.sandbox.databases.diffs import row_lists
from planyard.sandbox.databases.findings import Outdated
from planyard.sandbox.databases.nesting import ROOT_ORIGIN, ROOT_START
from planyard.sandbox.databases.revert import CHANGESET, FROZEN_CHANGES, SHOWN, as_diff
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN, Change

# How long to wait for a lock or a server.
DEADLINE_SECONDS = 10
# A marker is a view or schema that is made inside the merge's transaction, so it exists exactly if that committed.
MARKER = "planyard_marker_"
ORIGIN, START = "origin", "start"
# An attempt has this file if it changes nothing.
NOTHING = "nothing"
# The folder in a leader's records in which its batches are stacked.
STACKS = "stacks"
INHERITED = "inherited-snapshots"


class _Commits(Protocol):
    def commit(self) -> None: ...


Transaction = TypeVar("Transaction", bound=_Commits)


class DatabaseSandbox(Contested, Refreshable, Revertible, Stackable, Forkable, Nestable, Generic[Transaction]):
    """A private copy of a database, which the plan reaches by a URL."""

    rank = 1

    @property
    def token(self) -> str:
        """The digits in the plan's names on the server."""
        # Never cached: an open that starts over removes the file, and its new copies must be found too.
        return tokens.of(self.site, self.name)

    @property
    def marker(self) -> str:
        return MARKER + self.token

    @property
    def committing(self) -> Path:
        """The file that is written before a merge commits. Without it the source has no marker, and is not asked."""
        return self.records / "committing"

    def note_commit(self) -> None:
        """Write `committing`, with the address of the ancestor's sandbox if the marker is to be there."""
        disk.write(self.committing, self.into.address.encode() if self.into else b"")

    @property
    def target(self) -> str:
        """The address of the database that the work is to land in: the source, or the sandbox of an ancestor."""
        return self.into.address if self.into else self.resource.source

    @property
    def around_setup(self) -> tuple[str, str]:
        """The names of the snapshots from before and after setup. A child has those of its family's first plan."""
        return (ROOT_ORIGIN, ROOT_START) if any(self.records.glob(f"{ROOT_START}.*")) else (ORIGIN, START)

    @property
    def current_start(self) -> str:
        """The name of the snapshot that the work is measured from. A refresh that changed nothing keeps the last."""
        return (self.records / f"{self.site.baseline}.measured-from").read_text() if self.site.baseline else START

    @property
    def has_frozen_changes(self) -> bool:
        return (self._frozen_changes / CHANGESET).exists()

    def aimed_at(self, source: str) -> Self:
        """Return a sandbox with the same records, whose work goes to a copy of the source at this address."""
        return type(self)(self.resource.model_copy(update={"source": source}), self.site)

    def origin_schema(self, start: str) -> Path:
        """Return the file with the schema that this start had before setup."""
        return self.records / ("origin.schema" if start == START else f"{start}.origin.schema")

    def check_room(self, more: int = 0) -> None:
        """Raise LimitExceeded if what the plan has stored, and so many bytes more, would pass its disk limit."""
        self.site.check_room(self.site.stored() + more, "the database")

    def create_from(self, original: Self, snapshot: str) -> None:
        names = {ORIGIN, START, original.current_start, *self.lineage(snapshot)}
        self.inherit(original, *(f"{name}.*" for name in names))
        self.note_inherited(names)
        self._create_as(original, snapshot)

    def note_inherited(self, snapshots: Collection[str]) -> None:
        """Note which snapshots were taken in another plan, and so have counters in that plan's ranges of ids."""
        disk.save(self.records / INHERITED, sorted(snapshots))

    def is_inherited(self, snapshot: str) -> bool:
        return (self.records / INHERITED).exists() and snapshot in disk.load(self.records / INHERITED, list[str])

    def before_setup(self) -> None:
        self.go_to(AS_MADE, self.around_setup[0])

    def after_setup(self) -> None:
        self.load(AS_MADE, lambda: None)
        self.discard(AS_MADE)

    def _restore(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        self.load(name, point_of_no_return)
        if self.is_inherited(name):
            self._spread_ids()

    def _create_as(self, original: Self, snapshot: str) -> None:  # noqa: ARG002
        """Make the database itself from a snapshot that has been inherited."""
        self.load(snapshot, lambda: None)

    def diff(self, attempt: Path, *, patch: bool) -> Diff:
        with row_lists.of(self.name):
            shown = self._differences(attempt)
        disk.remove(attempt)
        return as_diff(shown, patch=patch)

    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        self._save_before_replacing(present)
        disk.save(attempt / "snapshots", (present, target or START))

    def prepared_restore(self, attempt: Path) -> Change:
        return _Restoration(self._restore, attempt, *disk.load(attempt / "snapshots", tuple[str, str]))

    def prepare_refresh(self, attempt: Path, present: str, prefer: Side | None, *, reset: bool) -> Conflict | None:
        (self._save_before_replacing if reset else self.snapshot)(present)
        start, target, left = self.current_start, present, None
        fresh = f"{present}.base"
        warnings: list[str] = []
        self.discard(fresh)
        try:
            if self.resource.apply or reset:
                with self._refresh_copy(attempt) as copy:
                    warnings = refresh.make_start(copy, fresh, is_set_up=bool(self.into))
                    if self.into:
                        self._note_origin(fresh, self.into)
                    if not reset:
                        copy.merge_work(present, prefer)
                        copy.save(target := str(attempt.relative_to(self.records) / "refreshed"))
                start, target = fresh, fresh if reset else target
        except Conflict as conflict:
            left = refresh.unsettled(conflict, self, prefer)
        finally:
            if start != fresh:
                self.discard(fresh)
        disk.write(self.records / f"{present}.measured-from", start.encode())
        disk.save(attempt / "snapshots", (present, target))
        if warnings and not left:
            disk.save(self.records / f"{present}.warnings", warnings)
        else:
            disk.remove(self.records / f"{present}.warnings")
        return left

    def refresh_warnings(self, present: str) -> list[str]:
        saved = self.records / f"{present}.warnings"
        return disk.load(saved, list[str]) if saved.exists() else []

    @abstractmethod
    def are_alike(self, name: str, later: str) -> bool:
        """Say whether two snapshots have the same schema and rows."""

    def froze_as(self, name: str) -> bool:
        return self.are_alike(name, FROZEN)

    def freeze(self) -> bool:
        disk.remove(self._frozen_changes)
        disk.remove(self.records / STACKS)
        self.snapshot(FROZEN)
        self._frozen_changes.mkdir()
        has_changes = self._find_changes(self._frozen_changes)
        # A plan that lands in a batch has no attempt of its own, so its revert is made from these.
        disk.flush([*self._frozen_changes.rglob("*"), self._frozen_changes, self.records])
        return has_changes

    def prepare_apply(self, attempt: Path, message: str) -> Applied:  # noqa: ARG002
        if not self.has_frozen_changes:
            disk.write(attempt / NOTHING, b"")
            return Applied()
        with row_lists.of(self.name):
            shown = self._rehearse(self._frozen_changes, attempt)
        disk.write(attempt / SHOWN, Diff(changes=shown).model_dump_json().encode())
        return as_applied(shown, self._merge_warnings(attempt), self._left_out(self._frozen_changes, attempt))

    def prepared_apply(self, attempt: Path) -> Change:
        return _Merge(self, attempt)

    def merge(self, attempt: Path, point_of_no_return: Callable[[], None]) -> None:
        """Commit the prepared changes with the marker, unless it is there. Calls back just before COMMIT."""
        with self._transaction(attempt) as transaction:
            if self._make_marker(transaction):
                self._merge(transaction, attempt, "old", "new")
                point_of_no_return()
                transaction.commit()
            else:
                point_of_no_return()  # again, in case the disk has gone back to before the first time

    def unmerge(self, attempt: Path) -> None:
        """If the marker is there, commit the reverse changes and drop it. Waits out a transaction that is ending."""
        with self._transaction(attempt) as transaction:
            if not self._make_marker(transaction):
                self._unmake_marker(transaction)
                self._merge(transaction, attempt, "new", "old")
                transaction.commit()

    def finish_apply(self) -> None:
        if self.committing.exists():
            self.drop_marker(self.committing.read_text() or None)
            self.committing.unlink()

    def clean_up(self) -> None:
        self.finish_apply()

    def trace(self, attempt: Path) -> str | None:
        """Return the token in the name of the attempt's marker, for the journal to keep."""
        return self.token if (attempt / CHANGESET).exists() else "" if (attempt / NOTHING).exists() else None

    def has_landed(self, trace: str) -> bool:
        """Ask the source for the marker of an apply whose records are lost. Restores those that clean-up needs."""
        self.records.mkdir(parents=True, exist_ok=True)
        disk.write(self.records / tokens.FILE, trace.encode())
        self.note_commit()
        return self._has_marker()

    @abstractmethod
    def load(self, name: str, point_of_no_return: Callable[[], None]) -> None:
        """Replace the sandbox's content with a snapshot. Until the callback is called, nothing has changed."""

    @abstractmethod
    def discard(self, start: str) -> None:
        """Remove what a refresh has saved of a start that did not come into force."""

    @abstractmethod
    def drop_marker(self, sandbox: str | None) -> None:
        """Remove the marker, if it is there, from the source or else the sandbox at this address, which may be gone."""

    @abstractmethod
    def _spread_ids(self) -> None:
        """Move the sandbox's counters into its own ranges of ids."""

    @abstractmethod
    def _note_origin(self, start: str, ancestor: Self) -> None:
        """Save what an apply to the real source must know of a start that was copied from an ancestor's sandbox."""

    @property
    def _copying(self) -> Copying | None:
        """How much of the source a copy has. An ancestor's sandbox is copied whole, as it is."""
        return None if self.into else self.resource.copying_for(gate=self.site.is_for_gate)

    @property
    def _frozen_changes(self) -> Path:
        return self.records / FROZEN_CHANGES

    def _save_before_replacing(self, present: str) -> None:
        self.snapshot(present)

    def _merge_warnings(self, attempt: Path) -> list[str]:  # noqa: ARG002
        """Say what the user should know of the merge that `_rehearse` has just prepared."""
        return []

    @abstractmethod
    def _differences(self, scratch: Path) -> list[Difference]:
        """Describe the changes from the current start to the sandbox as it is now."""

    @abstractmethod
    def _find_changes(self, folder: Path) -> bool:
        """Save the changeset from the current start to `FROZEN`, if there is any. Refuses what cannot be carried."""

    @abstractmethod
    def _rehearse(self, changes: Path, attempt: Path) -> list[Difference]:
        """Save a copy of that changeset, fitted to the source, and merge it in a transaction that is rolled back.

        Only the source itself can tell whether its constraints hold.
        """

    @abstractmethod
    def _left_out(self, changes: Path, attempt: Path) -> dict[str, list[int]]:
        """Return, by table, the positions of the deletions that `_rehearse` left out, as the source had made them."""

    @abstractmethod
    def _refresh_copy(self, attempt: Path) -> AbstractContextManager[refresh.RefreshCopy]:
        """Copy the source as it is now, and remove the copy when the block ends."""

    @abstractmethod
    def _transaction(self, attempt: Path) -> AbstractContextManager[Transaction]:
        """Begin a transaction on the source, which is rolled back unless it is committed."""

    @abstractmethod
    def _has_marker(self) -> bool:
        """Look for the marker in the source, once any transaction that is making it has ended."""

    @abstractmethod
    def _make_marker(self, transaction: Transaction, /) -> bool:
        """Make the marker in this transaction. Returns False if it is there already."""

    @abstractmethod
    def _unmake_marker(self, transaction: Transaction, /) -> None: ...

    @abstractmethod
    def _merge(self, transaction: Transaction, attempt: Path, before: str, after: str, /) -> None:
        """Take the source from one side of the attempt's changeset, "old" or "new", to the other."""


def as_applied(shown: list[Difference], warnings: list[str], left_out: Mapping[str, Sequence[int]]) -> Applied:
    """Sum up a plan's fitted changes as the result of its apply."""
    more = {"warnings": _warn_of_dropped_tables(shown) + warnings, "already_made": already_made.encode(left_out)}
    return findings.applied(shown).model_copy(update=more)


def _warn_of_dropped_tables(shown: list[Difference]) -> list[str]:
    """Name the tables that go with rows in them. A sandbox that was emptied in place looks like any other work."""
    gone = {each.path for each in shown if each.kind == "deleted"}
    dropped = [
        f"{each.table} ({each.rows.removed:,} {'row' if each.rows.removed == 1 else 'rows'})"
        for each in shown
        if each.rows and f"table {each.table}" in gone
    ]
    return [f"the plan drops tables that hold data: {', '.join(dropped)}"] if dropped else []


@dataclass(frozen=True)
class _Merge:
    sandbox: DatabaseSandbox[Any]
    attempt: Path

    def commit(self) -> None:
        if (self.attempt / NOTHING).exists():
            return
        try:
            self.sandbox.merge(self.attempt, self.sandbox.note_commit)
        except Outdated as error:
            raise SourceMoved("its rows keep changing", hint="apply again when the database is quieter") from error

    def undo(self) -> None:
        if self.sandbox.committing.exists():
            self.sandbox.unmerge(self.attempt)
            self.sandbox.committing.unlink()

    def abandon(self) -> None:
        self.sandbox.finish_apply()


@dataclass(frozen=True)
class _Restoration:
    load: Callable[[str, Callable[[], None]], None]
    attempt: Path
    present: str
    target: str

    def commit(self) -> None:
        if self.target != self.present:
            self.load(self.target, lambda: disk.write(self.attempt / "restoring", b""))

    def undo(self) -> None:
        if (self.attempt / "restoring").exists():
            self.load(self.present, lambda: None)
            (self.attempt / "restoring").unlink()

    def abandon(self) -> None:
        """Do nothing, as a restoration holds no lock and no temporary name."""
