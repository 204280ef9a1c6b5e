"""Defines `Plan`, through which a program works with one plan."""

import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from planyard import row_pieces
from planyard.client import approving, comparing, outcome_warnings, waiting
from planyard.client.comparing import Compared, Paths
from planyard.client.connection import Connection
from planyard.client.rows import RowChange, RowPage, TableRows
from planyard.client.values import Captured, Checkpoint, Diff, Environment, Sandbox
from planyard.client.waiting import Result, Ticket
from planyard.errors import NotFound, PlanyardError
from planyard.escapes import visible
from planyard.home import Home
from planyard.transport import Json, Refused

log = logging.getLogger("planyard")

# The outcomes of an apply, a dry run, a push and a cancel.
_ENDINGS = {"PLAN_APPLIED", "PLAN_DRY_RUN_PASSED", "PLAN_PUSHED", "PLAN_CLEANED_UP", "PLAN_RETAINED"}


@contextmanager
def unwrapping_refusals(plan: "PlanView | None" = None) -> Iterator[None]:
    """Turn a Refused into the PlanyardError that it carries, and update `plan` from the yard's answer."""
    try:
        yield
    except Refused as refusal:
        if plan and refusal.plan and refusal.plan["id"] == plan.id:
            plan.data.update(refusal.plan)
        refusal.error.plan = refusal.plan["id"] if refusal.plan else None
        raise refusal.error from None


class PlanView:
    """A plan's state as the last call on it left it. `data` is its JSON."""

    def __init__(self, data: Json) -> None:
        self.data = data
        # The warnings of `open` or of the last `refresh`, then those of the last apply, dry run, push or cancel.
        self.warnings: list[str] = []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.state}>"

    def __getitem__(self, resource: str) -> Sandbox:
        if resource not in self.data["sandboxes"]:
            hint = f"its resources are {', '.join(self.data['sandboxes'])}"
            raise NotFound(f"plan {self.id} has no resource {resource!r}", hint=hint)
        return self.sandboxes[resource]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sandboxes)

    @property
    def id(self) -> str:
        return str(self.data["id"])

    @property
    def state(self) -> str:
        return str(self.data["state"])

    @property
    def host(self) -> str:
        return str(self.data["host"])

    @property
    def title(self) -> str | None:
        return self.data["title"] and str(self.data["title"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.data["labels"])

    @property
    def parent(self) -> str | None:
        """Return the id of the plan that this is a child of, if it is one."""
        return self.data.get("parent")

    @property
    def applied_into(self) -> str | None:
        """Return the id of the ancestor that this child's work went into, unless that went to the sources."""
        return self.data.get("applied_into")

    @property
    def needs_approval(self) -> bool:
        return bool(self.data.get("needs_approval"))

    @property
    def approval(self) -> dict[str, Any] | None:
        """Return the newest approval, with its `checkpoint`, `by` and `at`."""
        return self.data.get("approval")

    @property
    def sandboxes(self) -> dict[str, Sandbox]:
        return {name: Sandbox._read(each) for name, each in self.data["sandboxes"].items()}

    @property
    def ports(self) -> dict[str, int]:
        return dict(self.data.get("ports", {}))

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint._read(each) for each in self.data["checkpoints"]]

    @property
    def error(self) -> PlanyardError | None:
        """Return the error with which the plan's last request failed, if it did."""
        if not self.data["error"]:
            return None
        error = PlanyardError.from_json(self.data["error"])
        error.plan = self.id
        return error


