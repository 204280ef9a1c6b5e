"""Databases of either engine, reached by URL, and plans on them."""

import itertools
import sqlite3
from contextlib import closing, contextmanager

import psycopg

from planyard import urls
from planyard.drivers import sqlite
from tests.support.plans import Plan, resource


def connect(url):
    if url.startswith(sqlite.PREFIX):
        return sqlite3.connect(url.removeprefix(sqlite.PREFIX), isolation_level=None)
    return psycopg.connect(url, autocommit=True)


def run(url, script):
    with closing(connect(url)) as connection:
        getattr(connection, "executescript", connection.execute)(script)


def rows(url, query):
    with closing(connect(url)) as connection:
        return connection.execute(query).fetchall()


class Sqlite:
    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()

    def database(self, script):
        while (path := self.folder / f"source {next(self._numbers)}.db").exists():
            pass
        run(url := f"{sqlite.PREFIX}{path}", script)
        return url

    def objects(self, url):
        return rows(url, "SELECT name, sql FROM sqlite_master ORDER BY 1")

    def markers(self, url):
        return rows(url, "SELECT name FROM sqlite_master WHERE name LIKE 'planyard%'")


class Postgres:
    def __init__(self, server):
        self.server = server

    def database(self, script):
        run(url := self.server.database(), script)
        return url

    def objects(self, url):
        columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
        return rows(
            url, f"{columns} UNION SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1, 2"
        )

    def markers(self, url):
        return rows(url, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'planyard%'")


def url_of(plan, name):
    """As the agent gets it, with the password."""
    return url_on(next(each.source for each in plan.resources if each.name == name), plan.manager.refs()[name].url)


def url_on(source, shown):
    """A sandbox's URL as it is shown, with the password of its source."""
    return shown if shown.startswith(sqlite.PREFIX) else urls.with_database(source, urls.database(shown))


class DatabasePlan(Plan):
    """`source` and `url` are those of its first resource."""

    @property
    def source(self):
        return self.resources[0].source

    @property
    def url(self):
        return url_of(self, self.resources[0].name)


@contextmanager
def opener(engine, home):
    """Gives a function that opens a plan on a new database made by a script. The plans are cleaned up at the end."""
    plans = []

    def open_plan(script, setup=None, disk_limit=1 << 30, **settings):
        database = resource(engine.database(script), "transaction_rollback", "db", **settings)
        plans.append(DatabasePlan(home, database, plan=f"p-{len(plans)}", disk_limit=disk_limit))
        return plans[-1].open(setup and (lambda plan: run(plan.url, setup)))

    try:
        yield open_plan
    finally:
        for plan in plans:
            plan.manager.cleanup_all()


def contents(file):
    """The bytes of one of a parcel's files."""
    return file if isinstance(file, bytes) else file.read_bytes()


def written(parcel, folder):
    """A folder with a parcel's files, as the store would give them."""
    for name, file in parcel.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents(file))
    return folder
