"""Records which parcels each plan has in the store. A parcel that no row names is garbage."""

from typing import Literal

from sqlalchemy import Connection, delete, exists, insert, select

from planyard.parcels.content import round_of
from planyard.plans.store.tables import now, parcels, store_rounds

# - saved: the plan's start and checkpoints, from which its sandboxes can be made again.
# - frozen: the work that its pending apply carries, which the head of the line can stack.
# - attempt: the prepared change of its open journal.
# - landed: what its apply changed, for a revert.
Kind = Literal["saved", "frozen", "attempt", "landed"]


class Outdated(Exception):
    """`gc` has overtaken an upload, and may have removed some of it. The request must be taken up afresh."""


def find(connection: Connection, plan: str, kind: Kind) -> str | None:
    """Return the digest of a plan's parcel, if it has one of this kind."""
    wanted = select(parcels.c.digest).where(parcels.c.plan_id == plan, parcels.c.kind == kind)
    return connection.execute(wanted).scalar()


def record(connection: Connection, plan: str, kind: Kind, digest: str) -> None:
    """Note a parcel that has been sent, in place of the plan's earlier one of this kind. Raises Outdated."""
    is_kept = exists().where(store_rounds.c.number == round_of(digest)) | exists().where(parcels.c.digest == digest)
    if not connection.scalar(select(is_kept)):
        raise Outdated
    forget(connection, plan, kind)
    connection.execute(insert(parcels), {"plan_id": plan, "kind": kind, "digest": digest, "created_at": now()})


def forget(connection: Connection, plan: str, *kinds: Kind) -> None:
    connection.execute(delete(parcels).where(parcels.c.plan_id == plan, parcels.c.kind.in_(kinds)))
