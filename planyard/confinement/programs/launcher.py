"""Stands for a confined command in the world outside: it passes signals on, and ends as the command does.

bubblewrap would pass on no signal, and would turn a death by one into an exit status. So once it has set things up
it is ended, and the command becomes the launcher's own child.
"""

import json
import os
import signal
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from planyard.confinement.programs import command_for, joining, keystrokes, signals, system
from planyard.confinement.programs.joining import OWNER, CannotConfine

# One variable holds what `wrapping.py` has ordered. The command's own have a prefix, so that they act only inside.
ORDER, PREFIX = "_PLANYARD_LAUNCH", "_PLANYARD_GIVEN_"
CANNOT_CONFINE = 126

_CREDENTIALS = struct.Struct("iII")


def main() -> NoReturn:
    """Run the command that the arguments name."""
    blocked = [int(each) for each in signal.pthread_sigmask(signal.SIG_BLOCK, signals.WATCHED)]
    order, has_terminal = json.loads(os.environ[ORDER]), _has_terminal()
    variables = {name.removeprefix(PREFIX): value for name, value in os.environ.items() if name.startswith(PREFIX)}
    ignored = [int(signal.SIGINT)] * (signal.getsignal(signal.SIGINT) == signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        warden, namespaces = joining.join(order)
        entry, child, folders = _start(order, namespaces)
        stand_ins = _filled(folders, order["stand_ins"])
        system.send(entry, (sys.argv[1:], variables, ignored, blocked, has_terminal, list(namespaces.values())))
    except (CannotConfine, OSError) as error:
        sys.stderr.write(
            f"error: the command was not run, as it cannot be confined: {error}\n  hint: {order['hint']}\n"
        )
        sys.exit(CANNOT_CONFINE)
    signals.let_go(kept=[0, 2] if has_terminal else [2])
    status = signals.wait(child)
    warden.close()
    if has_terminal:
        with suppress(OSError):  # a shell inside has taken the terminal, and cannot name the group to give it back to
            _take_terminal_back()
    for stand_in in stand_ins:
        try:
            stand_in.carry_back()
        except OSError as error:
            sys.stderr.write(f"warning: some of the agent's state was not saved: {error}\n")
    signals.end_as(status)


def _start(order: Mapping[str, Any], namespaces: Mapping[str, int]) -> tuple[socket.socket, int, list[int]]:
    """Start the entry. Returns a link to it, its process id, and the stand-ins for agents' folders."""
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    system.set_option(system.SUBREAPER, 1)
    if not (bubblewrap := os.fork()):
        try:
            _become_bubblewrap(order, namespaces, theirs.fileno())
        except OSError as error:
            sys.stderr.write(f"{error}\n")
        finally:
            os._exit(1)
    theirs.close()
    said, attached, *_ = ours.recvmsg(1, 1024, socket.MSG_CMSG_CLOEXEC)
    if said:
        os.kill(bubblewrap, signal.SIGKILL)
    os.waitpid(bubblewrap, 0)
    if not said:
        raise CannotConfine("bubblewrap has failed")
    by_kind = {kind: content for _, kind, content in attached}
    folders = list(memoryview(by_kind.get(socket.SCM_RIGHTS, b"")).cast("i"))
    return ours, _CREDENTIALS.unpack(by_kind[socket.SCM_CREDENTIALS])[0], folders


def _become_bubblewrap(order: Mapping[str, Any], namespaces: Mapping[str, int], link: int) -> None:
    for name in (OWNER, "ipc", *(["net"] if order["is_closed"] else [])):
        system.enter(namespaces[name])
    seccomp = os.memfd_create("seccomp")
    os.pwrite(seccomp, keystrokes.filter_for(os.uname().machine), 0)
    given = {"--pidns": namespaces["pid"], "--seccomp": seccomp}
    if not os.path.sameopenfile(namespaces["user"], namespaces[OWNER]):
        given["--userns2"] = namespaces["user"]
    for descriptor in (link, *given.values()):
        os.set_inheritable(descriptor, True)  # noqa: FBT003
    options = [word for option, descriptor in given.items() for word in (option, str(descriptor))]
    entry = command_for("entry", str(link), *(each["folder"] for each in order["stand_ins"]))
    os.execve(order["command"][0], [*order["command"], *options, "--", *entry], joining.for_python())  # noqa: S606


def _filled(folders: Sequence[int], orders: Sequence[Mapping[str, Any]]) -> list[Any]:
    if not orders:
        return []
    from planyard.confinement.programs.carrying import StandIn

    stand_ins = [StandIn(*each) for each in zip(folders, orders, strict=True)]
    for stand_in in stand_ins:
        stand_in.fill()
    return stand_ins


def _has_terminal() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


def _take_terminal_back() -> None:
    try:
        os.killpg(os.tcgetpgrp(0), 0)
    except ProcessLookupError:
        os.tcsetpgrp(0, os.getpgrp())
