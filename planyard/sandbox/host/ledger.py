"""Defines the ledger in which a fleet's hosts note the ranges of ids that their plans hold in a database."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol


@dataclass
class Page:
    """What the ledger has on one source, as one plan sees it. A range is known by its table and its first id."""

    # The ranges of the other plans.
    taken: set[tuple[str, int]] = field(default_factory=set)
    has_other_open_plans: bool = False
    own: set[tuple[str, int]] = field(default_factory=set)

    def hold(self, ranges: Mapping[str, Collection[int]]) -> None:
        self.own |= {(table, start) for table, starts in ranges.items() for start in starts}


class Ledger(Protocol):
    """The ranges of all plans, by source."""

    def page(self, plan: str, source: str) -> AbstractContextManager[Page]:
        """Give a source's page, and save what the plan holds when the block ends. All hosts wait, so be quick."""
