"""Accepts a request to move a plan to another host."""

from sqlalchemy import Connection

from planyard.config import Config
from planyard.errors import BadRequest, Unavailable, WrongState
from planyard.events.requests import MoveRequested
from planyard.plans import records, states
from planyard.plans.fleet import hosts, lost_plans, moves
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked
from planyard.plans.transitions import enqueue, record_event


def check_possible(config: Config, *, in_fleet: bool) -> None:
    """Raise BadRequest if no plan of this yard can be moved."""
    if not in_fleet:
        raise BadRequest("a local yard has no other host to move a plan to", hint="only a fleet's plans can move")
    if not config.store.url:
        raise BadRequest(
            "the fleet has no store, through which a plan would move",
            hint="set `url` under [store] in the config of the server and of every host",
        )


def accept(connection: Connection, plan: Plan, asked: Asked, request: MoveRequested) -> int:
    """Log the request, and return its sequence. A plan whose host is down is given away at once."""
    if moves.pending_move(connection, plan.id):
        raise WrongState(f"plan {plan.id} is being moved already", hint=f"wait for it with `planyard wait {plan.id}`")
    stays = _is_tried_again(connection, plan, request)
    host = plan.host if stays else _target(connection, plan, request)
    if plan.unreachable:
        lost_plans.check_movable(connection, plan)
    elif plan.arriving and not stays and not all(each.arriving for each in moves.together_with(connection, plan)):
        raise states.not_arrived(plan.id, plan.host)  # or its relatives would go without their newer work
    sequence = enqueue(connection, record_event(connection, plan, request, asked))
    plan = records.get(connection, plan.id)
    if plan.unreachable or (plan.arriving and not stays):
        moves.give(connection, plan, host)
    return sequence


def check_reachable(connection: Connection, plan: Plan) -> None:
    """Raise Unavailable if a new plan cannot be made from this one, as its host is down and it cannot be moved."""
    if plan.unreachable and not lost_plans.is_in_store(connection, plan):
        raise Unavailable(f"the host {plan.host!r} of plan {plan.id} is down", hint="try again once it is back")


def _is_tried_again(connection: Connection, plan: Plan, request: MoveRequested) -> bool:
    """Say whether the request is to make the sandboxes that a plan still lacks on its new host."""
    if not plan.arriving or plan.unreachable:
        return False
    return request.host == plan.host if request.host else not hosts.get(connection, plan.host).draining


def _target(connection: Connection, plan: Plan, request: MoveRequested) -> str:
    if request.host == plan.host:
        raise BadRequest(f"plan {plan.id} is on the host {plan.host!r} already", hint="name another, or none")
    return moves.choose(connection, plan, request.host)
