"""Stores a fleet's hosts, as their heartbeats describe them. A local yard has no rows here."""

from datetime import datetime, timedelta

from pydantic import Field
from sqlalchemy import Connection, func, insert, select, update

from planyard.errors import BadConfig, NotFound
from planyard.events.values import Value
from planyard.plans.records import IS_UNFINISHED
from planyard.plans.store import clock
from planyard.plans.store.database import Database
from planyard.plans.store.tables import hosts, now, plans

# How long a host that is down keeps its plans: one that went silent, and one that was told to stop, as for an upgrade.
SILENT_GRACE, STOPPED_GRACE = timedelta(seconds=15), timedelta(seconds=60)


class Reach(Value):
    """A reach is what a host found at a resource's source: the strategies that suit it, or why it cannot be used."""

    strategies: tuple[str, ...] = ()
    fault: str | None = None


class StoreReach(Value):
    """The store that a host's config names, and why the host cannot use it, if it cannot."""

    url: str
    fault: str | None = None


class Report(Value):
    """A report is what a host says of itself in a heartbeat. `key` tells one `PLANYARD_HOME` from another."""

    name: str
    key: str = Field(exclude=True)
    home: str
    version: str
    workers: int
    disk_free: int
    disk_total: int
    resources: dict[str, Reach]
    store: StoreReach | None = None


class Host(Report):
    """A host is a machine of a fleet, as it last reported itself. `plans` counts its unfinished plans."""

    live: bool
    draining: bool
    last_seen: datetime
    beats: int = Field(exclude=True)
    plans: int


def every(connection: Connection) -> list[Host]:
    load = dict(
        connection.execute(select(plans.c.host, func.count()).where(IS_UNFINISHED).group_by(plans.c.host)).all()
    )
    rows = connection.execute(select(hosts).order_by(hosts.c.name)).mappings()
    return [Host.model_validate({**row, "plans": load.get(row["name"], 0)}) for row in rows]


def get(connection: Connection, name: str) -> Host:
    known = {host.name: host for host in every(connection)}
    if name not in known:
        hint = f"the hosts are {', '.join(known)}" if known else "a host joins a fleet with `planyard worker`"
        raise NotFound(f"there is no host {name!r}", hint=hint)
    return known[name]


def home_of(connection: Connection, name: str) -> str | None:
    return connection.execute(select(hosts.c.home).where(hosts.c.name == name)).scalar()


def beat(connection: Connection, report: Report) -> None:
    """Store a heartbeat, and mark the host as up. Raises BadConfig if another live host has its name."""
    fields = report.model_dump(mode="json") | {"key": report.key, "live": True, "last_seen": now()}
    known = connection.execute(select(hosts).where(hosts.c.name == report.name)).first()
    if known is None:
        connection.execute(insert(hosts), fields | {"draining": False, "beats": 0})
    elif known.live and known.key != report.key:
        raise BadConfig(
            f"the host {report.name!r} is running already, in another folder or on another machine ({known.home})",
            hint="give this one another name with --host",
        )
    else:
        connection.execute(update(hosts).where(hosts.c.name == report.name).values(**fields, beats=known.beats + 1))


def beat_if_up(database: Database, report: Report) -> bool:
    """Store the heartbeat of a host that is up, and return False for any other.

    It changes nothing that a writer goes by, so it takes no turn among them. Fifty hosts would use up those turns.
    """
    is_up = hosts.c.name == report.name, hosts.c.key == report.key, hosts.c.live
    fields = report.model_dump(mode="json") | {"last_seen": now(), "beats": hosts.c.beats + 1}
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        return bool(connection.execute(update(hosts).where(*is_up).values(**fields)).rowcount)


def mark_down(connection: Connection, name: str, beats: int | None = None, grace: timedelta = SILENT_GRACE) -> None:
    """Mark a host as down, and as lost after `grace`. With `beats`, only if its count of heartbeats is still that."""
    unchanged = () if beats is None else (hosts.c.beats == beats,)
    connection.execute(update(hosts).where(hosts.c.name == name, *unchanged).values(live=False, lost_at=now() + grace))


def is_lost(lost_at: datetime | None) -> bool:
    """Say whether a host that is down is no longer expected back, going by its `lost_at`."""
    return not lost_at or clock.is_over(lost_at, STOPPED_GRACE + clock.SKEW)


def keys_in_use(connection: Connection) -> list[str]:
    """Return the keys of the homes whose hosts are up or are expected back."""
    known = connection.execute(select(hosts.c.key, hosts.c.live, hosts.c.lost_at)).all()
    return [key for key, live, lost_at in known if live or not is_lost(lost_at)]


def drain(connection: Connection, name: str, *, draining: bool) -> Host:
    """Set whether a host is draining, and so takes no new plans."""
    connection.execute(update(hosts).where(hosts.c.name == name).values(draining=draining))
    return get(connection, name)
