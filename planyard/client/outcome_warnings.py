"""Gathers the warnings that come with a request's outcome."""

from planyard.client import moves
from planyard.transport import Json


def of_applied(applied: Json | None) -> list[str]:
    """List the warnings of an apply, a dry run or a push, each after the name of its resource."""
    return [f"{name!r}: {warning}" for name, each in (applied or {}).items() for warning in each.get("warnings", ())]


def of_outcome(outcome: Json, plan: Json | None) -> list[str]:
    """List an outcome's warnings. Without an outcome, as when it has left the log, an applied plan gives its own."""
    data: Json = outcome.get("data", {}) if outcome else {"applied": (plan or {}).get("applied")}
    warnings = [*data.get("warnings", ()), *of_applied(data.get("applied")), *of_applied(data.get("pushed"))]
    return [*warnings, doubt] if plan and (doubt := moves.doubt(plan)) else warnings
