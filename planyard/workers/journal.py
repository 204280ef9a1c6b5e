"""The sandboxes' journal, kept in the state database."""

from collections.abc import Collection

from planyard.errors import ResourceBlocked
from planyard.plans.assignment import Assignment
from planyard.sandbox.journal import Entry
from planyard.sandbox.locks import Busy


class SqlJournal:
    """Implements `sandbox.journal.Journal`."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def read(self) -> Entry | None:
        entry = self._assignment.journal()
        return None if entry is None else Entry.model_validate(entry | {"giving_up": self._assignment.is_given_up()})

    def begin(self, entry: Entry, identities: Collection[str]) -> None:
        self._assignment.open_journal(entry.model_dump(mode="json"), identities)

    def rewrite(self, entry: Entry) -> None:
        self._assignment.rewrite_journal(entry.model_dump(mode="json"))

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
