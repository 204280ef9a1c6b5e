"""The commands that run the user's command in a plan: exec and run; and env, for one run elsewhere."""

import os
import shlex
from functools import partial

import click

from planyard.cli import options, results, terminal
from planyard.cli.changing import open_plan
from planyard.cli.options import example
from planyard.client import waiting
from planyard.client.transport import Json
from planyard.client.waiting import Result
from planyard.errors import Cancelled, CommandFailed, PlanyardError
from planyard.fleet import own_host
from planyard.home import Home


class _WithCommand(click.Command):
    """Takes all that follows `--` as the parameter `command`. click alone forgets where the `--` stood."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        own, command = args[:split], args[split + 1 :]
        if not (ctx.resilient_parsing or (command and command[0]) or set(own) & set(ctx.help_option_names)):
            raise click.UsageError("the command to run is missing; it goes after `--`", ctx)
        rest = super().parse_args(ctx, own)
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@click.command("exec", cls=_WithCommand, epilog=example('planyard exec p-7k2m -- my-agent "rename User to Account"'))
@options.plan
@click.option("--json", is_flag=True, expose_value=False, help="Print a refusal as JSON.")
def exec_(plan: str, command: list[str]) -> int:
    """Run a command in a plan's first sandbox, and exit as it does.

    The command gets PLANYARD_PLAN and, for each resource, PLANYARD_RESOURCE_<NAME>.
    """
    from planyard.cli import child

    return child.replace(options.connect(), plan, command)


@click.command(cls=_WithCommand, epilog=example("planyard run -r code=. -r assets=../assets -- ./edit.sh"))
@options.of_open
@click.option("-m", "--message", help="The commit message.")
@click.option("--no-apply", is_flag=True, help="Leave the plan open, to review it.")
@click.option("--no-wait", is_flag=True, help="Return once the request to apply is stored.")
@options.as_json
def run(
    command: list[str], message: str | None, *, no_apply: bool, no_wait: bool, as_json: bool, **flags: object
) -> int:
    """Open a plan, run a command in it, and apply it if that succeeds.

    If the command fails, the plan stays open with its work, and the exit status is 7.
    """
    from planyard.cli import child

    connection = options.connect()
    if os.environ.get("PLANYARD_URL"):  # the command runs here, so its sandboxes must be
        flags["host"] = flags["host"] or own_host(Home.locate())
    opened = open_plan(connection, flags)
    if opened.error or not opened.plan:
        return results.report(opened, as_json=as_json)
    results.warn(opened)
    name = opened.plan["id"]
    terminal.note(f"Opened plan {name}.")
    status = child.supervise(connection, name, command, to_stderr=as_json)
    plan = connection.plan(name)
    if error := _failure(plan, command[0], status):
        result = Result(plan, error)
    elif no_apply:
        result = Result(plan)
    else:
        request = partial(waiting.submit, connection, name, "apply", {"message": message})
        [result] = results.collect(connection, "Applying", [request], no_wait=no_wait)
    # Standard output is the command's.
    status = results.report(result, as_json=as_json, tell=terminal.note)
    if no_apply and not status:
        terminal.note(f"  review it with `planyard diff {name}`, then `planyard apply {name}`")
    return status


@click.command(epilog=example('eval "$(planyard env p-7k2m)"', "planyard env p-7k2m --json | jq -r '.mounts[]'"))
@options.plan
@options.as_json
def env(plan: str, *, as_json: bool) -> None:
    """Print the variables that `exec` would set, and the paths that a container must mount."""
    found = options.connect().environment(plan, mounts=True)
    if as_json:
        terminal.emit({name: found[name] for name in ("plan", "host", "directory", "variables", "mounts")})
        return
    for name, value in found["variables"].items():
        terminal.out(f"export {name}={shlex.quote(value)}")
    if found["directory"]:
        terminal.out(f"# work in: {found['directory']}")
    for path in found["mounts"]:
        terminal.out(f"# mount: {path}")


def _failure(plan: Json, program: str, status: int) -> PlanyardError | None:
    name = plan["id"]
    if plan["state"] == "cancelled":
        return Cancelled(f"plan {name} was cancelled while '{program}' ran; nothing was applied")
    if status == 0:
        return None
    end = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
    return CommandFailed(
        f"'{program}' {end}; plan {name} is still open, and nothing was applied",
        hint=f"resume with `planyard exec {name} -- COMMAND` and `planyard apply {name}`, or `planyard cancel {name}`",
    )
