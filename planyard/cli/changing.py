"""Defines the commands that ask for a change to a plan (open, checkpoint, rollback, cancel, resolve), and `wait`."""

import math
import os
import time
from collections.abc import Sequence
from functools import partial

import click

from planyard.cli import only, options, results, terminal
from planyard.cli.options import example
from planyard.client import waiting
from planyard.client.connection import Connection
from planyard.client.waiting import Result, Ticket
from planyard.errors import NotFound
from planyard.transport import Json, Refused

_DOING = {
    "checkpoints": "Saving",
    "rollback": "Rolling back",
    "apply": "Applying",
    "dry-run": "Merging",
    "refresh": "Refreshing",
    "approve": "Approving",
    "push": "Pushing",
    "move": "Moving",
    "cancel": "Cancelling",
    "resolve": "Resolving",
}
_NOTHING_DONE = "nothing was done to any of the plans"
UNFINISHED = ("opening", "open", "rolling_back", "refreshing", "applying", "stuck")


def open_plan(connection: Connection, flags: Json, *, no_wait: bool = False) -> Result:
    body = options.open_request(flags)
    [result] = results.collect(connection, "Opening", [lambda: Ticket(connection.open(body))], no_wait=no_wait)
    return result


def request(action: str, plans: Sequence[str], body: Json, *, no_wait: bool, as_json: bool) -> int:
    """Send the same request for each plan, report how each ended, and return the highest exit status."""
    connection = options.connect()
    if len(plans) > 1:
        plans = _checked(connection, plans, body.get("expect"))
    requests = [partial(waiting.submit, connection, plan, action, body) for plan in plans]
    ended = results.collect(connection, _DOING[action], requests, no_wait=no_wait)
    return max(results.report(result, as_json=as_json) for result in ended)


def _checked(connection: Connection, typed: Sequence[str], checkpoint: str | None) -> list[str]:
    """Return the plans' full ids. A mistake in any argument is refused here, before one plan is changed."""
    try:
        found = {plan["id"]: plan for plan in map(connection.plan, typed)}
    except (Refused, NotFound) as refusal:
        (refusal.error if isinstance(refusal, Refused) else refusal).message += f"; {_NOTHING_DONE}"
        raise
    for name, plan in found.items():
        if checkpoint and plan["state"] == "open" and not _has_checkpoint(plan, checkpoint):
            raise NotFound(
                f"plan {name} has no checkpoint {checkpoint!r}; {_NOTHING_DONE}",
                hint=f"`planyard show {name}` lists its checkpoints",
            )
    return list(found)


def _has_checkpoint(plan: Json, word: str) -> bool:
    return any(word in (saved["id"], saved["name"]) for saved in plan["checkpoints"])


@click.command("open", epilog=example('id=$(planyard open -r code=. -r ../assets --title "Rename the user model")'))
@options.of_open
@options.no_wait
@options.as_json
def open_(*, no_wait: bool, as_json: bool, **flags: object) -> int:
    """Open a plan, with a sandbox of each resource, and print its id."""
    result = open_plan(options.connect(), flags, no_wait=no_wait)
    if as_json or result.error or not result.plan:
        return results.report(result, as_json=as_json)
    results.warn(result)
    for name, sandbox in result.plan["sandboxes"].items():
        if place := sandbox["path"] or sandbox["url"]:
            terminal.note(f"{name}: {place}")
    terminal.out(result.plan["id"])
    return 0


@click.command(epilog=example("planyard checkpoint p-7k2m --name tests-pass"))
@options.plan
@click.option("--name", help="A name to roll back by.")
@click.option("--if-changed", is_flag=True, help="Save nothing if nothing differs from the newest checkpoint.")
@options.no_wait
@options.as_json
def checkpoint(plan: str, name: str | None, *, if_changed: bool, **flags: bool) -> int:
    """Save every sandbox of a plan."""
    # A fleet's server may be too old to know the field.
    return request("checkpoints", [plan], {"name": name} | ({"if_changed": True} if if_changed else {}), **flags)


