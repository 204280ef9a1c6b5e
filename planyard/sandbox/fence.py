"""Stops a worker from changing a source once another host has taken its journal over.

A worker can be paused just after a check, so each step must also be harmless when it comes late. A database checks
inside the transaction that holds its marker. A push is noted in the journal first, and names the branch's old value.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from planyard.sandbox.journal import Journal

# An attempt from the store gets this file if an earlier worker has noted its sandbox with `note_sent`.
SENT_ELSEWHERE = "sent-elsewhere"

_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


class _Stopped(BaseException):
    """Carries the journal's error past the code that would take an `Exception` for a source's refusal."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def guarding(journal: Journal) -> Iterator[None]:
    """Have the steps in this block ask the journal. What it raises ends the block, with nothing undone."""
    before = _journal.set(journal)
    try:
        yield
    except _Stopped as stopped:
        raise stopped.error from None
    finally:
        _journal.reset(before)


def check() -> None:
    """Go on only if the journal is still this worker's."""
    _ask(lambda journal: journal.check_ours())


def note_sent(resource: str, *, is_sent: bool = True) -> None:
    """Do as `check` does, and note whether a resource's source may have been sent its change."""
    _ask(lambda journal: journal.note_sent(resource, is_sent=is_sent))


def _ask(question: Callable[[Journal], None]) -> None:
    if journal := _journal.get():
        try:
            question(journal)
        except Exception as error:
            raise _Stopped(error) from error
