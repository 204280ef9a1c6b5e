"""Keeps what the gates have found for the plans that still wait, as the next leader may be on another host.

It is kept in their rows of the line, so a line that has emptied begins afresh.
"""

from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from planyard.plans.store.tables import line

# One pass of the bare sources counts for so many plans. Then it is run again, in case the gate itself has broken.
VOUCHED_FOR = 8

_own = line.alias("own")
_lanes = select(_own.c.lane).where(_own.c.plan_id == bindparam("plan"))
_sequence = select(_own.c.sequence).where(_own.c.plan_id == bindparam("plan")).limit(1).scalar_subquery()
_others = line.alias("others")
_next = (
    select(_others.c.sequence)
    .where(_others.c.lane.in_(_lanes), _others.c.sequence >= _sequence)
    .distinct()
    .order_by(_others.c.sequence)
    .limit(VOUCHED_FOR)
)
_OWN = select(line.c.pace, line.c.passed_at).where(line.c.plan_id == bindparam("plan")).order_by(line.c.lane)
_SET_PACE = update(line).where(line.c.lane.in_(_lanes)).values(pace=bindparam("learnt"))
_SET_PASSED = update(line).where(line.c.sequence.in_(_next)).values(passed_at=bindparam("state"))


def pace(connection: Connection, plan: str) -> dict[str, Any]:
    """Return the fields of the pace that was last kept for a plan's lanes while it waited, if one was."""
    return next((row.pace for row in connection.execute(_OWN, {"plan": plan}) if row.pace), {})


def keep_pace(connection: Connection, leader: str, learnt: dict[str, Any]) -> None:
    """Keep a pace for every plan that waits in one of the leader's lanes."""
    connection.execute(_SET_PACE, {"plan": leader, "learnt": learnt})


def has_passed(connection: Connection, plan: str, state: str) -> bool:
    """Say whether `keep_pass` has named this state of the sources and their gates while the plan waited."""
    return any(row.passed_at == state for row in connection.execute(_OWN, {"plan": plan}))


def keep_pass(connection: Connection, plan: str, state: str | None) -> None:
    """Note for a plan and the next few in line on which state the gates pass with no plan merged, if on any."""
    connection.execute(_SET_PASSED, {"plan": plan, "state": state})
