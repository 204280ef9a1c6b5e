"""Connections to the state database, and its migrations."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, text

from planyard import reserve
from planyard.errors import BadConfig

REVISION = "0002"

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "journal_size_limit=4194304")


class Database:
    """Writers take turns, so sequences commit in order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = threading.Lock()
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, connect_args={"timeout": 30}, pool_size=8, max_overflow=-1)
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        reserve.draw(self._path.parent)
        # Threads queue here, as SQLite's own waiting is by ever longer sleeps.
        with self._turn, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        """Create or upgrade the schema, in one transaction."""
        # Two processes that switch a new database to WAL at once make one of them fail.
        with self._path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self.writing() as connection:
                found = _revision(connection)
                if found > REVISION:
                    raise BadConfig(f"{self._path} was written by a newer planyard", hint="upgrade planyard")
                if found < REVISION:
                    _upgrade(connection)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _revision(connection: Connection) -> str:
    if not connection.dialect.has_table(connection, "alembic_version"):
        return ""
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "planyard.plans:migrations")
    command.upgrade(config, "head")
