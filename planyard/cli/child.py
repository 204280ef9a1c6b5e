"""Runs the user's command in a plan, registers it there before it starts, and reports how it ended."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from planyard import plan_access, processes
from planyard.cli import results, standing_in, terminal
from planyard.cli.recording import Recording
from planyard.cli.relay import Relay
from planyard.client.connection import Connection
from planyard.confinement.programs import signals
from planyard.errors import PlanyardError, WrongState
from planyard.fleet import own_host
from planyard.home import Home
from planyard.redirects import environment, leaving
from planyard.redirects.places import Places
from planyard.transport import Json

_NOT_FOUND = 127
_NOT_RUNNABLE = 126
# Once the command has been told to stop, a reader that takes no more of its output is waited for this long.
_LAST_OUTPUT_SECONDS = 1


def replace(connection: Connection, plan: str, command: Sequence[str], *, confine: bool = False) -> int:
    """Run the command in place of this process, as far as its caller can tell, and end as the command does."""
    if plan_access.current(Home.locate()):
        return _end_as(_from_inside(connection, plan, command))
    context = _context(connection, plan, command, confine=confine)
    return _end_as(_run(connection, context, command, is_replaced=True))


def supervise(connection: Connection, plan: str, command: Sequence[str], *, to_stderr: bool, in_subfolder: bool) -> int:
    """Run the command as a child. Returns its exit status, or the negative of the signal that ended it.

    With `in_subfolder`, it starts where the working directory is in the sandbox, and not at the top.
    """
    if plan_access.current(Home.locate()):
        return _from_inside(connection, plan, command, to_stderr=to_stderr)
    context = _context(connection, plan, command, in_subfolder=in_subfolder)
    return _run(connection, context, command, to_stderr=to_stderr)


def _run(
    connection: Connection, context: Json, command: Sequence[str], *, is_replaced: bool = False, to_stderr: bool = False
) -> int:
    recording = Recording(connection, context["plan"], Path(context["register"]), command)
    # A stream that the caller has closed is None.
    is_relayed = all(stream and not stream.isatty() for stream in (sys.stdout, sys.stderr))
    relay = Relay(recording.notes, 2 if to_stderr else 1, 2) if is_relayed else None
    child, release = _fork(context, command, relay, to_stderr=to_stderr)
    with ExitStack() as stack:
        stack.callback(os.close, release)
        _enrol(connection, context, child)
        recording.start(child, keeps_output=is_relayed)
        if is_replaced:
            signals.let_go(kept=[2])
        passed_on = standing_in.ALL if is_replaced else standing_in.STOPPING
        came = stack.enter_context(standing_in.forwarding(child, passed_on, kill_too=is_replaced))
        os.write(release, b"\n")
        status = standing_in.wait(child)
    stops = [number for number in came if number in standing_in.STOPPING]
    output = relay.finish(_LAST_OUTPUT_SECONDS if stops or status < 0 else None) if relay else {}
    if fault := output.pop("fault", None):
        status = status or 1
    # Work that was cut short is not a success, however politely the command left.
    ending = status or (-stops[0] if stops else 0)
    recording.end(status if is_replaced else ending, output)
    if fault:
        terminal.note(f"error: the output of '{command[0]}' could not be written: {fault}", "red")
    return status if is_replaced else ending


def _fork(context: Json, command: Sequence[str], relay: Relay | None, *, to_stderr: bool) -> tuple[int, int]:
    """Fork the command's process. Returns its id, and a pipe on which it waits for a byte before it starts."""
    read_end, write_end = os.pipe()
    # If the caller ignores SIGCHLD, the command's status would be thrown away.
    inherited = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGCHLD, inherited)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.close(write_end)
            if os.read(read_end, 1):
                if relay:
                    relay.attach()
                elif to_stderr:
                    os.dup2(2, 1)
                status = _exec(context, command)
        finally:
            os._exit(status)
    # The read end stays open here, so that the byte can be sent even if the child has been killed.
    if relay:
        relay.let_go()
    return child, write_end


