"""Makes each step of a request in the store go wrong: `python -m tests.sweep.store`. Exits 1 on any violation."""

import argparse
import itertools
import json
import sys
import tempfile
import traceback
from contextlib import ExitStack

import structlog

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support.postgres import Postgres
from tests.sweep.store_cases import MODES, SCENARIOS, WAYS, Case, Run, StoreFleet

_SCRATCH = "/dev/shm"  # noqa: S108
# No request has this many steps.
_MOST_STEPS = 200


def sweep(postgres, kind, steps):
    """Yields the result of each step's case, until the request has no more. A violation gets a new fleet."""
    with ExitStack() as running:
        fleet = None
        for step in steps:
            if not fleet:
                root = running.enter_context(tempfile.TemporaryDirectory(dir=_SCRATCH, prefix="store-"))
                fleet = running.enter_context(StoreFleet(root, postgres.database(), names="ab"))
            case = Case(*kind, step)
            try:
                if not (name := Run(fleet, case).run()):
                    return
                yield vars(case) | {"name": name}
            except Exception:  # noqa: BLE001 - it is reported, and the sweep goes on
                traceback.print_exc(limit=-3)
                yield vars(case) | {"violation": True}
                running.close()
                fleet = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="|".join(SCENARIOS), default=SCENARIOS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--at", nargs="+", type=int, help="only these steps, by number")
    parser.add_argument("--every", type=int, default=1, help="only every so many steps")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    results = []
    with Postgres() as postgres:
        postgres.hurry()
        for turn, kind in enumerate(itertools.product(options.scenarios, options.modes, options.ways)):
            steps = options.at or range(1 + turn % options.every, _MOST_STEPS, options.every)
            for result in sweep(postgres, kind, steps):
                results.append(result)
                print(json.dumps(result), flush=True)  # noqa: T201
    violations = sum("violation" in each for each in results)
    print(json.dumps({"cases": len(results), "violations": violations}))  # noqa: T201
    return int(bool(violations))


sys.exit(main())
