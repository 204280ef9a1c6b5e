"""Connects to the state database, and migrates it."""

import fcntl
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, text

from planyard import reserve, urls
from planyard.errors import BadConfig

REVISION = "0009"

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "journal_size_limit=4194304")
# The key of the advisory lock by which writers take turns.
_WRITERS_LOCK = int.from_bytes(b"planyard")
# A host that is cut off or paused in mid-transaction must not keep that lock from the whole fleet.
_SETTINGS = {"idle_in_transaction_session_timeout": "8s", "lock_timeout": "30s", "synchronous_commit": "on"}
# Made by a statement, since a pooler takes no `options`. Those that the URL gives are kept.
_CONFIGURE = """SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) wanted (name, value)
                JOIN pg_settings USING (name) WHERE source <> 'client'"""
_CONNECTION_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}


class Database(ABC):
    """A state database lets writers take turns, so sequences commit in order. `name` holds no password."""

    engine: Engine
    name: str

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one consistent state."""

    @abstractmethod
    def writing(self, *, durable: bool = True) -> AbstractContextManager[Connection]:
        """Open a transaction that no other writer runs beside, and commit it at the end.

        Unless it is `durable`, a local yard may lose it in a power cut, until the next durable write.
        """

    def migrate(self) -> None:
        """Create or upgrade the schema, in one transaction."""
        with self.writing() as connection:
            if self._revision(connection) < REVISION:
                from alembic import command
                from alembic.config import Config

                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", "planyard.plans.store:migrations")
                command.upgrade(config, "head")

    def check_migrated(self) -> None:
        """Raise BadConfig unless the schema is the one that this planyard uses."""
        with self.reading() as connection:
            if self._revision(connection) < REVISION:
                raise BadConfig(f"{self.name} is not set up for this planyard", hint="run `planyard migrate`")

    def _revision(self, connection: Connection) -> str:
        if not connection.dialect.has_table(connection, "alembic_version"):
            return ""
        found = str(connection.scalar(text("SELECT version_num FROM alembic_version")))
        if not found.isdigit():
            raise BadConfig(f"{self.name} belongs to another application", hint="give planyard a database of its own")
        if found > REVISION:
            raise BadConfig(f"{self.name} was written by a newer planyard", hint="upgrade planyard")
        return found


class SqliteDatabase(Database):
    """A local yard keeps its state in one SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)
        self._writing = threading.Lock()
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, connect_args={"timeout": 30}, pool_size=8, max_overflow=-1)
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:
        reserve.draw(self._path.parent)
        # Threads queue here, as SQLite itself would wait by ever longer sleeps.
        with self._writing, self.engine.begin() as connection:
            if connection.info.get("durable") != durable:
                connection.info.pop("durable", None)  # unknown, should the pragma fail
                connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                connection.info["durable"] = durable
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        # Two processes that switch a new database to WAL at once make one of them fail.
        with self._path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().migrate()


class PostgresDatabase(Database):
    """A fleet keeps its state in PostgreSQL. A process opens at most `connections`, as it comes to need them."""

    def __init__(self, url: str, connections: int = 2) -> None:
        if not find_spec("psycopg"):
            raise BadConfig("server mode needs psycopg", hint="install planyard with its extra `postgres`")
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        self.name = urls.hide_password(url)
        try:
            given = conninfo_to_dict(urls.without_driver(url))
        except psycopg.ProgrammingError:
            # The cause is left out, as libpq quotes the part that it cannot read, which may be the password.
            raise BadConfig(f"{self.name} cannot be read", hint="use only libpq's parameters in it") from None
        self._is_examined = False
        self._address: dict[str, Any] = _CONNECTION_OPTIONS | given
        self.engine = create_engine(
            "postgresql+psycopg://",
            isolation_level="READ COMMITTED",
            pool_size=connections,
            # One beyond the pool would be opened anew for each use, which costs PostgreSQL more than most queries.
            max_overflow=0,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "do_connect", self._connect)
        self._writing = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:  # noqa: ARG002 - workers outlive a server's crash
        # Threads queue here, or waiting writers would use up the connections.
        with self._writing, self.engine.begin() as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
            yield connection

    def _connect(self, _dialect: object, _record: object, _words: object, adapters: dict[str, Any]) -> object:
        import psycopg

        from planyard import poolers

        def connect() -> poolers.Connection:
            return psycopg.connect(**(adapters | self._address), autocommit=True)

        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(connect()))
            if not self._is_examined and poolers.is_pooled(connection) and poolers.shares_sessions(connection, connect):
                raise BadConfig(f"{self.name} is behind {poolers.SHARING}", hint=poolers.WAY_OUT)
            self._is_examined = True
            connection.execute(_CONFIGURE, [list(_SETTINGS), list(_SETTINGS.values())])
            connection.autocommit = False
            on_failure.pop_all()
        return connection


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
