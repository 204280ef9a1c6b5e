"""Defines the state database's tables. A change here needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)


class Time(TypeDecorator[datetime]):
    """A time is stored as UTC without a zone, since SQLite cannot keep one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:  # noqa: ARG002
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:  # noqa: ARG002
        return value and value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


def _plan_key(*, primary: bool = True) -> Column[str]:
    return Column("plan_id", Text, ForeignKey("plans.id", ondelete="CASCADE"), primary_key=primary, nullable=False)


metadata = MetaData()

# This has one row. Sequences come from it, since a database's own serial ids can commit out of order.
counter = Table("counter", metadata, Column("sequence", BigInteger, nullable=False))

events = Table(
    "events",
    metadata,
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("subject", Text),
    Column("time", Time, nullable=False),
    Column("body", Text, nullable=False),
    Index("events_by_subject", "subject", "sequence"),
)

plans = Table(
    "plans",
    metadata,
    Column("id", Text, primary_key=True),
    # The sequence of the request that opened it, which orders plans by age.
    Column("number", BigInteger, nullable=False, unique=True),
    Column("generated", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("version", Integer, nullable=False),
    # The fencing number. Each worker that takes the plan up raises it, and a write with an older number is refused.
    Column("fence", Integer, nullable=False),
    Column("host", Text, nullable=False),
    # The number of the plan's site, which rises with each move so that no two hosts' sandboxes share a name.
    Column("moves", Integer, nullable=False, server_default="0"),
    Column("move", JSON(none_as_null=True)),
    Column("kept_work", JSON, nullable=False, server_default="[]"),
    Column("title", Text),
    Column("resources", JSON, nullable=False),
    Column("sandboxes", JSON, nullable=False),
    # The plan's baseline, named by the checkpoint that its last refresh took. It is null before any refresh.
    Column("base", Text),
    Column("reverts", Text),
    Column("parent", Text),
    Column("forked_from", Text),
    # The ancestor that an applied child's work went into. It is null if the work went to the sources.
    Column("applied_into", Text),
    Column("needs_approval", Boolean, nullable=False, server_default=false()),
    Column("approval", JSON),
    Column("ports", JSON, nullable=False, server_default="{}"),
    # An attempt that was given up while its host was down. That host tidies it away once it is back.
    Column("abandoned", JSON(none_as_null=True)),
    Column("applied", JSON),
    # What a list shows of the plan's commands and of its work. Neither changes the plan's version.
    Column("agent", JSON(none_as_null=True)),
    Column("progress", JSON(none_as_null=True)),
    Column("pushed", JSON(none_as_null=True)),
    Column("error", JSON),
    Column("cleanup", Text),
    Column("retained_until", Time),
    Column("retained_reason", Text),
    Column("ttl", Float, nullable=False),
    Column("expires_at", Time, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("updated_at", Time, nullable=False),
    Index("plans_by_state", "state", "expires_at"),
    Index("plans_by_cleanup", "cleanup"),
    Index("plans_by_reverted", "reverts"),
    Index("plans_by_parent", "parent"),
    Index("plans_by_original", "forked_from"),
)

labels = Table(
    "labels",
    metadata,
    _plan_key(),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Index("labels_by_value", "key", "value"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _plan_key(),
    Column("number", Integer, primary_key=True),
    Column("name", Text),
    Column("base", Text),
    Column("created_at", Time, nullable=False),
)

# Rejected requests are here too, so that one sent again is not accepted later.
requests = Table(
    "requests",
    metadata,
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("subject", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("data", JSON, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    # The request is waiting for another plan or for a turn, and may be taken up before it is due.
    Column("waiting", Boolean, nullable=False),
    Column("outcome", BigInteger),
    Column("traceparent", Text),
    # When the request's last attempt began.
    Column("started_at", Time),
    # For an apply in a fleet with a store, how far its work is on the way there. `queue/frozen.py` has the steps.
    Column("frozen", Text),
    Index("requests_by_outcome", "outcome"),
    UniqueConstraint("subject", "type", "id", name="requests_act_once"),
    Index(
        "requests_pending", "sequence", sqlite_where=text("outcome IS NULL"), postgresql_where=text("outcome IS NULL")
    ),
)

# A pending apply has a row for each branch, folder and database that it would change.
line = Table(
    "line",
    metadata,
    _plan_key(),
    Column("lane", Text, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    # The state of the sources on which a gate failed with no plan merged.
    Column("broken_at", Text),
    # The state of the sources and their gates that last passed with no plan merged.
    Column("passed_at", Text),
    # How often plans have failed the gates while this one waited.
    Column("pace", JSON),
    Index("line_in_order", "lane", "sequence"),
    Index("line_by_request", "sequence"),
)

# A row with a `leader` is for another member of that plan's batch, and holds only what is applied for that member.
journals = Table("journals", metadata, _plan_key(), Column("leader", Text), Column("entry", JSON, nullable=False))

gate_runs = Table(
    "gate_runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("resource", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("plans", JSON, nullable=False),
    Column("started_at", Time, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("failure", Text),
    Column("output", Text, nullable=False),
)

# A row puts a run in a plan's log. The members of a batch share their runs.
gate_logs = Table(
    "gate_logs",
    metadata,
    _plan_key(),
    Column("run", Integer, ForeignKey("gate_runs.number"), primary_key=True),
    Index("gate_logs_by_run", "run"),
)

# What `exec`, `run` and `shell` ran in a plan. `output` is null for a command that had a terminal.
commands = Table(
    "commands",
    metadata,
    _plan_key(),
    Column("id", Text, primary_key=True),
    Column("line", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("exit_status", Integer),
    Column("signal", Integer),
    Column("started_at", Time, nullable=False),
    Column("ended_at", Time),
    Column("output", Text),
    Column("bytes_left_out", BigInteger, nullable=False),
    Index("commands_by_state", "state"),
)

# A row says that an unfinished plan changes a file or a table. Rows with one `digest` are of the same file or table.
touches = Table(
    "touches",
    metadata,
    _plan_key(),
    Column("resource", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Index("touches_by_digest", "digest", "plan_id"),
)

# A row names a parcel that a plan has in the store. `plans/parcels.py` lists the kinds.
parcels = Table(
    "parcels",
    metadata,
    _plan_key(),
    Column("kind", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("created_at", Time, nullable=False),
)

# The store's rounds that are open, as plans/store_rounds.py describes them. `fleet` is the same in every row.
store_rounds = Table(
    "store_rounds",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("fleet", Text, nullable=False),
    Column("digests", JSON, nullable=False),
    Column("listed_at", Time),
)

# A row says that a plan has moved away from a site, which is still in the home with this `key`.
left_sites = Table(
    "left_sites",
    metadata,
    _plan_key(),
    Column("key", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("site", JSON, nullable=False),
    Index("left_sites_by_key", "key"),
)

# A row has the ranges of ids that a plan holds in a SQLite source, each as its table and its first id.
id_ranges = Table(
    "id_ranges",
    metadata,
    _plan_key(),
    Column("source", Text, primary_key=True),
    Column("ranges", JSON, nullable=False),
)

# A row claims a source for a plan's open journal, so that a source has at most one.
claims = Table("claims", metadata, Column("identity", Text, primary_key=True), _plan_key(primary=False))

# A row says that a plan in a fleet is reading a source (`shared`), or preparing to change it.
holds = Table(
    "holds",
    metadata,
    _plan_key(),
    Column("identity", Text, primary_key=True),
    Column("shared", Boolean, nullable=False),
)

hosts = Table(
    "hosts",
    metadata,
    Column("name", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("key", "home", "version")),
    *(Column(name, BigInteger, nullable=False) for name in ("workers", "disk_free", "disk_total", "beats")),
    *(Column(name, Boolean, nullable=False) for name in ("live", "draining")),
    Column("resources", JSON, nullable=False),
    Column("last_seen", Time, nullable=False),
    # Until then a host that is down is expected back, and its plans move only when that is asked for.
    Column("lost_at", Time),
    Column("store", JSON),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("scope", Text, nullable=False),
    Column("created_at", Time, nullable=False),
)

# `cursor` is the last event that a webhook is done with. Until `due_at` it is backing off, or leased to `holder`.
webhooks = Table(
    "webhooks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("cursor", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("holder", Text),
    Column("error", Text),
)
