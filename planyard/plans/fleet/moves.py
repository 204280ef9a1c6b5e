"""Gives plans to another host in the state database, which fences the old host out. No file is touched here."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, select, update

from planyard.events.moves import Move
from planyard.events.outcomes import CheckpointCreated
from planyard.events.requests import ApplyRequested, ApprovalRequested, MoveRequested, PushRequested
from planyard.events.values import Checkpoint
from planyard.plans import family, parcels, records, states
from planyard.plans.fleet import left_sites
from planyard.plans.fleet.left_sites import LeftSite
from planyard.plans.fleet.placement import FleetPlacement
from planyard.plans.queue import fork_order, holds, line
from planyard.plans.records import Plan
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import claims, journals, now, plans, requests
from planyard.plans.transitions import advance, record_event

_STATE_OF = {kind.event_type: state for kind, state in states.LEADS_TO.items()}


def together_with(connection: Connection, plan: Plan) -> list[Plan]:
    """List the plans that must be on one host with this one, eldest first: its family, and forks being made of them."""
    if plan.state == "opening" and plan.forked_from:
        plan = records.get(connection, plan.forked_from)
    root = [plan, *family.ancestors(connection, plan)][-1] if plan.state in states.UNFINISHED else plan
    ids = [root.id, *(family.descendants(connection, root.id) if root.state in states.UNFINISHED else ())]
    ids += [fork for each in ids for fork in fork_order.opening_forks(connection, each)]
    found = records.by_id(connection, ids)
    return [found[each] for each in dict.fromkeys(ids)]


def choose(connection: Connection, plan: Plan, demanded: str | None = None) -> str:
    """Return a fit host other than the plan's own. Raises if there is none, or if `demanded` is not one."""
    left = {plan.host, *([plan.move.from_host] if plan.move and plan.arriving and not plan.move.host_lost else ())}
    return FleetPlacement(connection, without=left).choose(plan.resources, demanded, None)


def give(connection: Connection, plan: Plan, host: str, *, lost: bool = True) -> list[Plan]:
    """Give a plan and its family to a host, which is to make their sandboxes from their newest checkpoints.

    Every later write of the old host's workers is refused. A journal that changes sources stays open for the new
    host. One that changes only sandboxes is dropped, and its request begins again. Returns the plans as they were.
    """
    for each in together_with(connection, records.get(connection, plan.id)):
        _keep_what_its_step_saved(connection, each)
    group = together_with(connection, records.get(connection, plan.id))
    is_asked = any(pending_move(connection, each.id) for each in group)
    for each in group:
        move = _move_of(connection, each, lost=lost, is_asked=is_asked)
        number = 1 + max([each.moves, *(site.moves for site in left_sites.of(connection, each.id))])
        _leave(connection, each, was_frozen=each.state == "applied" or bool(move and move.frozen))
        moved = move and move.model_dump(mode="json")
        changes = {"host": host, "moves": number, "move": moved, "abandoned": None, "progress": None}
        _fence(connection, each, **changes, **_drop_journal_of_sandboxes(connection, each))
    return group


def way_back(connection: Connection, group: Sequence[Plan]) -> dict[str, LeftSite] | None:
    """Return the sites that plans on their way could all go back to, by plan, or None if they cannot."""
    found = {}
    for each in group:
        if each.state != "opening":
            site = left_sites.on(connection, each.id, each.move.from_host) if each.move and each.arriving else None
            if not (site and site.is_intact) or changes_sources(connection, each):
                return None
            found[each.id] = site
    return found if len({site.host for site in found.values()}) == 1 else None


def take_back(connection: Connection, group: Sequence[Plan], sites: dict[str, LeftSite]) -> None:
    """Give plans back to the host that they were leaving, which still has their sandboxes as `way_back` found them."""
    [host] = {site.host for site in sites.values()}
    for each in group:
        _leave(connection, each)
        if site := sites.get(each.id):
            left_sites.forget(connection, each.id, site)
            _fence(connection, each, **site.model_dump(mode="json", include={"host", "moves", "move", "abandoned"}))
        else:
            _fence(connection, each, host=host, moves=each.moves + 1)


def pending_move(connection: Connection, plan: str) -> int | None:
    """Return the sequence of the plan's request to be moved, if that has no outcome yet."""
    wanted = requests.c.subject == plan, requests.c.type == MoveRequested.event_type, requests.c.outcome.is_(None)
    return connection.execute(select(requests.c.sequence).where(*wanted)).scalar()