class Plan(PlanView):
    """A plan in a yard. Each method waits for its outcome, and raises a `PlanyardError` for a failure."""

    def __init__(self, connection: Connection, data: Json) -> None:
        super().__init__(data)
        self._connection = connection
        self._was_cancelled_here = False
        self._ending_warnings: list[str] = []

    def reload(self) -> None:
        """Read the plan's state from the yard again."""
        with unwrapping_refusals(self):
            self.data.update(self._connection.plan(self.id))

    @overload
    def checkpoint(self, name: str | None = None) -> Checkpoint: ...

    @overload
    def checkpoint(self, name: str | None = None, *, if_changed: bool) -> Checkpoint | None: ...

    def checkpoint(self, name: str | None = None, *, if_changed: bool = False) -> Checkpoint | None:
        """Save every sandbox. With `if_changed`, return None instead if nothing differs from the newest checkpoint."""
        # A fleet's server may be too old to know the field.
        request = {"if_changed": True} if if_changed else {}
        outcome = self._await_outcome(self._ask("checkpoints", wait_briefly=True, name=name, **request)).outcome
        return Checkpoint._read(outcome["data"]["checkpoint"]) if outcome["type"] == "CHECKPOINT_CREATED" else None

    def rollback(self, checkpoint: Checkpoint | str | None = None, *, only: Paths | None = None) -> Checkpoint:
        """Restore every sandbox, or `only` some paths, to a checkpoint or to the start.

        Returns the checkpoint that undoes this.
        """
        outcome = self._do("rollback", checkpoint=_named(checkpoint), **comparing.only(only))
        if only is not None:
            self._note_ending(outcome["warnings"])
        return Checkpoint._read(outcome["saved"])

    def refresh(self, *, prefer: Literal["source", "plan"] | None = None, reset: Sequence[str] = ()) -> Checkpoint:
        """Bring in the sources' newer changes. Raises Conflict if some are left in the sandboxes to settle."""
        names = [reset] if isinstance(reset, str) else list(reset)
        outcome = self._do("refresh", prefer=prefer, reset=names)
        self.warnings[:] = outcome.get("warnings", [])  # in place, as an AsyncPlan shares the list
        return Checkpoint._read(outcome["saved"])

    def diff(self, *, patch: bool = True, whole: bool = False, **compared: Unpack[Compared]) -> dict[str, Diff]:
        """Return, by resource, what an apply would carry over or what it did.

        `whole` includes what is usually cut short.
        `since`, `to` and `against` choose other sides, and `only` some paths.
        """
        with unwrapping_refusals(self):
            found = self._connection.diff(self.id, patch=patch, whole=whole, **comparing.query(compared))
        return {name: Diff._read(each) for name, each in found["resources"].items()}

    def diff_rows(
        self,
        table: str | None = None,
        *,
        resource: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        page_bytes: int | None = None,
        **compared: Unpack[Compared],
    ) -> RowPage:
        """Return a page of the diff's changed rows. Pass its `next_cursor` for the next."""
        wanted = {"table": table, "resource": resource, **comparing.query(compared)}
        with unwrapping_refusals(self):
            page = self._connection.rows(self.id, cursor=cursor, limit=limit, page_bytes=page_bytes, **wanted)
        return RowPage._read(page)

    def changed_rows(
        self,
        table: str | None = None,
        *,
        resource: str | None = None,
        dry_run: bool = False,
        **compared: Unpack[Compared],
    ) -> Iterator[tuple[TableRows, RowChange]]:
        """Yield every changed row, whole, with its table: those of the diff, or those that a dry run finds."""
        wanted = {"table": table, "resource": resource, **comparing.query(compared)}
        with unwrapping_refusals(self):
            page = self._do("dry-run", rows=wanted)["rows"] if dry_run else self._connection.rows(self.id, **wanted)
            for found, row in row_pieces.whole_rows(self._connection.row_pages(self.id, page)):
                if row is None:
                    heading = TableRows._read(found | {"row_changes": []})
                else:
                    yield heading, RowChange._read(row)

    def dry_run(self, *, expect: Checkpoint | str | None = None) -> dict[str, Any]:
        """Raise the conflicts that an apply would meet now, or return what it would change."""
        return dict(self._do("dry-run", expect=_named(expect))["applied"])

    def approve(self, checkpoint: Checkpoint | str | None = None, *, expect: Checkpoint | str | None = None) -> None:
        """Let the work land as it is now, or at a checkpoint. `expect` names one that must still be the present."""
        approving.check_caller(Home.locate())
        self._do("approve", checkpoint=_named(checkpoint), expect=_named(expect))

    def apply(
        self,
        message: str | None = None,
        *,
        expect: Checkpoint | str | None = None,
        stop: bool = False,
        wait: bool = True,
    ) -> None:
        """Change every source or none. Returns at `PLAN_APPLIED`, or without `wait` once the request is stored."""
        self._do("apply", wait=wait, message=message, expect=_named(expect), stop=stop)

    def push(
        self,
        *,
        branch: str | None = None,
        remote: str | None = None,
        message: str | None = None,
        expect: Checkpoint | str | None = None,
    ) -> dict[str, Any]:
        """Publish the git work for review. Returns the remote, branch and commit, by resource."""
        return dict(self._do("push", branch=branch, remote=remote, message=message, expect=_named(expect))["pushed"])

    def cancel(self, *, keep: bool = False, reason: str | None = None, wait: bool = True) -> None:
        """Stop the plan's commands, discard its changes and clean up."""
        self._do("cancel", wait=wait, keep=keep, reason=reason)

    def revert(self, *, apply: bool = True, skip: Sequence[str] = ()) -> "Plan":
        """Undo this applied plan, as a new plan. If that one's apply fails, the error's `plan` names it.

        The resources in `skip` stay as they are. A database that the plan's `migrate` changed must be among them.
        """
        names = [skip] if isinstance(skip, str) else list(skip)
        with unwrapping_refusals():
            ticket = waiting.submit(self._connection, self.id, "revert", {"skip": names} if names else {})
        reverting = Plan(self._connection, ticket.receipt["plan"])
        reverting._await_outcome(ticket)
        if apply:
            reverting.apply()
        return reverting

    def fork(
        self,
        checkpoint: Checkpoint | str | None = None,
        *,
        count: int = 1,
        only: Paths | None = None,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list["Plan"]:
        """Open independent plans with this one's work, or `only` some paths of it, as it is now or at a checkpoint.

        If one cannot be opened, the others are cancelled.
        """
        request = {"checkpoint": _named(checkpoint), "count": count, "title": title, "labels": dict(labels or {})}
        with unwrapping_refusals(self):
            tickets = waiting.fork(self._connection, self.id, request | comparing.only(only))
        forks = [Plan(self._connection, ticket.receipt["plan"] or {"id": None}) for ticket in tickets]
        try:
            for fork, ticket in zip(forks, tickets, strict=True):
                fork.warnings = fork._await_outcome(ticket).outcome["data"]["warnings"]
                for warning in fork.warnings:
                    log.warning("plan %s: %s", fork.id, visible(warning))
        except PlanyardError as error:
            # Without a plan it is the yard that fails, or the caller who has stopped waiting.
            for fork in [each for each in forks if each.data["id"] and error.plan]:
                fork.cancel()
            raise
        return forks

    def move(self, host: str | None = None, *, stop: bool = False) -> None:
        """Make the sandboxes on another host of a fleet: as they are, or from the newest checkpoint if theirs is lost.

        `stop` first ends the plan's commands.
        """
        self._note_ending(self._do("move", host=host, stop=stop)["warnings"])

    def resolve(self) -> None:
        """Give up on the request that the plan is stuck in. `error` then says what is left partly changed."""
        self._do("resolve")

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the plan has no request or clean-up pending. Raises the error of its last request, or TimedOut."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with unwrapping_refusals(self):
            ticket = waiting.latest(self._connection, self.id, deadline)
        self._await_outcome(ticket, deadline)

    def logs(self, last: int = 20) -> list[dict[str, Any]]:
        """Return the last runs of the plan's gates, oldest first."""
        with unwrapping_refusals(self):
            return self._connection.logs(self.id, last)

    def commands(self, last: int = 20) -> list[dict[str, Any]]:
        """Return the last commands that ran in the plan, oldest first, with the end of their output."""
        with unwrapping_refusals(self):
            return self._connection.commands(self.id, last)

    def environment(self) -> Environment:
        """Return the folder, variables and mounts that a command needs to run in the plan."""
        with unwrapping_refusals(self):
            return Environment._read(self._connection.environment(self.id, mounts=True))

    def run(self, /, command: Sequence[str | os.PathLike[str]], **options: Any) -> "subprocess.CompletedProcess[Any]":  # noqa: ANN401
        """Run a command as `planyard exec` does, with the options of `subprocess.run`.

        An apply sees the command, and a cancel stops it.
        """
        if isinstance(command, str):
            raise TypeError("the command is a list of words; for a shell, pass ['sh', '-c', text]")
        given = options.pop("env", None)
        variables = {**(os.environ if given is None else given), **self._connection.endpoint.variables}
        return subprocess.run([*self._launcher(), *command], env=variables, **options)  # noqa: PLW1510 - `check` is the caller's

    def capture(self, command: str, *, stdin: str = "", timeout: float = 120, limit: int = 16_000) -> Captured:
        """Run a shell command as `planyard exec` does, and return its status and at most `limit` bytes of its output.

        After `timeout` seconds it is ended, with all that it started.
        """
        from planyard.client import capturing  # slow to import

        variables = {**os.environ, **self._connection.endpoint.variables}
        given = stdin.encode(errors="backslashreplace")
        try:
            return capturing.capture(self._launcher(), variables, command, given=given, timeout=timeout, limit=limit)
        except PlanyardError as error:
            # A refusal by `exec` is only text. If the plan's state is the cause, this raises it with its code.
            self.environment()
            error.plan = self.id
            raise

    def _own_folder(self) -> Path:
        """Return the folder that holds the plan's sandboxes and all else of it, on its host."""
        with unwrapping_refusals(self):
            return Path(self._connection.environment(self.id)["register"]).parent

    def _launcher(self) -> list[str]:
        return [sys.executable, "-P", "-m", "planyard", "exec", self.id, "--"]

    def _ask(self, action: str, *, wait_briefly: bool = False, **request: object) -> Ticket:
        with unwrapping_refusals(self):
            ticket = waiting.submit(self._connection, self.id, action, request, until="done", wait_briefly=wait_briefly)
        self.data.update(ticket.receipt["plan"])
        self._was_cancelled_here |= action == "cancel"
        return ticket

    def _do(self, action: str, *, wait: bool = True, **request: object) -> Json:
        ticket = self._ask(action, wait_briefly=wait, **request)
        return self._await_outcome(ticket).outcome.get("data", {}) if wait else {}

    def _await_outcome(self, ticket: Ticket, deadline: float = math.inf) -> Result:
        with unwrapping_refusals(self):
            result = waiting.wait(self._connection, ticket, deadline)
            if ticket.until == "done" and result.outcome.get("data", {}).get("runs_after_apply"):
                # It runs with the clean-up. The caller may need what it does, and must hear if it fails.
                result = waiting.wait(self._connection, replace(ticket, until="settled"), deadline)
        self.data.update(result.plan or {})
        if result.error:
            result.error.plan = self.id
            raise result.error
        if result.outcome.get("type") in _ENDINGS:
            self._note_ending(outcome_warnings.of_outcome(result.outcome, result.plan))
        return result

    def _note_ending(self, warnings: list[str]) -> None:
        """Log these warnings, and list them in place of those of an earlier dry run or push."""
        self.warnings[:] = [*(each for each in self.warnings if each not in self._ending_warnings), *warnings]
        self._ending_warnings = warnings
        for warning in warnings:
            log.warning("plan %s: %s", self.id, visible(warning))


def _named(checkpoint: Checkpoint | str | None) -> str | None:
    return checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint
