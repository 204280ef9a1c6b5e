"""Stacks the frozen work of several plans, in order, on the sources that they share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from planyard.errors import Conflict, PlanyardError
from planyard.events.values import Applied, SandboxRef
from planyard.sandbox.capabilities import CannotFollow, Stack, Stackable
from planyard.sandbox.host.site import Site
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.journal import Entry
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each, explain
from planyard.sandbox.single_stack import SingleStack, stack_on

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class Member:
    """A plan whose sandboxes are frozen for a batch. `changed` are the sandboxes that have something to carry."""

    manager: SandboxManager
    message: str
    changed: list[Sandbox]

    @property
    def plan(self) -> str:
        return self.manager.site.plan

    @property
    def can_follow(self) -> bool:
        """Say whether it can join another plan's batch, for which every sandbox that it changed must be `Stackable`."""
        return all(isinstance(sandbox, Stackable) for sandbox in self.changed)

    def counterpart(self, sandbox: Sandbox) -> Sandbox:
        """Return this plan's sandbox on the same source as another plan's."""
        return next(own for own in self.manager.landing if own.identity == sandbox.identity)


class Batch:
    """Plans on the same sources, with one stack of their work on each. It changes no source.

    It begins with the leader alone, and raises Conflict if that does not merge. Resources go by the leader's names.
    """

    def __init__(self, leader: Member) -> None:
        self.leader, self._manager = leader, leader.manager
        # What the outcome says of each database with a `migrate`, unless that runs on its source.
        self.unmigrated: dict[str, Applied] = {}
        # Whether a plan has come that cannot join, and that no later one may pass.
        self.is_closed = False
        self._start()

    @property
    def plans(self) -> list[str]:
        return [member.plan for member in self._members]

    @property
    def source_version(self) -> str:
        """Name the state of the sources that the work is stacked on."""
        return " ".join(stack.source_version for stack in self._stacks.values())

    @property
    def has_exact_version(self) -> bool:
        """Say whether `source_version` stands for all that gate sandboxes are made from. A database has no version."""
        has_scratch_copies = len(self._stacks) < len(self._manager.sandboxes)
        return not has_scratch_copies and all(stack.source_version for stack in self._stacks.values())

    def version_after(self, entry: Entry) -> str | None:
        """Return the `source_version` that the batch has left, which is known only if each source is a branch."""
        last = self._members[-1]
        applied = entry.riders.get(last.plan, entry.applied)
        tips = [applied[last.counterpart(own).name].after or "" for own in self._manager.applicable]
        return " ".join(tips) if all(tips) else None

    def stack(self, members: Sequence[Member]) -> dict[str, PlanyardError]:
        """Add each of these plans that merges. Returns, by plan, the errors of those that would not merge alone either.

        A plan that clashes only with one ahead of it is left out with no error, as that one may never land.
        """
        refusals = {}
        for member in members:
            if self.is_closed:
                break
            try:
                self._add(member)
            except CannotFollow as cause:
                log.info("a plan must lead the next batch", member=member.plan, cause=cause.message)
                self.is_closed = True
            except PlanyardError as cause:
                log.info("a plan does not fit on those ahead of it", member=member.plan, cause=cause.message)
                try:
                    member.manager.rehearse_all(member.message)
                except PlanyardError as error:
                    refusals[member.plan] = error
        return refusals

    def restack(self) -> dict[str, PlanyardError]:
        """Stack the same plans on the sources as they are now. Returns what `stack` does."""
        behind = self._members[1:]
        self._start()
        return self.stack(behind)

    def keep_first(self, count: int) -> None:
        del self._members[count:]

    def has_moved(self) -> bool:
        """Say whether a source has moved since the work was stacked on it."""
        return any(stack.has_moved() for stack in self._stacks.values())

    def changes_anything(self) -> bool:
        return any(self.changes(own.name, len(self._members)) for own in self._manager.applicable)

    def changes(self, name: str, count: int) -> bool:
        """Say whether the first `count` plans would change a resource."""
        [own] = [sandbox for sandbox in self._manager.applicable if sandbox.name == name]
        # A stack for several plans has merged them, so it also knows of work that is in no file, as in git's index.
        may_change = not isinstance(self._stacks[name], SingleStack) or own in self.leader.changed
        return may_change and self._stacks[name].changes_anything(count)

    def changed_paths(self, name: str, count: int) -> Collection[bytes]:
        """List the files that the first `count` plans would change in a resource."""
        return self._stacks[name].changed_paths(count)

    def rehearse(self) -> None:
        """Prepare the whole change in scratch folders, only to raise any conflict that a commit would meet."""
        each(self._manager.applicable, lambda sandbox: self.prepare(sandbox, sandbox.scratch()))

    def lay_out(self, count: int) -> tuple[Site, dict[str, SandboxRef]]:
        """Make sandboxes that hold what the first `count` plans would land, for the caller to remove."""

        def lay_out(throwaway: Sandbox) -> SandboxRef:
            if stack := self._stacks.get(throwaway.name):
                return stack.lay_out(count, throwaway)
            # Nothing of a scratch copy lands.
            [scratch] = [sandbox for sandbox in self._manager.sandboxes if sandbox.name == throwaway.name]
            return stack_on(scratch).lay_out(0, throwaway)

        for_gate = self._manager.new_gate_sandboxes()
        refs = each(for_gate.sandboxes, lay_out)
        for_gate.redirect_all(refs)
        return for_gate.site, refs

    def names_of(self, sandbox: Sandbox) -> dict[str, str]:
        """Return the name that each plan has for the source of one of the leader's sandboxes."""
        return {member.plan: member.counterpart(sandbox).name for member in self._members}

    def prepare(self, sandbox: Sandbox, attempt: Path) -> list[Applied]:
        """Prepare the change to the source of one of the leader's sandboxes, and return each plan's part in it."""
        return self._stacks[sandbox.name].prepare(len(self._members), attempt)

    def journal_fields(self, prepared: dict[str, list[Applied]]) -> dict[str, Any]:
        """Sort what `prepare` returned for each resource by plan, as fields of the journal's entry."""
        by_plan = {
            member.plan: {member.counterpart(own).name: prepared[own.name][place] for own in self._manager.applicable}
            for place, member in enumerate(self._members)
        }
        for own in self._manager.migrating:
            for plan, name in self.names_of(own).items():
                by_plan[plan][name] = self.unmigrated.get(own.name, Applied())
        return {"applied": by_plan.pop(self.leader.plan), "riders": by_plan}

    def _start(self) -> None:
        self._stacks: dict[str, Stack] = each(self._manager.applicable, stack_on)
        self._members: list[Member] = []
        self.is_closed = False
        try:
            self._add(self.leader)
        except Conflict:
            self._manager.rehearse_all(self.leader.message)  # which names the conflicts of every resource
            raise

    def _add(self, member: Member) -> None:
        count = len(self._members)
        for own in self._manager.applicable:
            stack, theirs = self._stacks[own.name], member.counterpart(own)
            if count and isinstance(stack, SingleStack) and theirs in member.changed:
                raise CannotFollow(f"the strategy {own.resource.strategy} lands one plan's changes at a time")
            try:
                stack.add(count, theirs, member.message)
            except (PlanyardError, OSError) as error:
                raise explain(error, own.name)  # noqa: B904 - the same error, with its resource
        self._members.append(member)
