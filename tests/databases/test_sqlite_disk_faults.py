"""Where planyard tries a statement to see if SQLite takes it, a fault of the disk is an error and not an answer."""

import sqlite3
from contextlib import closing, contextmanager
from functools import partial

import pytest

from planyard.errors import PlanyardError
from planyard.sandbox.databases.sqlite import migration_result
from tests.databases.test_sqlite_merge import dump, engine  # noqa: F401
from tests.support.databases import rows, run


@contextmanager
def failing_at(beginning):
    """Statements that begin so are run, and then report a fault of the disk."""

    class Failing(sqlite3.Connection):
        def execute(self, statement, *values):
            cursor = super().execute(statement, *values)
            if not statement.startswith(beginning):
                return cursor
            cursor.close()
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorcode = sqlite3.SQLITE_IOERR_READ
            raise error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Failing))
        yield


@pytest.mark.parametrize("beginning", ["ALTER TABLE t ADD c", "EXPLAIN"], ids=["a default", "a view"])
def test_an_apply_fails_with_the_fault_and_can_be_asked_for_again(open_on, beginning):
    plan = open_on("CREATE TABLE people (id integer PRIMARY KEY); INSERT INTO people VALUES (1)")
    run(plan.url, "ALTER TABLE people ADD team text DEFAULT 'none'")
    run(plan.source, "INSERT INTO people VALUES (2); CREATE VIEW everyone AS SELECT * FROM people")
    before = dump(plan.source)
    with failing_at(beginning), pytest.raises(PlanyardError, match="disk I/O error") as raised:
        plan.apply()
    assert (raised.type, dump(plan.source)) == (PlanyardError, before)
    plan.apply()
    assert rows(plan.source, "SELECT * FROM everyone ORDER BY id") == [(1, "none"), (2, "none")]


def test_rows_that_cannot_be_read_are_not_taken_for_changed_by_a_migration(tmp_path):
    files = [tmp_path / "old.db", tmp_path / "new.db"]
    for file in files:
        with closing(sqlite3.connect(file)) as connection:
            connection.create_collation("odd", lambda one, other: (one > other) - (one < other))
            connection.executescript("CREATE TABLE t (name text COLLATE odd PRIMARY KEY); INSERT INTO t VALUES ('a')")
    assert not migration_result.between(*files).changed
    with failing_at("SELECT quote("), pytest.raises(PlanyardError, match="disk I/O error"):
        migration_result.between(*files)
