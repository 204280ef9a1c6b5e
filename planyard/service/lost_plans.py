"""Sees to the plans of lost hosts that have a store to go on from."""

from contextlib import suppress

from sqlalchemy import select

from planyard import config
from planyard.errors import BadConfig
from planyard.events.requests import PlanCancelled
from planyard.plans import records
from planyard.plans.accept.submit import Submission, submit
from planyard.plans.fleet import ended_plans, lost_plans, moves, tokens
from planyard.plans.store.tables import hosts, now, plans
from planyard.plans.yard import Yard


def look(yard: Yard) -> None:
    """Move the plans that have a request pending, after cancelling those whose `ttl` is over."""
    _expire(yard)
    if given := lost_plans.move_those_wanted(yard.database):
        yard.announce(*given)
    with suppress(BadConfig):  # every request reports a broken config
        if given := ended_plans.give_away(yard.database, config.load(yard.home)):
            yard.announce(*given)


def _expire(yard: Yard) -> None:
    """Do for a lost host what it would do itself, or its idle plans' databases would stay for ever."""
    moment = now()
    idle = select(plans).join(hosts, hosts.c.name == plans.c.host).where(~hosts.c.live, hosts.c.lost_at <= moment)
    with yard.database.reading() as connection:
        expired = [
            plan
            for plan in records.load(connection, idle.where(plans.c.state == "open", plans.c.expires_at <= moment))
            if all(each.expires_at <= moment for each in moves.together_with(connection, plan))
            and lost_plans.new_host(connection, plan)
        ]
    for plan in expired:
        key, data = f"expired-{plan.expires_at.isoformat()}", {"keep": True, "reason": "expired"}
        submit(yard, Submission(key, PlanCancelled.event_type, plan.id, data, caller=tokens.YARD))
