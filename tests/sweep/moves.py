"""Kills the worker at each step of a move: `python -m tests.sweep.moves`. Exits 1 at the first violation."""

import argparse
import json
import logging
import os
import signal
import tempfile
from itertools import count
from pathlib import Path

import structlog

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from planyard.events.requests import MoveRequested, OpenRequested
from tests.support.postgres import Postgres, sql
from tests.support.repos import git
from tests.support.stepped_fleets import SteppedFleet
from tests.support.trees import tree, write
from tests.support.yards import PATIENCE
from tests.sweep.steps import Steps

_SCRATCH = "/dev/shm"  # noqa: S108
KINDS = ("folder", "remote", "postgres")


def kill_in_a_move(fleet, plan, at, wanted=lambda _: True):
    """Moves a plan between the hosts a and b, with a kill at one step. Returns whether the move had that many."""
    old = fleet.plan(plan).host
    new = "b" if old == "a" else "a"
    work = _edit(fleet.plan(plan), at)
    request = fleet.ask(plan, MoveRequested, host=new)
    fleet.disconnect()
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            steps = Steps("kill", at, wanted)
            steps.install()
            steps.armed = True
            for host in (old, new, old):
                fleet.wake(host, plan)
        finally:
            os._exit(0)
    ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert ending in {0, -signal.SIGKILL}, f"it hung at step {at}"
    fleet.work(old, new)

    moved = fleet.plan(plan)
    assert (fleet.receipt(request).error, moved.host, _work_of(moved)) == (None, new, work), f"step {at}"
    assert (fleet.hosts_with(plan), moved.kept_work) == ([new], []), f"step {at}"
    return bool(ending)


def _edit(plan, at):
    sandbox = plan.sandboxes["code"]
    if sandbox.path:
        write(Path(sandbox.path), {"file": f"saved {at}"})
    else:
        sql(plan.variables["PLANYARD_RESOURCE_CODE"], f"INSERT INTO t VALUES ({at})")
    return _work_of(plan)


def _work_of(plan):
    path = plan.sandboxes["code"].path
    return tree(Path(path)) if path else sql(plan.variables["PLANYARD_RESOURCE_CODE"], "TABLE t ORDER BY id")


def _source(kind, root, postgres):
    if kind == "postgres":
        sql(database := postgres.database(), "CREATE TABLE t (id integer PRIMARY KEY)")
        return database
    write(folder := root / "source", {"file": "old"})
    if kind == "folder":
        return folder
    for words in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "first"]):
        git(folder, *words)
    git(root, "clone", "-q", "--bare", folder, "remote.git")
    return f"file://{root}/remote.git"


def sweep(kind, postgres, every):
    """Returns how many steps the worker was killed at."""
    with (
        tempfile.TemporaryDirectory(dir=_SCRATCH, prefix="moves-") as root,
        SteppedFleet(Path(root) / "fleet", postgres.database(), names="ab") as fleet,
    ):
        fleet.configure(f'[resources.code]\nsource = "{_source(kind, Path(root), postgres)}"\n')
        for at in count(1, every):
            # One plan would gain a checkpoint with each move, and so have more steps each time.
            plan = f"plan-{at}"
            assert fleet.do(plan, OpenRequested, resources=["code"], host="a").error is None
            before = len(postgres.databases())
            was_killed = kill_in_a_move(fleet, plan, at)
            assert len(postgres.databases()) == before, f"a copy is left after step {at}"
            if not was_killed:
                break
    return (at - 1) // every


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--every", type=int, default=1, help="only every so many steps")
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    with Postgres() as postgres:
        postgres.hurry()
        for kind in options.kinds:
            print(json.dumps({"kind": kind, "kills": sweep(kind, postgres, options.every)}), flush=True)  # noqa: T201


if __name__ == "__main__":
    main()
