"""A fleet's real host, whose workers can be held before and after each step of an apply.

A point is `before STEP` or `after STEP`, and the rules are those of `rigged_worker`, in the host's own home.
"""

import runpy
import subprocess
import sys
from contextlib import contextmanager

from planyard.landing.migration import AtomicMigration
from planyard.plans.queue.assignment import Assignment
from planyard.sandbox.databases.postgres.sandbox import PostgresSandbox
from planyard.sandbox.git.remote.branch_push import BranchPush
from planyard.sandbox.git.remote.unanswered_pushes import UnansweredPushes
from planyard.workers import app, host, runner
from tests.support.rigged_worker import reach

MODULE = "tests.support.rigged_host"


def around(owner, name, step):
    """`step` names the step, or is a function of the call's arguments that does."""
    real = getattr(owner, name)

    def guarded(*arguments, **options):
        named = step(*arguments) if callable(step) else step
        reach(f"before {named}")
        try:
            return real(*arguments, **options)
        finally:
            reach(f"after {named}")

    setattr(owner, name, guarded)


def hold_commits():
    """Adds the point between the last check of the fence and the source's COMMIT."""
    real = PostgresSandbox._transaction  # noqa: SLF001

    @contextmanager
    def transaction(sandbox, attempt):
        with real(sandbox, attempt) as connection:
            around(connection, "commit", "rows commit")
            yield connection

    PostgresSandbox._transaction = transaction  # noqa: SLF001


def name_of_push(pushes, *_):
    return "undo push" if pushes._folder.name == "undo" else "push"  # noqa: SLF001


def run_workers():
    around(Assignment, "open_journal", "journal")
    around(Assignment, "close_journal", "close")
    around(Assignment, "finish", lambda work, *_: f"outcome of {type(work.request).__name__}")
    around(UnansweredPushes, "push", name_of_push)
    around(BranchPush, "undo", "undo")
    around(PostgresSandbox, "merge", "merge")
    around(AtomicMigration, "commit", "migration")
    around(runner, "_attempt", "attempt")
    hold_commits()
    app.main(sys.argv[1])


def run_host():
    class Rigged(subprocess.Popen):
        def __init__(self, argv, *more, **options):
            if "planyard.workers" in argv:
                argv = [sys.executable, "-m", MODULE, argv[-1]]
            super().__init__(argv, *more, **options)

    host.subprocess.Popen = Rigged
    runpy.run_module("planyard", run_name="__main__")


if __name__ == "__main__":
    run_host() if sys.argv[1] == "worker" else run_workers()
