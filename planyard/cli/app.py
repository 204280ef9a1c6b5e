"""Lists the commands, and is the one place where a failure becomes a message and an exit status."""

import gc
import io
import os
import signal
import sys
from itertools import takewhile
from typing import NoReturn

import click

from planyard import __version__
from planyard.cli import (
    approving,
    changing,
    dashboard,
    demo,
    entering,
    fleet,
    forking,
    hooks,
    init,
    landing,
    mcp,
    moving,
    reading,
    running,
    trust,
    yard,
)
from planyard.cli.results import Interrupted, report
from planyard.client.waiting import Result
from planyard.errors import BadRequest, PlanyardError
from planyard.transport import Refused

_SECTIONS: dict[str, list[click.Command]] = {
    "Work in a plan": [
        running.run,
        changing.open_,
        running.exec_,
        entering.shell,
        entering.path,
        running.env,
        changing.checkpoint,
        changing.rollback,
        forking.fork,
        landing.refresh,
        landing.push,
    ],
    "End a plan": [approving.approve, landing.apply, changing.cancel, landing.revert, changing.resolve, changing.wait],
    "Look": [reading.list_, reading.show, reading.diff, reading.logs, reading.events, dashboard.dashboard],
    "For agents": [hooks.hooks, hooks.hook, mcp.mcp],
    "The local yard": [yard.up, yard.down, yard.status, yard.config, yard.doctor, yard.gc],
    "Server mode": [fleet.migrate, fleet.serve, fleet.worker, fleet.token, fleet.drain, moving.move],
    "Get started": [init.init, trust.trust, demo.demo, yard.completion],
}
_COMPLETE = "_PLANYARD_COMPLETE"


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(70)) for each in commands])


@click.group(
    cls=_Sections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  planyard init\n  planyard run -r code=. -r assets=../assets -- ./edit.sh",
)
@click.version_option(__version__, prog_name="planyard", message="%(prog)s %(version)s")
def planyard() -> None:
    """Sandboxes, checkpoints and all-or-nothing applies for fleets of agents."""


def main() -> NoReturn:
    # Without this, the interpreter's exit would walk all that was imported, several times.
    gc.freeze()
    if instruction := os.environ.get(_COMPLETE):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(planyard, {}, "planyard", _COMPLETE, instruction))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(_invoke(sys.argv[1:] or ["--help"]))
    except BrokenPipeError:
        # Without this, the interpreter's last flush would fail too, and print an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def _invoke(arguments: list[str]) -> int:
    as_json = "--json" in takewhile(lambda word: word != "--", arguments)
    try:
        with planyard.make_context("planyard", arguments) as context:
            return planyard.invoke(context) or 0
    except click.exceptions.Exit as end:
        return end.exit_code
    except click.UsageError as mistake:
        command = mistake.ctx.command_path if mistake.ctx else "planyard"
        failure = Result(None, BadRequest(mistake.format_message(), hint=f"see `{command} --help`"))
    except Refused as refusal:
        failure = Result(refusal.plan, refusal.error)
    except PlanyardError as error:
        failure = Result(None, error)
    except KeyboardInterrupt:
        failure = Result(None, Interrupted("interrupted"))
    except BrokenPipeError:
        raise
    except OSError as cause:
        failure = Result(None, PlanyardError(str(cause), hint="`planyard doctor` checks this machine"))
    return report(failure, as_json=as_json)
