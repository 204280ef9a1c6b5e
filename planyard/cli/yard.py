"""Defines the commands about the yard itself: up, down, status, config, doctor, gc and completion."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from planyard.cli import options, results, terminal, views
from planyard.cli.options import example
from planyard.client.connection import Connection
from planyard.client.remote import RemoteYard
from planyard.errors import PlanyardError
from planyard.transport import Json

_VERDICT_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(epilog=example("planyard up --detach"))
@click.option("-d", "--detach", is_flag=True, help="Run it in the background, and return once it answers.")
@options.as_json
def up(*, detach: bool, as_json: bool) -> None:
    """Start the yard, and keep it running until `down`.

    Other commands start the yard by themselves; started so, it stops after 15 idle minutes.
    """
    from planyard.config import describe

    yard = options.local_yard()
    describe(yard.home)
    if detach or not yard.supervise():
        with terminal.progress("Starting the yard"):
            Connection(yard).call("/healthz")
        yard.keep_running()
    _show_status(yard.status(), as_json=as_json)


@click.command(epilog=example("planyard down"))
@options.as_json
def down(*, as_json: bool) -> None:
    """Stop the yard. Plans and pending requests survive."""
    yard = options.local_yard()
    with terminal.progress("Stopping the yard"):
        was_running = yard.stop()
    if as_json:
        terminal.emit(yard.status())
    else:
        terminal.out("Stopped the yard." if was_running else "The yard was not running.")


@click.command(epilog=example("planyard status --json | jq -r .redis_url"))
@options.as_json
def status(*, as_json: bool) -> None:
    """Show the yard's processes, without starting it; or a fleet's hosts, plans and queues."""
    if RemoteYard.from_environment():
        (terminal.emit if as_json else views.fleet)(options.connect().call("/v1/status"))
    else:
        _show_status(options.local_yard().status(), as_json=as_json)


def _show_status(found: Json, *, as_json: bool) -> None:
    if as_json:
        terminal.emit(found)
        return
    terminal.out(f"The yard is {'running' if found['running'] else 'not running'}.")
    rows = [[name, found[name]] for name in ("version", "home", "logs", "redis_url") if found[name]]
    pids: dict[str, list[str]] = {}
    for process in found["processes"]:
        pids.setdefault(process["role"], []).append(str(process["pid"]))
    terminal.table(["", ""], [*rows, *([role, f"pid {', '.join(each)}"] for role, each in pids.items())])
    if pids and not found["running"]:
        terminal.out("These have lost their supervisor; the next command replaces them, and `planyard down` ends them.")
    if found["error"]:
        results.show_error(PlanyardError.from_json(found["error"]), "last error", write=terminal.out)


@click.command(epilog=example("PLANYARD_CONFIG=./planyard.toml planyard config"))
@options.as_json
def config(*, as_json: bool) -> None:
    """Check the config, and print where it is and what is in force."""
    yard = options.local_yard()
    if RemoteYard.from_environment() or yard.status()["running"]:
        found = options.connect().call("/v1/config")
    else:
        from planyard.config import describe

        found = describe(yard.home)
    if project := _project_here():
        found |= {"project": project}
    if as_json:
        terminal.emit(found)
        return
    terminal.out(f"# {found['path']}" + ("" if found["exists"] else " (there is no such file)"), bold=True)
    for line in _settings(found["settings"]):
        terminal.out(line)
    if project:
        terminal.out()
        terminal.out(f"# {project['path']}, as last trusted and with the keys that the above overrides", bold=True)
        for line in _settings({"resources": project["resources"]}):
            terminal.out(line)
        if error := project["error"]:
            terminal.note(f"warning: {error['message']}; {error['hint']}", "yellow")


def _project_here() -> Json | None:
    """Describe the project around the working directory. A fleet uses none."""
    from planyard.projects.describing import describe

    return None if RemoteYard.from_environment() else describe(options.local_yard().home, Path())


def _settings(table: Json, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"


@click.command(epilog=example("planyard doctor"))
@options.as_json
def doctor(*, as_json: bool) -> int:
    """Check git, Redis, disk space, mounts, the config, its store and its PostgreSQL servers."""
    from planyard.local.doctor import examine

    checks = examine(options.local_yard().home)
    healthy = all(check.verdict != "failed" for check in checks)
    if as_json:
        terminal.emit({"ok": healthy, "checks": [asdict(check) for check in checks]})
    else:
        rows: list[list[terminal.Cell]] = []
        for check in checks:
            rows.append([(check.verdict, _VERDICT_COLOURS[check.verdict]), check.name, check.finding])
            if check.remedy:
                rows.append(["", "", f"hint: {check.remedy}"])
        terminal.table(["", "", ""], rows)
    return 0 if healthy else 1


@click.command(epilog=example("planyard gc --all --dry-run"))
@click.argument("plans", metavar="[PLAN]...", nargs=-1, shell_complete=options.complete_plan)
@click.option("--all", "everything", is_flag=True, help="Remove all kept sandboxes now.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.as_json
def gc(plans: tuple[str, ...], *, everything: bool, dry_run: bool, as_json: bool) -> int:
    """Free the disk space that ended plans still hold.

    Kept sandboxes go once their retention has passed, or now if their plan is named. Open plans are never touched.
    """
    with terminal.progress("Collecting"):
        found = options.connect().collect_garbage(plans, everything=everything, dry_run=dry_run)
    errors = [PlanyardError.from_json(error) for error in found["failed"]]
    if as_json:
        terminal.emit(found)
    elif not found["removed"]:
        terminal.out("Nothing was removed." if errors else "Nothing to remove.")
    else:
        from rich.filesize import decimal

        for each in found["removed"]:
            size = "" if each["bytes"] is None else f" ({decimal(each['bytes'])})"
            # These are named by their source, which must not seem to be what was removed.
            kinds = {
                "spare": "a spare checkout of",
                "install": "an install of",
                "copy": "a shared copy of",
                "cache": "the caches for",
                "store": "from the store",
            }
            kind = kinds.get(each["kind"], each["kind"])
            terminal.out(f"{'Would remove' if dry_run else 'Removed'} {kind} {each['name']}{size}")
    for warning in found.get("warnings", ()):
        terminal.note(f"warning: {warning}", "yellow")
    for error in errors:
        results.show_error(error)
    return max((error.exit_status for error in errors), default=0)


@click.command(epilog=example('eval "$(planyard completion bash)"    # in ~/.bashrc'))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> int:
    """Print a shell's script for completing commands and plan ids."""
    from click.shell_completion import shell_complete

    return shell_complete(context.find_root().command, {}, "planyard", "_PLANYARD_COMPLETE", f"{shell}_source")
