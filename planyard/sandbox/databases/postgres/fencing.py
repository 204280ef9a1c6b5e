"""Keeps a host that was paused in an apply from changing the source, once another has taken its journal over.

A session first takes a name with the marker's token in it, then checks the journal's fence, and only then takes locks.
The new host raises the fence, and ends every session with such a name before it looks for the marker. So each session
of the old host has either ended by then, or will check the fence later and stop. Nothing need stay in the source.
"""

import time

from planyard.errors import Unavailable
from planyard.sandbox import fence
from planyard.sandbox.databases.postgres import patience
from planyard.sandbox.databases.postgres.server import Connection, ask, session_prefix

_POLL_SECONDS = 0.01
_OTHERS = """
    SELECT pid || ' ' || application_name FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(application_name, %s) AND pid <> pg_backend_pid()"""
# By its name too, as the process's id may have gone to another session, or a pooler may have passed the process on.
_END = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid || ' ' || application_name = ANY (%s)"


def take_turn(connection: Connection, token: str) -> None:
    """Check the fence, and end the sessions of earlier workers. This one must have its name, and no transaction."""
    # Listed before the check, so that a worker which is paused here can never end the sessions of a later one.
    earlier = [session for (session,) in ask(connection, _OTHERS, session_prefix(token))]
    fence.check()
    deadline = patience.deadline()
    # A session that is told to end may still finish its COMMIT, so it is waited for.
    while earlier and ask(connection, _END, earlier):
        if time.monotonic() > deadline:
            raise Unavailable(
                f"a session of the host that began this apply does not end: {earlier[0]}",
                hint="see in pg_stat_activity what it waits for",
            )
        time.sleep(_POLL_SECONDS)
