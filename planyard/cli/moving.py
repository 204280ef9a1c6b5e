"""Defines the command `move`, and the moves of `drain --move`."""

from functools import partial

import click

from planyard.cli import options, results
from planyard.cli.changing import UNFINISHED, request
from planyard.cli.options import example
from planyard.client import waiting
from planyard.client.connection import Connection

stop = click.option("--stop", is_flag=True, help="First end the commands that run under `exec`.")


@click.command(epilog=example("planyard move p-7k2m", "planyard move p-7k2m --host build-2"))
@options.plan
@click.option("--host", metavar="NAME", help="The host to move it to (default: the least busy).")
@stop
@options.no_wait
@options.as_json
def move(plan: str, host: str | None, *, stop: bool, **flags: bool) -> int:
    """Make a plan's sandboxes on another host. Its parent and children go with it.

    They move as they are now, or as at the newest checkpoint if their host is lost. The fleet needs a [store].
    """
    return request("move", [plan], {"host": host, "stop": stop}, **flags)


def move_all(connection: Connection, host: str, *, stop: bool, as_json: bool) -> int:
    """Move every unfinished plan off a host, each once its pending request is over. Returns the highest exit status."""
    tried, status = set[str](), 0
    while True:
        own = {plan["id"]: plan for plan in connection.plans(UNFINISHED) if plan["host"] == host}
        # A child goes with its parent.
        left = [plan for name, plan in own.items() if name not in tried and plan["parent"] not in own]
        if not left:
            return status
        ready = [plan["id"] for plan in left if plan["state"] in {"open", "stuck"} or plan["unreachable"]]
        if not ready:
            [_] = results.collect(connection, "Waiting for", [partial(waiting.latest, connection, left[0]["id"])])
        tried.update(ready)
        asked = [partial(waiting.submit, connection, plan, "move", {"stop": stop}) for plan in ready]
        for result in results.collect(connection, "Moving", asked):
            status = max(status, results.report(result, as_json=as_json))