@click.command(epilog=example("planyard rollback p-7k2m tests-pass", "planyard rollback p-7k2m --only src/app.py"))
@options.plan
@click.argument("checkpoint", required=False)
@only.option
@options.no_wait
@options.as_json
def rollback(plan: str, checkpoint: str | None, paths: Sequence[str], **flags: bool) -> int:
    """Restore every sandbox, or only some paths, to a checkpoint, or to the plan's start.

    CHECKPOINT is an id or a name. The present is first saved as a checkpoint, so a rollback can be undone.
    Inside `exec` or a sandbox's folder, `planyard rollback CHECKPOINT` is enough.
    """
    inside = options.implied_plan()
    if inside and checkpoint is None and not means_a_plan(plan, inside):
        plan, checkpoint = inside, plan
    named = {"only": only.from_root(options.connect(), plan, paths)} if paths else {}
    return request("rollback", [plan], {"checkpoint": checkpoint, **named}, **flags)


def means_a_plan(word: str, inside: str) -> bool:
    """Say whether a word that is typed inside a plan names a plan and not a checkpoint.

    Under `exec` only a whole id does: a mistyped checkpoint must not roll back some plan that it is a prefix of.
    A person who is merely in a sandbox's folder may shorten a generated id, as anywhere else.
    """
    if word == inside:
        return True
    connection = options.connect()
    if _has_checkpoint(connection.plan(inside), word):
        return False
    may_be_short = word.startswith("p-") and word != "p-" and not os.environ.get("PLANYARD_PLAN")
    try:
        return connection.plan(word)["id"] == word or may_be_short
    except (Refused, NotFound):
        return False


@click.command(epilog=example("planyard cancel p-7k2m", "planyard cancel --label run=nightly"))
@options.plans
@options.pairs("--label", "labels", "KEY=VALUE", "Also every unfinished plan with this label, or all of these.")
@click.option("--keep", is_flag=True, help="Leave the sandboxes until `gc`.")
@options.no_wait
@options.as_json
def cancel(plans: list[str], labels: dict[str, str], *, keep: bool, **flags: bool) -> int:
    """Stop each plan's commands, discard its changes and clean up."""
    if labels:
        wanted = [f"{key}={value}" for key, value in labels.items()]
        plans = list(dict.fromkeys([*plans, *(plan["id"] for plan in options.connect().plans(UNFINISHED, wanted))]))
    if not plans:
        terminal.note("No unfinished plan matches.")
        return 0
    return request("cancel", plans, {"keep": keep}, **flags)


@click.command(epilog=example("planyard show p-7k2m", "planyard resolve p-7k2m"))
@options.plan
@options.no_wait
@options.as_json
def resolve(plan: str, **flags: bool) -> int:
    """Give up on a stuck plan's apply or rollback.

    A stuck plan is retried by itself, so first try to remove the obstacle that `show` names. This undoes what can be
    undone, leaves the rest as it is now, names it, and frees the resources. The plan is open again, with its work.
    """
    return request("resolve", [plan], {}, **flags)


@click.command(epilog=example("planyard apply p-7k2m --no-wait", "planyard wait p-7k2m --timeout 5m"))
@options.plans
@click.option("--timeout", metavar="DURATION", help="Give up after this long, with exit status 1.")
@options.as_json
def wait(plans: list[str], timeout: str | None, *, as_json: bool) -> int:
    """Wait for the plans' requests, and exit as the last ones ended."""
    from planyard import durations

    deadline = math.inf if timeout is None else time.monotonic() + durations.parse(timeout).total_seconds()
    connection = options.connect()
    latest = [partial(waiting.latest, connection, plan, deadline) for plan in plans]
    ended = results.collect(connection, "Waiting for", latest, deadline=deadline)
    return max(results.report(result, as_json=as_json) for result in ended)
