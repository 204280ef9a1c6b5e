"""Reaches a PostgreSQL server, by psycopg and by its own tools, with deadlines."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from planyard import poolers, urls
from planyard.errors import BadSource, PlanyardError, Unavailable
from planyard.sandbox.databases.postgres import patience, sessions, watchdog
from planyard.sandbox.databases.postgres.tools import Tools
from planyard.sandbox.databases.sandbox import DEADLINE_SECONDS

Connection = psycopg.Connection[tuple[Any, ...]]

_LINK = {
    "connect_timeout": DEADLINE_SECONDS,
    "keepalives_idle": DEADLINE_SECONDS,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 3000 * DEADLINE_SECONDS,
}
_WAITING_TOOL = """
    SELECT extract(epoch FROM now() - query_start),
        EXISTS (SELECT FROM pg_locks l WHERE NOT l.granted AND a.pid = ANY (pg_blocking_pids(l.pid)))
    FROM pg_stat_activity a WHERE application_name = %s AND wait_event_type = 'Lock'"""


class Server:
    """The server of one source. `source` is the name of that database."""

    def __init__(self, url: str) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(urls.without_driver(url))
        except psycopg.ProgrammingError as error:
            # Not chained, as libpq quotes the part that it cannot read, which may be the password.
            raise BadSource(
                f"its URL cannot be read: {urls.scrub(str(error), url).strip()}",
                hint="percent-encode special characters in it, and use only libpq's parameters",
            ) from None
        self.source: str = given.pop("dbname")
        self._password = given.pop("password", None)
        self._address = _LINK | given | {"client_encoding": "UTF8", "application_name": "planyard"}
        # While a watchdog runs, the beginning of the names of the tools' sessions that it guards.
        self._guarded: str | None = None
        # For each database that has been found fit, whether a pooler stands before it.
        self._pooled: dict[str, bool] = {}

    @contextmanager
    def connect(self, database: str) -> Iterator[Connection]:
        """Connect in autocommit mode. A transaction that is open when the block ends is rolled back."""
        with self._connect_unconfigured(database) as connection:
            sessions.configure(connection)
            yield connection

    @contextmanager
    def locking_source(self, token: str | None = None) -> Iterator[Connection]:
        """Connect to the source for work that takes locks there. They are freed if this process stalls.

        With a `token`, another host can find the session by its name, and those of the tools that run meanwhile.
        """
        with self.connect(self.source) as connection:
            # Behind a pooler the server's process goes on to serve others, so there the session is known by its name.
            pid = None if self._pooled[self.source] else connection.info.backend_pid
            with (
                self.watchdog(pid, token) as prefix,
                closing(connection),
            ):  # so that its locks never outlast the watchdog
                if pid is None or token:
                    ask(connection, "SELECT set_config('application_name', %s, false)", prefix)
                yield connection

    @contextmanager
    def watchdog(self, pid: int | None, token: str | None = None) -> Iterator[str]:
        """If this process stalls, have the server end the session `pid`, and those named with the prefix yielded."""
        prefix = session_prefix(token) + secrets.token_hex(4)
        with (
            self.connect(self.source) as watcher,
            self.connect(self.source) as heart,
            watchdog.watching(watcher, heart, pid, prefix),
        ):
            outer, self._guarded = self._guarded, prefix
            try:
                yield prefix
            finally:
                self._guarded = outer

    def run(self, tool: str, database: str, *words: str | Path) -> None:
        """Run a tool such as pg_dump on a database, and raise its complaint if it fails.

        Raises GaveWay if it was ended because it held somebody up while it waited for a lock itself.
        """
        # A dump's locks keep out a migration, and with it everyone who queues behind that.
        with self.watchdog(None) if database == self.source and not self._guarded else nullcontext():
            self._run(tool, database, *words)

    def _run(self, tool: str, database: str, *words: str | Path) -> None:
        session, tools = f"{self._guarded or 'planyard'} {secrets.token_hex(4)}", self._tools
        address = self._address | {"application_name": session, "dbname": database}
        variables = {"PGPASSWORD": self._password} if self._password else {}
        if self._pooled[self.source]:
            with self._connect_unconfigured(database) as connection:
                sessions.check_defaults(connection)
            variables |= sessions.THROUGH_A_POOLER
        else:
            address["options"] = f"{address.get('options', '')} {sessions.as_options(tools.server_version)}"
        with ExitStack() as stack:
            observers: list[Connection] = []

            def look() -> None:
                """Bound the tool's wait for a lock. pg_dump's own deadline leaves out views and sequences."""
                if not observers:
                    observers.append(stack.enter_context(self.connect(self.source)))
                for waited, holds_up in ask(observers[0], _WAITING_TOOL, session):
                    if waited > DEADLINE_SECONDS:
                        raise patience.locked(database)
                    if holds_up and tool == "pg_dump":
                        raise patience.GaveWay

            tools.run(tool, [f"--dbname={make_conninfo('', **address)}", *words], variables, look)

    @cached_property
    def _tools(self) -> Tools:
        with self.connect(self.source) as connection:
            return Tools.find(connection.info.server_version // 10_000)

    @contextmanager
    def _connect_unconfigured(self, database: str) -> Iterator[Connection]:
        connection = self._open(database)
        try:
            if database not in self._pooled:
                self._pooled[database] = self._examine(connection, database)
            yield connection
        except psycopg.errors.LockNotAvailable as error:
            raise patience.locked(database) from error
        except psycopg.Error as error:
            said = error.diag.message_primary or str(error)
            raise PlanyardError(
                f"PostgreSQL: {said}", hint=error.diag.message_hint or "remove the cause, and try again"
            ) from error
        finally:
            connection.close()

    def _open(self, database: str) -> Connection:
        conninfo = make_conninfo("", **self._address, dbname=database)
        try:
            return psycopg.connect(conninfo, password=self._password, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            cause, hint = str(error).splitlines()[0], "check the server and the URL"
            if "no such database" in cause and database != self.source:  # PgBouncer's words
                hint = "let PgBouncer reach the plans' copies: add `* = host=HOST port=PORT` to its [databases]"
            raise Unavailable(f"PostgreSQL cannot be reached: {cause}", hint=hint) from error

    def _examine(self, connection: Connection, database: str) -> bool:
        """Say whether a pooler stands before the database. Refuses one through which a plan cannot work safely."""
        if not poolers.is_pooled(connection):
            return False
        if poolers.shares_sessions(connection, lambda: self._open(database)):
            raise BadSource(f"{database} is behind {poolers.SHARING}", hint=poolers.WAY_OUT)
        [(reached,)] = ask(connection, "SELECT pg_catalog.current_database()")
        if reached != database:
            raise BadSource(
                f"a pooler leads from the name {database} to the database {reached}",
                hint="use the server's own address, or let the pooler pass the names of databases on unchanged",
            )
        return True


def session_prefix(token: str | None) -> str:
    """Return how the names of the guarded sessions begin that work on the apply with this token."""
    return f"planyard {token} " if token else "planyard "


def end_sessions(connection: Connection, database: str) -> None:
    """End the role's sessions in one of planyard's own databases. A pooler keeps them open when their clients leave."""
    own = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = %s AND usename = session_user AND pid <> pg_backend_pid()"""
    ask(connection, own, database)


def ask(connection: Connection, query: str, *values: object) -> list[tuple[Any, ...]]:
    """Run one statement. A `%` in it is a placeholder only if there are values."""
    cursor = connection.execute(query.encode(), values or None)
    return cursor.fetchall() if cursor.description else []
