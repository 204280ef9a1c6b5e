"""Stacks the rows of several plans on one database, so that they land as one change.

Each plan's work is fitted to the source as the plans ahead of it would leave it, and so meets the conflicts that it
would meet if they had landed. The fitted parts are then combined into one changeset, which commits like any other.
"""

import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from planyard.errors import Conflict, PlanyardError, Unavailable
from planyard.events.values import Applied, SandboxRef
from planyard.sandbox.capabilities import CannotFollow
from planyard.sandbox.databases.sandbox import STACKS, DatabaseSandbox
from planyard.sandbox.host import disk
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.single_stack import SingleStack


@dataclass(frozen=True)
class Part:
    """One plan's changes, fitted to those ahead of it. `folder` has their changeset."""

    sandbox: DatabaseSandbox[Any]
    folder: Path
    applied: Applied


class RowStack(ABC):
    """A `Stack` of changes to a database. While only the leader has any, they take the way of a plan that is alone.

    A database in use never stands still, so its writes outdate no gate. They are met when the change is prepared.
    """

    source_version = ""

    def __init__(self, leader: DatabaseSandbox[Any]) -> None:
        self._leader, self._alone = leader, SingleStack(leader)
        self._plans: list[DatabaseSandbox[Any]] = []
        # These are of the first so many plans that have changes. The others are fitted when they are needed.
        self._parts: list[Part] = []

    def add(self, count: int, sandbox: Sandbox, message: str) -> None:
        plan, ahead = cast("DatabaseSandbox[Any]", sandbox), self._changing(count)
        del self._plans[count:], self._parts[len(ahead) :]
        if not count:
            self._alone.add(count, plan, message)
        elif plan.has_frozen_changes:
            self._check_can_follow(ahead, plan)
            try:
                parts = self._fitted(count)
            except PlanyardError as error:
                raise CannotFollow(f"the plans ahead of it do not fit the source ({error.message})") from error
            try:
                self._parts.append(self._part(parts, plan))
            except Unavailable as error:  # each later plan might wait as long, while the leader waits for them all
                raise CannotFollow(error.message) from error
        self._plans.append(plan)

    def has_moved(self) -> bool:
        return False

    def changes_anything(self, count: int) -> bool:
        return bool(self._changing(count))

    def changed_paths(self, count: int) -> Collection[bytes]:  # noqa: ARG002
        return ()

    def lay_out(self, count: int, throwaway: Sandbox) -> SandboxRef:
        if self._is_alone(count):
            return self._alone.lay_out(min(count, 1), throwaway)
        throwaway.create()
        aimed, attempt = self._leader.aimed_at(throwaway.address), throwaway.scratch()
        self._prepare_for(aimed, count, attempt)
        aimed.prepared_apply(attempt).commit()
        aimed.finish_apply()
        return throwaway.ref()

    def prepare(self, count: int, attempt: Path) -> list[Applied]:
        if self._is_alone(count):
            return self._alone.prepare(count, attempt)
        applied = {part.sandbox: part.applied for part in self._prepare_for(self._leader, count, attempt)}
        return [applied.get(plan, Applied()) for plan in self._plans[:count]]

    @abstractmethod
    def _fit(self, ahead: Sequence[Part], plan: DatabaseSandbox[Any], folder: Path) -> Applied:
        """Save the plan's changeset in the folder, fitted to the source with these parts in it. Raises Conflict."""

    @abstractmethod
    def _combine(self, parts: Sequence[Part], aimed: DatabaseSandbox[Any], attempt: Path) -> None:
        """Prepare the parts as one change to the source of `aimed`. Raises Conflict unless they fit it as they are."""

    def _check_can_follow(self, ahead: Sequence[DatabaseSandbox[Any]], plan: DatabaseSandbox[Any]) -> None:  # noqa: B027
        """Raise CannotFollow unless the engine can combine the plan's changes with those of these plans."""

    def _forget_source(self) -> None:
        """Have the plans fitted again, to the source as it is then."""
        self._parts.clear()

    def _prepare_for(self, aimed: DatabaseSandbox[Any], count: int, attempt: Path) -> list[Part]:
        try:
            self._combine(parts := self._fitted(count), aimed, attempt)
        except Conflict:
            # The source may only have deleted what a plan deletes too, which changes that plan's part.
            self._forget_source()
            for made in list(attempt.iterdir()):
                disk.remove(made)
            self._combine(parts := self._fitted(count), aimed, attempt)
        return parts

    def _changing(self, count: int) -> list[DatabaseSandbox[Any]]:
        return [plan for plan in self._plans[:count] if plan.has_frozen_changes]

    def _is_alone(self, count: int) -> bool:
        return not any(plan.has_frozen_changes for plan in self._plans[1:count])

    def _fitted(self, count: int) -> list[Part]:
        plans = self._changing(count)
        for plan in plans[len(self._parts) :]:
            self._parts.append(self._part(self._parts, plan))
        return self._parts[: len(plans)]

    def _part(self, ahead: Sequence[Part], plan: DatabaseSandbox[Any]) -> Part:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return Part(plan, folder, self._fit(ahead, plan, folder))

    @cached_property
    def _folder(self) -> Path:
        """The stack's own folder, which goes with it. After a crash, the leader's next freeze removes it."""
        folder = tempfile.mkdtemp(dir=disk.make_folder(self._leader.records / STACKS))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
