"""Makes the process that waits for a command behave, to its own caller, as if it were that command."""

import os
import signal
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

STOPPING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
ALL = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH, signal.SIGABRT, signal.SIGCONT)

_WITNESS_SECONDS = 1
_LOOK_SECONDS = 0.2
_SUSPENDING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


class _Witness:
    """A witness is an idle process in our process group. A signal that it got too was sent to the whole group.

    SIGKILL and SIGSTOP cannot be passed on. With `kills`, the witness therefore kills the command if this process dies
    first, and keeps it stopped while this process is.
    """

    def __init__(self, child: int, *, kills: bool) -> None:
        self._link, theirs = socket.socketpair()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if (pid := os.fork()) == 0:
            try:
                close_all_but([theirs.fileno()])
                with suppress(OSError):
                    _testify(theirs, child if kills else None)
                if kills:
                    os.kill(child, signal.SIGKILL)
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        theirs.close()
        self._pid = pid
        self._link.settimeout(_WITNESS_SECONDS)

    def got(self, number: int) -> bool:
        with suppress(OSError):
            self._link.send(bytes([number]))
            return self._link.recv(1) == bytes([number])
        return False

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._link.close()


def _testify(link: socket.socket, child: int | None) -> None:
    """Until the parent has gone, tell it whether a signal came here too. Keep `child` stopped while it is."""
    parent, is_held = os.getppid(), False
    link.settimeout(child and _LOOK_SECONDS)
    while True:
        with suppress(TimeoutError):
            if not (asked := link.recv(1)):
                return
            link.send(bytes([signal.sigwait([asked[0]]) if asked[0] in signal.sigpending() else 0]))
        if not child or _is_stopped(parent) == is_held:
            continue
        # What suspends the whole group has reached the command, which may have a terminal to restore first.
        if is_held or not (_SUSPENDING & signal.sigpending() or _is_stopped(child)):
            is_held = not is_held
            with suppress(ProcessLookupError, PermissionError):
                if is_held or _is_stopped(child):
                    os.kill(child, signal.SIGSTOP if is_held else signal.SIGCONT)


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


@contextmanager
def forwarding(child: int, numbers: Collection[int], *, kill_too: bool) -> Iterator[list[int]]:
    """Pass these signals on to the child while the block runs, unless it gets them anyway.

    Gives the list of those that came, but for the terminal's keys, which may mean less than "stop" to the child.
    """
    came, witness = list[int](), _Witness(child, kills=kill_too)

    def forward(number: int, _frame: object) -> None:
        went_to_group = witness.got(number)
        if not (went_to_group and number in (signal.SIGINT, signal.SIGQUIT) and _foreground() == os.getpgrp()):
            came.append(number)
        with suppress(ProcessLookupError, PermissionError):
            if not (went_to_group and os.getpgid(child) == os.getpgrp()):
                os.kill(child, number)

    # What is ignored, as under nohup, stays so.
    before = {each: signal.signal(each, forward) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield came
    finally:
        witness.dismiss()
        for number, handler in before.items():
            signal.signal(number, handler)


def wait(child: int) -> int:
    """Return the child's exit status, or the negative of the signal that ended it."""
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        # The user's shell must get the terminal back when the command suspends only itself, as an editor may do.
        if _foreground() in {child, os.getpid()} and _is_stopped(child):
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child, signal.SIGCONT)
    return os.waitstatus_to_exitcode(status)


def close_all_but(descriptors: Collection[int]) -> None:
    for number in _descriptors() - set(descriptors):
        with suppress(OSError):
            os.close(number)


def _descriptors() -> set[int]:
    return {int(each.name) for each in Path("/dev/fd").iterdir()}


def _foreground() -> int | None:
    """Return the process group that has the terminal, if there is one."""
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as tty:
        return os.tcgetpgrp(tty.fileno())
    return None
