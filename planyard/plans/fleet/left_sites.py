"""Records the sites that plans have left on their earlier hosts, until those hosts have cleared them away."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, delete, insert, select, update

from planyard.events.moves import Move
from planyard.events.values import SandboxRef, Value
from planyard.plans.store.tables import hosts, left_sites

# What is known of a site's copies on servers: nothing yet, that they may hold newer work, or that they are gone.
Copies = Literal["unchecked", "kept", "dropped"]


class LeftSite(Value):
    """A site that its plan has moved away from. `key` names the home that it is in, as a host's name can be reused."""

    host: str
    key: str
    # These four are the plan's own, as they were when it left.
    moves: int
    move: Move | None
    base: str | None
    abandoned: dict[str, Any] | None
    # The plan's newest checkpoint at the time. What the site has beyond that is newer work.
    checkpoint: str | None
    # False if its sandboxes were still being made, so that nobody has worked in them.
    was_in_use: bool
    # Whether the plan can go back to it as it is. It cannot if a change was under way there.
    is_intact: bool
    # Whether its frozen work had gone on without it, in an apply.
    was_frozen: bool
    sandboxes: dict[str, SandboxRef] = {}
    copies: Copies = "unchecked"
    # It is set once the site's newer work has turned out impossible to save, and so stays where it is.
    kept_until: datetime | None = None


def of(connection: Connection, plan: str) -> list[LeftSite]:
    found = connection.scalars(select(left_sites.c.site).where(left_sites.c.plan_id == plan))
    return [LeftSite.model_validate(site) for site in found]


def on(connection: Connection, plan: str, host: str) -> LeftSite | None:
    """Return the site that a plan has left in the present home of a host, if any."""
    key = key_of(connection, host)
    return next((site for site in of(connection, plan) if site.key == key), None)


def plans_on(connection: Connection, host: str) -> list[str]:
    """List the plans that have left a site in the present home of a host."""
    return list(connection.scalars(select(left_sites.c.plan_id).where(left_sites.c.key == key_of(connection, host))))


def add(connection: Connection, plan: str, site: LeftSite) -> None:
    """Note a site, unless its home still has an earlier one of this plan, in which case no new one was begun."""
    if all(known.key != site.key for known in of(connection, plan)):
        row = {"plan_id": plan, "key": site.key, "host": site.host, "site": site.model_dump(mode="json")}
        connection.execute(insert(left_sites), row)


def rewrite(connection: Connection, plan: str, site: LeftSite) -> None:
    its_row = left_sites.c.plan_id == plan, left_sites.c.key == site.key
    connection.execute(update(left_sites).where(*its_row).values(site=site.model_dump(mode="json")))


def forget(connection: Connection, plan: str, site: LeftSite) -> None:
    connection.execute(delete(left_sites).where(left_sites.c.plan_id == plan, left_sites.c.key == site.key))


def live_keys(connection: Connection) -> set[str]:
    """Return the keys of the homes whose hosts are up, and so clear their own sites away."""
    return set(connection.scalars(select(hosts.c.key).where(hosts.c.live)))


def plans_with_lost_copies(connection: Connection) -> set[str]:
    """List the plans that may still have copies of a site whose host is down or has lost its disk."""
    rows = select(left_sites.c.plan_id, left_sites.c.site).where(left_sites.c.key.not_in(live_keys(connection)))
    return {plan for plan, site in connection.execute(rows).all() if site.get("copies") != "dropped"}


def key_of(connection: Connection, host: str) -> str:
    return connection.scalar(select(hosts.c.key).where(hosts.c.name == host)) or ""


def postponed_key(host: str, plan: str) -> str:
    """Return the Redis key that exists while a site that could not be cleared away is left alone."""
    return f"planyard:left-site:{host}:{plan}"
