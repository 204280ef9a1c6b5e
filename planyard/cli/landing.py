"""Defines the commands that bring a plan and its sources together: apply, refresh, push and revert."""

from functools import partial

import click

from planyard.cli import options, results, rows, terminal
from planyard.cli.changing import request
from planyard.cli.options import example
from planyard.client import waiting

_expect = click.option(
    "--expect", metavar="CHECKPOINT", help="Refuse if the sandboxes have changed since this checkpoint."
)


@click.command(epilog=example('planyard apply p-7k2m p-x91c --message "Rename the user model"'))
@options.plans
@options.message
@click.option("--dry-run", is_flag=True, help="Only find the conflicts that an apply would meet now.")
@click.option("--rows", "with_rows", is_flag=True, help="With --dry-run, also print every row that would change.")
@_expect
@click.option("--stop", is_flag=True, help="First end the plan's `exec` commands, such as a dev server.")
@options.no_wait
@options.as_json
def apply(
    plans: list[str],
    message: str | None,
    expect: str | None,
    *,
    dry_run: bool,
    with_rows: bool,
    stop: bool,
    **flags: bool,
) -> int:
    """Carry each plan's changes to its sources, all or nothing."""
    if with_rows and (flags["no_wait"] or not dry_run):
        raise click.UsageError("--rows needs --dry-run, and cannot go with --no-wait")
    if with_rows:
        return max(_dry_run_with_rows(plan, expect, as_json=flags["as_json"]) for plan in plans)
    if dry_run:
        return request("dry-run", plans, {"expect": expect}, **flags)
    return request("apply", plans, {"message": message, "expect": expect, "stop": stop}, **flags)


def _dry_run_with_rows(plan: str, expect: str | None, *, as_json: bool) -> int:
    connection = options.connect()
    asking = partial(waiting.submit, connection, plan, "dry-run", {"expect": expect, "rows": {}})
    [result] = results.collect(connection, "Merging", [asking])
    status = results.report(result, as_json=as_json)
    if page := result.outcome.get("data", {}).get("rows"):
        rows.show(connection.row_pages(plan, page), as_json=as_json)
    return status


@click.command(epilog=example("planyard refresh p-7k2m", "planyard refresh p-7k2m --reset db"))
@options.plan
@click.option("--prefer", type=click.Choice(["source", "plan"]), help="Settle conflicts that cannot have markers.")
@click.option("--reset", metavar="NAME", multiple=True, help="Make this sandbox anew, without the plan's changes.")
@options.no_wait
@options.as_json
def refresh(plan: str, prefer: str | None, reset: tuple[str, ...], **flags: bool) -> int:
    """Bring the sources' newer changes into a plan's sandboxes.

    A checkpoint is taken first. Conflicts are left for you to settle, text between markers; the exit status is then 3.
    """
    return request("refresh", [plan], {"prefer": prefer, "reset": list(reset)}, **flags)


@click.command(epilog=example("planyard push p-7k2m --branch rename-user"))
@options.plan
@click.option("--branch", help="The branch to push to (default: where the last push went, or planyard/PLAN).")
@click.option("--remote", help="One of the repository's remotes (default: that of the target branch, or origin).")
@options.message
@_expect
@options.no_wait
@options.as_json
def push(
    plan: str, branch: str | None, remote: str | None, message: str | None, expect: str | None, **flags: bool
) -> int:
    """Publish a plan's git work on a branch, for review.

    The plan stays open, and can be pushed again. Once the branch is merged, `apply` lands the rest.
    """
    return request("push", [plan], {"branch": branch, "remote": remote, "message": message, "expect": expect}, **flags)


@click.command(epilog=example("planyard revert p-7k2m", "planyard revert p-7k2m --skip db"))
@options.plan
@options.message
@click.option("--skip", metavar="NAME", multiple=True, help="Leave this resource as it is.")
@click.option("--no-apply", is_flag=True, help="Leave the new plan open, to review it.")
@options.as_json
def revert(plan: str, message: str | None, skip: tuple[str, ...], *, no_apply: bool, as_json: bool) -> int:
    """Undo an applied plan on all its resources, as a new plan.

    What `migrate` did to a database cannot be undone, so such a database must be skipped.
    """
    connection, data = options.connect(), {"skip": list(skip)} if skip else {}
    [result] = results.collect(connection, "Opening", [partial(waiting.submit, connection, plan, "revert", data)])
    if result.plan and not result.error and not no_apply:
        results.warn(result)
        applying = partial(waiting.submit, connection, result.plan["id"], "apply", {"message": message})
        [result] = results.collect(connection, "Applying", [applying])
    status = results.report(result, as_json=as_json, tell=terminal.note)
    if result.plan and not as_json:
        terminal.out(result.plan["id"])
    return status