def changes_sources(connection: Connection, plan: Plan) -> bool:
    """Say whether the plan is in the open journal of an apply to the sources, its own or its batch's."""
    row = connection.execute(select(journals).where(journals.c.plan_id == plan.id)).first()
    if row is None or row.leader:
        return row is not None
    return not row.entry.get("into") and line.oldest_request(connection, plan.id).type == ApplyRequested.event_type


def has_journal(connection: Connection, plan: Plan) -> bool:
    return connection.scalar(select(journals.c.plan_id).where(journals.c.plan_id == plan.id)) is not None


def _keep_what_its_step_saved(connection: Connection, plan: Plan) -> None:
    """Make a checkpoint of the work that an unfinished rollback, refresh or child's apply had sent to the store."""
    entry = connection.scalar(select(journals.c.entry).where(journals.c.plan_id == plan.id))
    if entry is None or changes_sources(connection, plan):
        return
    owner = records.get(connection, entry.get("into") or plan.id)
    if parcels.find(connection, owner.id, "saved"):
        saved = CheckpointCreated(checkpoint=Checkpoint(id=owner.next_checkpoint, name=None, created_at=now()))
        record_event(connection, owner, saved, Asked(f"lost/{plan.id}/{entry['attempt']}"))


def _move_of(connection: Connection, plan: Plan, *, lost: bool, is_asked: bool) -> Move | None:
    if plan.state == "opening":  # its open begins again
        return None
    if plan.arriving:  # nobody has worked in it since it set out, so nothing more is lost
        return plan.move
    is_applying = plan.state in {"applying", "stuck"}
    frozen = lost and is_applying and parcels.find(connection, plan.id, "frozen") is not None
    # Whoever has asked for an approval, a push or an apply meant the work that was there, and knows of no move.
    pending = select(requests.c.type).where(requests.c.subject == plan.id, requests.c.outcome.is_(None))
    meant = {ApprovalRequested.event_type, PushRequested.event_type}.intersection(connection.scalars(pending))
    is_unforeseen = not is_asked or is_applying or bool(meant)
    return Move(
        from_host=plan.host,
        host_lost=lost,
        checkpoint=plan.checkpoints[-1].id if plan.checkpoints else None,
        frozen=frozen,
        at=now(),
        needs_expect=(lost and is_unforeseen and not frozen) or bool(plan.move and plan.move.needs_expect),
    )


def _leave(connection: Connection, plan: Plan, *, was_frozen: bool = False) -> None:
    """Note what the plan leaves on its host, which that host is to clear away."""
    was_in_use = plan.state != "opening" and not plan.arriving
    site = LeftSite(
        host=plan.host,
        key=left_sites.key_of(connection, plan.host),
        moves=plan.moves,
        move=plan.move,
        base=plan.base,
        abandoned=plan.abandoned,
        checkpoint=plan.checkpoints[-1].id if plan.checkpoints else None,
        was_in_use=was_in_use,
        is_intact=was_in_use and plan.state in states.UNFINISHED and not has_journal(connection, plan),
        was_frozen=was_frozen,
        sandboxes=plan.sandboxes,
    )
    left_sites.add(connection, plan.id, site)


def _drop_journal_of_sandboxes(connection: Connection, plan: Plan) -> dict[str, Any]:
    """Drop the journal of a rollback, a refresh or a child's apply. Returns the plan's columns that follow."""
    if changes_sources(connection, plan):
        return {}
    if not connection.execute(delete(journals).where(journals.c.plan_id == plan.id)).rowcount:
        return {}
    connection.execute(delete(claims).where(claims.c.plan_id == plan.id))
    return {"state": _STATE_OF[line.oldest_request(connection, plan.id).type], "error": None}


def _fence(connection: Connection, plan: Plan, **changes: object) -> None:
    """Change the plan so that no worker's earlier hold on it counts, and make its requests due at once."""
    advance(connection, plan, **changes)
    connection.execute(update(plans).where(plans.c.id == plan.id).values(fence=plans.c.fence + 1))
    holds.release(connection, plan.id)
    pending = requests.c.subject == plan.id, requests.c.outcome.is_(None)
    connection.execute(update(requests).where(*pending).values(attempts=0, due_at=now()))
