"""Keeps what an apply changed in a database: the differences to show, and a changeset that needs no snapshot."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from planyard.errors import Conflict
from planyard.events import extent
from planyard.events.values import Applied, Diff, Difference
from planyard.sandbox import already_made
from planyard.sandbox.databases.diffs import row_lists
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Sandbox

# These files are in an attempt, and in the kept folder. Neither is there if nothing changes.
# An attempt that has the changes of other plans too lacks the second.
CHANGESET, SHOWN = "changeset", "shown.json"
# The folder in a plan's records with its frozen changeset, before that is fitted to the source.
FROZEN_CHANGES = "frozen.changes"


def as_diff(shown: list[Difference], *, patch: bool) -> Diff:
    """Return the differences as a Diff, without their patches and rows unless `patch` is set."""
    without = {"patch": None, "row_changes": None}
    return Diff(changes=shown if patch else [each.model_copy(update=without) for each in shown])


@dataclass(frozen=True)
class LandedChanges(ABC):
    """The changes of one apply, kept in `folder`. `sandbox` belongs to the applied plan or to one that reverts it."""

    sandbox: Sandbox
    folder: Path
    applied: Applied

    def keep(self) -> None:
        frozen = self.sandbox.records / FROZEN_CHANGES
        if shown := next(self.sandbox.attempts.glob(f"*/{SHOWN}"), None):
            disk.write(self.folder / SHOWN, shown.read_bytes())
            self._keep_changes(shown.parent)
        elif (frozen / CHANGESET).exists():  # it landed in a batch, or from another host
            attempt = self.sandbox.scratch()
            self._fit_as_landed(frozen, attempt, already_made.decode(self.applied.already_made))
            self._keep_changes(attempt)
            changes = self._differences(self.sandbox.scratch())
            disk.write(self.folder / SHOWN, Diff(changes=changes).model_dump_json().encode())

    def diff(self, *, patch: bool) -> Diff:
        if self._is_empty:
            return Diff(changes=[])
        shown = Diff.model_validate_json((self.folder / SHOWN).read_bytes()).changes
        # Earlier versions saved rows without their columns.
        if extent.current() == extent.USUAL and all(each.columns is not None for each in shown if each.table):
            return as_diff(shown, patch=patch)
        with TemporaryDirectory(prefix="planyard-diff-") as scratch, row_lists.of(self.sandbox.name):
            return as_diff(self._differences(Path(scratch)), patch=patch)

    def create(self) -> list[str]:
        warnings = self.sandbox.create()
        if not self._is_empty:
            with self._reverting() as scratch:
                self._force_rows(scratch)
        return warnings

    def take_back(self) -> None:
        if not self._is_empty:
            with self._reverting() as scratch:
                self._merge_backwards(scratch)

    @abstractmethod
    def _fit_as_landed(self, frozen: Path, attempt: Path, left_out: Mapping[str, Sequence[int]]) -> None:
        """Save the frozen changeset in `attempt`, without the deletions that the source had made too."""

    @abstractmethod
    def _keep_changes(self, attempt: Path) -> None:
        """Copy the attempt's changeset to the folder, with all that it needs of the snapshots."""

    @abstractmethod
    def _differences(self, scratch: Path) -> list[Difference]:
        """Describe the kept changeset anew, as what was saved for showing has only the first rows."""

    @abstractmethod
    def _force_rows(self, scratch: Path) -> None:
        """Put the rows as they landed in the sandbox and its origin, so that the apply meets any later change."""

    @abstractmethod
    def _merge_backwards(self, scratch: Path) -> None:
        """Merge the reverse of the kept changeset into the sandbox."""

    @property
    def _is_empty(self) -> bool:
        return not (self.folder / SHOWN).exists()

    @contextmanager
    def _reverting(self) -> Iterator[Path]:
        scratch = self.sandbox.scratch()
        try:
            yield scratch
        except Conflict as error:
            error.hint = "later changes to the database stand in the way; revert those first, or undo it in a new plan"
            raise
        finally:
            disk.remove(scratch)
