"""The crash sweep: `python -m tests.sweep`. Prints the counts as JSON, and exits 1 on any violation."""

import argparse
import json
import multiprocessing
import operator
import os
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial, reduce

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support import postgres
from tests.sweep.cases import MUTATIONS, STRETCHES, WHOLE, Sweep, keep_quiet
from tests.sweep.steps import MODES
from tests.sweep.world import World

# In memory, where an fsync costs nothing; a kill does not undo what was written.
_SCRATCH = "/dev/shm"  # noqa: S108
# Parts and jobs take so many steps in a row, as a case can only spare those that follow it in the same process.
_IN_A_ROW = 16


def sweep(options, name, share):
    keep_quiet()

    def chosen(cases):
        wanted = [(at, mode) for at, mode in cases if mode in options.modes and at in (options.at or [at])]
        first = options.shift % max(min(options.every, len(wanted)), 1)
        part, parts = options.part
        # The name is mixed in, or the first part would get every short scenario.
        turn = (part + share * parts + zlib.crc32(name.encode())) % (parts * options.jobs)
        sample = wanted[first :: options.every]
        return [(at, mode) for at, mode in sample if at // _IN_A_ROW % (parts * options.jobs) == turn]

    with ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory(dir=_SCRATCH, prefix="sweep-"))
        server = stack.enter_context(postgres.Postgres()) if options.postgresql else None
        if server:
            server.hurry()
        return Sweep(stack.enter_context(World(root, server)), name, options.without).run(chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="|".join(STRETCHES | WHOLE), default=list(STRETCHES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--at", nargs="+", type=int, help="only these steps")
    parser.add_argument("--every", type=int, default=1, help="only every so many cases")
    parser.add_argument("--shift", type=int, default=0, help="with --every, begin this many cases later")
    parser.add_argument("--part", nargs=2, type=int, default=(1, 1), metavar=("K", "N"), help="only the Kth of N parts")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--postgresql", action="store_true", help="sweep that engine's steps")
    parser.add_argument("--without", choices=MUTATIONS, help="take this out, to see the sweep fail")
    options = parser.parse_args()
    if not 1 <= options.part[0] <= options.part[1]:
        parser.error("--part K N needs a K from 1 to N")
    failed = False
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for name in options.scenarios:
            shares = list(pool.map(partial(sweep, options, name), range(options.jobs)))
            counts = {key: reduce(operator.add, (vars(share)[key] for share in shares)) for key in vars(shares[0])}
            print(json.dumps({"scenario": name, **counts, "steps": shares[0].steps}), flush=True)  # noqa: T201
            failed |= bool(counts["violations"])
    return int(failed)


sys.exit(main())
