"""Has the server end a stalled worker's sessions, which frees their locks.

The watchdog runs on the server, so it works when the worker's whole machine is frozen. No setting would do: a session
that stalls in the middle of a COPY is not idle, and heeds no statement timeout.
"""

import select
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.sql import SQL

from planyard.errors import Stalled
from planyard.sandbox.databases import heartbeat

_ANSWER_SECONDS = 2
_FIRED = b"PY001"
# It ends by itself once the heartbeat's session has gone, or has lost its name, as it does in a pooler's hands.
# It looks often at first, as most locks are held only briefly. It commits after each look, since CREATE INDEX
# CONCURRENTLY waits for every older transaction.
_WATCH = SQL("""
    DO $$ DECLARE beat timestamptz; began timestamptz := now(); BEGIN LOOP
        PERFORM pg_stat_clear_snapshot();
        SELECT state_change INTO beat FROM pg_stat_get_activity({heart}) WHERE application_name = {name};
        EXIT WHEN NOT FOUND;
        IF clock_timestamp() > beat + make_interval(secs => {seconds}) THEN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
            WHERE (pid = {session} AND backend_start <= began) OR starts_with(application_name, {prefix});
            RAISE SQLSTATE {fired} USING MESSAGE = 'planyard ended the sessions of a stalled worker';
        END IF;
        PERFORM pg_sleep(least(0.5, 0.005 + extract(epoch FROM clock_timestamp() - began) / 20));
        COMMIT;
    END LOOP; END $$""")


@contextmanager
def watching(
    watcher: psycopg.Connection[Any],
    heart: psycopg.Connection[Any],
    session: int | None,
    prefix: str,
) -> Iterator[None]:
    """Guard the session with that process id, and those whose application name has that prefix.

    `watcher` and `heart` are spare connections, and are used up. Raises Stalled if the sessions were ended, as
    others may have written since.
    """

    def beat() -> None:
        with suppress(psycopg.OperationalError):  # the guarded sessions report a lost server themselves
            heart.execute("SELECT")

    name = f"heart of {prefix}"
    [(pid, _)] = heart.execute("SELECT pg_backend_pid(), set_config('application_name', %s, false)", [name])
    script = _WATCH.format(
        heart=pid, name=name, seconds=heartbeat.STALL_SECONDS, session=session, prefix=prefix, fired=_FIRED.decode()
    )
    watcher.pgconn.send_query(script.as_bytes(watcher))
    try:
        with heartbeat.beating(beat):
            yield
    except Exception as error:
        if _has_fired(watcher, heart):
            raise Stalled(
                f"the worker stalled for {heartbeat.STALL_SECONDS} s, and so lost its locks on the database",
                hint="try again",
            ) from error
        raise
    _has_fired(watcher, heart)


def _has_fired(watcher: psycopg.Connection[Any], heart: psycopg.Connection[Any]) -> bool:
    """End the watch, and tell whether it had ended the guarded sessions."""
    with suppress(psycopg.OperationalError), closing(heart):
        heart.pgconn.send_query(b"RESET application_name")  # its answer is not awaited, as the server may be gone
    with suppress(psycopg.OperationalError):
        waiting = select.poll()
        waiting.register(watcher.pgconn.socket, select.POLLIN)
        while watcher.pgconn.is_busy():
            if not waiting.poll(1000 * _ANSWER_SECONDS):
                return False
            watcher.pgconn.consume_input()
        result = watcher.pgconn.get_result()
        return result is not None and result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) == _FIRED
    return False
