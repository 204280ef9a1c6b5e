"""Puts into words what a plan's record says of its moves between hosts."""

from planyard.transport import Json

_ENDED = {"applied", "cancelled", "failed"}


def point(move: Json) -> str:
    """Say what a move's sandboxes were made from."""
    if move["frozen"]:
        return "the work that its apply had frozen"
    return f"checkpoint {move['checkpoint']}" if move["checkpoint"] else "its start"


def last(plan: Json) -> str | None:
    """Describe the plan's last move, if it has had one that matters now."""
    if not (move := plan.get("move")) or (not move["done"] and plan["state"] in _ENDED):
        return None
    host = f"the {'lost ' * move['host_lost']}host {move['from_host']}"
    return f"from {host}, at {point(move)}" + "; its sandboxes here are not made yet" * (not move["done"])


def doubt(plan: Json) -> str | None:
    """Warn that a move may have dropped some of the plan's work, and say how to go on."""
    move, name = plan.get("move"), plan["id"]
    if not (move and move["needs_expect"]) or plan["state"] in _ENDED:
        return None
    return (
        f"plan {name} was moved from a lost host, and may lack work that was done there; read `planyard diff {name}`,"
        " redo what is missing, and name a checkpoint with `--expect CHECKPOINT` when you apply"
    )


def kept_work(plan: Json) -> str:
    """Say where the plan's earlier hosts have kept work that no move carried."""
    return "; ".join(
        f"on {each['host']}, "
        + (f"as plan {each['plan']} (see `planyard diff {each['plan']}`)" if each["plan"] else f"in {each['path']}")
        for each in plan.get("kept_work", ())
    )