def _context(
    connection: Connection,
    plan: str,
    command: Sequence[str],
    *,
    in_subfolder: bool = False,
    confine: bool = False,
    added: Mapping[str, str] | None = None,
) -> Json:
    """Return the folder, variables and register with which the command runs. Refuse a plan on another host."""
    context = connection.environment(plan)
    if context["host"] not in {None, own := own_host(Home.locate())}:
        raise WrongState(
            f"plan {context['plan']} lives on the host {context['host']!r}, and this is {own!r}",
            hint="run the command there, with the PLANYARD_HOME of its worker; if that host is lost, or to work on"
            f" another, run `planyard move {context['plan']} --host NAME`",
        )
    shown = connection.plan(context["plan"])
    sandboxes = shown["sandboxes"]
    if in_subfolder:
        context |= {"directory": _same_subfolder(context["plan"], sandboxes, context["directory"])}
    context |= {"environment": _environment(sandboxes, context, command)}
    # A yard that an earlier version has started says nothing of this.
    if confine or context.get("confinement", {}).get("required"):
        from planyard.cli import confining

        context["launcher"], context["environment"] = confining.wrapped(
            context, shown, command, added or {}, partial(_in_child, connection)
        )
    return context


def _in_child(connection: Connection, plan: str, command: Sequence[str], added: Mapping[str, str]) -> int:
    """Run a command for the porter, as `replace` would."""
    context = _context(connection, plan, command, confine=True, added=added)
    return _end_as(_run(connection, context, command, is_replaced=True))


def _from_inside(connection: Connection, plan: str, command: Sequence[str], *, to_stderr: bool = False) -> int:
    """Run a command for a caller that is confined. In the caller's own plan, it takes this process's place."""
    from planyard.cli import porter

    context = connection.environment(plan)
    if context["plan"] != os.environ.get("PLANYARD_PLAN"):
        return porter.ask(context["plan"], command, to_stderr=to_stderr)
    return _exec(context | {"environment": context["variables"] | dict(os.environ)}, command)


def _end_as(status: int) -> int:
    return status if status >= 0 else signals.end_as(status)


def _same_subfolder(plan: str, sandboxes: Json, top: str) -> str:
    """Return the working directory's counterpart in the sandbox at `top`, having made it if git does not hold it."""
    source = next(each["source"] for each in sandboxes.values() if each["path"] == top)
    folder = Path(top) / Path.cwd().relative_to(source)
    hint = f"`planyard exec {plan} -- COMMAND` runs it at the top; `planyard cancel {plan}` ends the plan"
    if not folder.resolve().is_relative_to(Path(top).resolve()):
        raise PlanyardError(f"{folder} leads out of the sandbox by a link", hint=hint)
    # What is below .git belongs to git, which a sandbox has in another form.
    if ".git" in folder.relative_to(top).parts:
        return top
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as cause:
        raise PlanyardError(f"{folder} cannot be a folder, as the last commit has a file there", hint=hint) from cause
    return str(folder)


def _environment(sandboxes: Json, context: Json, command: Sequence[str]) -> dict[str, str]:
    """Return the command's variables, and say what had to change in the caller's."""
    places, register = Places.of(sandboxes), Path(context["register"])
    is_inside = all(os.environ.get(name) == value for name, value in context["variables"].items())
    inherited = os.environ if is_inside else leaving.without_plan(os.environ)
    named = environment.virtualenvs_named(command, Path(context["directory"] or "."))
    made = environment.for_plan(inherited, context["variables"], places, register.parent, named)
    for note in made.notes:
        terminal.note(f"warning: {note}", "yellow")
    return processes.marked(register, made.variables)


def _enrol(connection: Connection, context: Json, pid: int) -> None:
    # Asking again afterwards closes the race: either an apply sees the command, or the command sees the apply.
    try:
        processes.enrol(Path(context["register"]), pid)
    finally:
        connection.environment(context["plan"])


def _exec(context: Json, command: Sequence[str]) -> int:
    variables = context["environment"]
    # A relative path would name another yard once the folder changes.
    home = Home.locate()
    variables |= {
        name: str(path)
        for name, path in (("PLANYARD_HOME", home.path), ("PLANYARD_CONFIG", home.config))
        if variables.get(name)
    }
    if directory := context["directory"]:
        try:
            os.chdir(directory)
        except OSError as cause:
            hint = (
                f"`planyard rollback {context['plan']}` restores it; `planyard cancel {context['plan']}` ends the plan"
            )
            results.show_error(PlanyardError(f"cannot enter the sandbox {directory}: {cause.strerror}", hint=hint))
            return _NOT_RUNNABLE
        variables["PWD"] = directory
    # Python ignores these, and a command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        arguments = context.get("launcher", command)
        os.execvpe(arguments[0], list(arguments), variables)  # noqa: S606
    except OSError as cause:
        where = directory and f"commands run in {directory}"
        results.show_error(PlanyardError(f"cannot run '{command[0]}': {cause.strerror}", hint=where))
        return _NOT_FOUND if isinstance(cause, FileNotFoundError) else _NOT_RUNNABLE
