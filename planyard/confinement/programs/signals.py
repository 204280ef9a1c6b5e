"""Passes a launcher's signals on to its command, and the command's stops and end on to the launcher's caller."""

import os
import resource
import signal
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# The launcher keeps these blocked, and takes them one at a time.
WATCHED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
    *(signal.SIGABRT, signal.SIGWINCH, signal.SIGCONT, signal.SIGCHLD, *_STOPS),
}
# One who signals each of a plan's processes in turn gets to all of them in this time.
_TURN_SECONDS = 0.05


def wait(child: int) -> int:
    """Pass signals on until the command ends. Returns its exit status, or the negative of the signal that ended it."""
    witness, pid_of_witness = _start_witness()
    while True:
        pid, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            os.kill(pid_of_witness, signal.SIGKILL)
            os.waitpid(pid_of_witness, 0)
            return os.waitstatus_to_exitcode(status)
        if pid and os.WSTOPSIG(status) in _STOPS:
            _suffer(os.WSTOPSIG(status))
        number = signal.sigwait(WATCHED)
        if number != signal.SIGCHLD and not (_got_it(witness, number) and os.getpgid(child) == os.getpgrp()):
            os.kill(child, number)


def end_as(status: int) -> NoReturn:
    """End this process as `wait` says that the command did, without a core dump of its own."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        _suffer(-status)
    os._exit(status if status >= 0 else 128 - status)


def _start_witness() -> tuple[socket.socket, int]:
    """Start an idle child. A signal that it gets too was for the whole group or plan, so the command has it already."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return ours, pid
    try:
        os.closerange(0, theirs.fileno())
        os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        while asked := theirs.recv(1):
            theirs.send(b"y" if signal.sigtimedwait(asked, _TURN_SECONDS) else b"n")
    finally:
        os._exit(0)


def _got_it(witness: socket.socket, number: int) -> bool:
    with suppress(OSError):
        witness.send(bytes([number]))
        return witness.recv(1) == b"y"
    return False


def _suffer(number: int) -> None:
    """Let a signal act on this process, once."""
    if number not in signal.sigpending():
        os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def let_go(*, kept: Collection[int]) -> None:
    """Let go of the caller's descriptors, so that a pipe closes when the command closes it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in set(map(int, os.listdir("/dev/fd"))).difference(kept):
        with suppress(OSError):
            if os.get_inheritable(number):
                os.dup2(nothing, number)
    os.close(nothing)
