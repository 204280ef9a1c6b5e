"""Waits for a request's end, and says what that end means."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from planyard.client.connection import LONG_POLL_SECONDS, Connection
from planyard.errors import AlreadyDone, Cancelled, CleanupIncomplete, PlanyardError, TimedOut
from planyard.transport import Json, Refused

Until = Literal["done", "settled"]

_SECONDS_BETWEEN_REASONS = 1
_CLEANING = {"PLAN_CANCELLED", "PLAN_CLEANUP_REQUESTED"}


@dataclass(frozen=True)
class Result:
    """The state of a request. It succeeded if it is not `pending` and has no `error`."""

    plan: Json | None
    error: PlanyardError | None = None
    outcome: Json = field(default_factory=dict)
    pending: bool = False
    repeated: bool = False
    cleanup_error: PlanyardError | None = None


@dataclass(frozen=True)
class Ticket:
    """A request that the yard has stored. It is `repeated` if an earlier one had asked for the same."""

    receipt: Json
    repeated: bool = False
    # What to wait for: "done" is the outcome, and "settled" is also the clean-up after it.
    until: Until = "settled"

    def result(self) -> Result:
        """Work out from the receipt whether the request is pending, has succeeded or has failed."""
        receipt = self.receipt
        plan = receipt["plan"]
        if receipt["error"] and not self.repeated:
            return Result(plan, PlanyardError.from_json(receipt["error"]))
        outcome = receipt["outcome"] or {}
        if warnings := receipt.get("cleanup_warnings"):  # they are reported with the apply that they followed
            outcome = outcome | {"data": outcome["data"] | {"warnings": warnings}}
        trouble = plan["error"] and PlanyardError.from_json(plan["error"])
        if plan.get("unreachable") and plan["state"] in {"applied", "cancelled"} and not receipt["settled"]:
            # Its failure is logged only when the host is back.
            if plan["state"] == "cancelled" and receipt["type"] not in _CLEANING:
                return Result(plan, Cancelled(f"plan {plan['id']} is cancelled", hint="open a new plan"))
            hint = "it cleans up when it is back; in a fleet with a store, another host does so first"
            later = CleanupIncomplete(f"the host {plan['host']!r} is down", hint=hint)
            return Result(plan, outcome=outcome, cleanup_error=later)
        if trouble and not receipt["settled"]:
            if trouble.code == "cleanup_failed":
                trouble.hint = "; ".join(filter(None, [trouble.hint, "the clean-up is retried until it succeeds"]))
                landed = plan["state"] == "applied"
                return Result(plan, outcome=outcome, cleanup_error=trouble) if landed else Result(plan, trouble)
            if plan["state"] == "stuck":
                trouble.code = "stuck"
                return Result(plan, PlanyardError.from_json(trouble.to_json()))
        return Result(plan, outcome=outcome, pending=not receipt[self.until], repeated=self.repeated)


def submit(
    connection: Connection,
    plan: str,
    action: str,
    request: Json,
    until: Until = "settled",
    *,
    wait_briefly: bool = False,
) -> Ticket:
    """Send a request. If the plan has had that request already, return the ticket of its last one."""
    try:
        return Ticket(connection.submit(plan, action, request, wait_briefly=wait_briefly), until=until)
    except Refused as refusal:
        if not isinstance(refusal.error, AlreadyDone):
            raise
    return Ticket(connection.latest_receipt(plan), repeated=True, until=until)


def apply_all(connection: Connection, plans: Sequence[str], request: Json) -> Iterator[Ticket]:
    """Ask for several applies at once, and yield a ticket for each."""
    for receipt in connection.apply_all(plans, request):
        if receipt["error"] and receipt["error"]["code"] == AlreadyDone.code:
            yield Ticket(connection.latest_receipt(receipt["plan"]["id"]), repeated=True, until="done")
        else:
            yield Ticket(receipt, until="done")


def fork(connection: Connection, plan: str, request: Json) -> list[Ticket]:
    """Ask for forks of a plan, and return a ticket for each."""
    return [Ticket(receipt) for receipt in connection.submit(plan, "forks", request)["receipts"]]


def renewed(connection: Connection, tickets: Sequence[Ticket]) -> list[Ticket]:
    """Return the tickets, with up-to-date receipts for those that were pending."""
    pending = [ticket.receipt["request"] for ticket in tickets if ticket.result().pending]
    found = {receipt["request"]: receipt for receipt in connection.receipts(pending)}
    return [replace(ticket, receipt=found.get(ticket.receipt["request"], ticket.receipt)) for ticket in tickets]


def latest(connection: Connection, plan: str, deadline: float = math.inf) -> Ticket:
    """Return the ticket of the last request that a plan accepted. `deadline` is on the monotonic clock."""
    try:
        return Ticket(connection.until(deadline).latest_receipt(plan))
    except TimedOut:
        raise Refused(unanswered(plan)) from None


def wait(
    connection: Connection, ticket: Ticket, deadline: float = math.inf, tell: Callable[[str | None], None] | None = None
) -> Result:
    """Wait for a request's end, or until `deadline` on the monotonic clock, however slow the yard is.

    `tell` is called every second with what the plan waits for.
    """
    result, poll = ticket.result(), _SECONDS_BETWEEN_REASONS if tell else LONG_POLL_SECONDS
    while result.pending:
        left = max(deadline - time.monotonic(), 0)
        try:
            receipt = connection.until(deadline).receipt(ticket.receipt["request"], min(left, poll), ticket.until)
            if tell and not receipt[ticket.until]:
                tell(connection.until(deadline).plan(receipt["plan"]["id"]).get("waits_for"))
        except TimedOut:
            return Result(result.plan, unanswered(ticket.receipt["plan"]["id"]))
        result = replace(ticket, receipt=receipt).result()
        if result.pending:
            connection.endpoint.check()
            if time.monotonic() >= deadline:
                plan = receipt["plan"]
                hint = f"the request goes on; `planyard wait {plan['id']}` waits for it again"
                return Result(plan, TimedOut(f"plan {plan['id']} still has a request pending", hint=hint))
    return result


def unanswered(plan: str) -> TimedOut:
    """Return the error for a wait that ended before the yard had answered."""
    return TimedOut(
        f"the yard has not said in time how plan {plan} stands",
        hint=f"`planyard status` says whether it runs; `planyard wait {plan}` waits again",
    )
