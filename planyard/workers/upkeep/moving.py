"""Has a host's workers see to what moves leave over: plans that have no sandboxes yet, and old sites."""

import time
import uuid

from sqlalchemy import Text, cast, exists, select

from planyard import config
from planyard.events.requests import CheckpointRequested, MoveRequested
from planyard.jobs import departures
from planyard.plans import receipts, records
from planyard.plans.accept import moving
from planyard.plans.accept.submit import Submission, submit_all
from planyard.plans.fleet import left_sites, moves, tokens
from planyard.plans.queue import line
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import plans, requests
from planyard.plans.yard import Yard

# How long a host that is told to stop waits for its plans' last checkpoints.
_SAVING_SECONDS = 20


def wake_for_left_sites(yard: Yard, host: str) -> None:
    """Wake a worker of this host for each site that it can clear away."""
    with yard.database.reading() as connection:
        due = [plan for plan in left_sites.plans_on(connection, host) if departures.due(connection, plan, host)]
    for plan in due if due and yard.broker.backlog(host) < len(due) else ():
        if not yard.broker.redis.exists(left_sites.postponed_key(host, plan)):
            yard.broker.wake(plan, host)


def ask_for_sandboxes(yard: Yard, host: str) -> None:
    """Ask once for the sandboxes of each plan that was given to this host, if no request will have them made."""
    is_asked = exists().where(requests.c.subject == plans.c.id, requests.c.id == "arrival-" + cast(plans.c.moves, Text))
    idle = select(plans).where(plans.c.host == host, plans.c.state == "open", ~is_asked)
    idle = idle.where(plans.c.moves > 0, ~plans.c.move["done"].as_boolean())
    with yard.database.reading() as connection:
        found = connection.scalars(idle.with_only_columns(plans.c.id)).all()
    for each in found:
        with yard.database.writing() as connection:
            for plan in records.load(connection, idle.where(plans.c.id == each)):
                if not any(line.oldest_request(connection, one.id) for one in moves.together_with(connection, plan)):
                    asked = Asked(f"arrival-{plan.moves}", tokens.YARD)
                    moving.accept(connection, plan, asked, MoveRequested(host=host))
        yard.announce(each)


def save_before_stopping(yard: Yard, host: str) -> None:
    """Have the changed plans of a host that is stopping saved in the store, in case it does not come back."""
    if not config.load(yard.home).store.url:
        return
    with yard.database.reading() as connection:
        own = records.load(connection, select(plans).where(plans.c.host == host, plans.c.state == "open"))
    kind, data = CheckpointRequested.event_type, {"name": "host-stopped", "if_changed": True}
    asked = submit_all(yard, [Submission(str(uuid.uuid4()), kind, each.id, data, caller=tokens.YARD) for each in own])
    deadline = time.monotonic() + _SAVING_SECONDS
    while asked and time.monotonic() < deadline:
        time.sleep(0.05)
        with yard.database.reading() as connection:
            asked = [request for request in asked if receipts.waiting_plan(connection, request)]
