"""Takes a host away at each point of an apply: `python -m tests.sweep.takeover`. Exits 1 on any violation."""

import argparse
import json
import sys
import tempfile
import traceback

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support.postgres import Postgres
from tests.sweep.takeover_cases import POINTS, WAYS, Case, TakeoverFleet

_SCRATCH = "/dev/shm"  # noqa: S108


def run_until_violation(postgres, cases, *, patient):
    """Runs the cases on one fleet, and yields each one's result. A violation may leave that fleet unfit for more."""
    with (
        tempfile.TemporaryDirectory(dir=_SCRATCH, prefix="takeover-") as root,
        TakeoverFleet(root, postgres, patient=patient) as fleet,
    ):
        for case in cases:
            try:
                yield vars(case) | {"seconds": round(fleet.run(case), 1)}
            except Exception:  # noqa: BLE001 - it is reported, and the sweep goes on
                traceback.print_exc(limit=-3)
                for name in fleet.hosts:
                    sys.stderr.write(f"The log of host {name} ends:\n{fleet.trouble(name)}\n")
                yield vars(case) | {"violation": True}
                return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="|".join(POINTS), default=list(POINTS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--at", nargs="+", help="only these points, such as 'before push'")
    parser.add_argument("--every", type=int, default=1, help="only every so many cases")
    parser.add_argument("--patient", action="store_true", help="wait for the server to notice each host's silence")
    options = parser.parse_args()
    every = [Case(name, way, at) for name in options.scenarios for way in options.ways for at in POINTS[name]]
    cases, results = [case for case in every if case.point in (options.at or [case.point])][:: options.every], []
    with Postgres() as postgres:
        postgres.hurry()
        while left := cases[len(results) :]:
            for result in run_until_violation(postgres, left, patient=options.patient):
                results.append(result)
                print(json.dumps(result), flush=True)  # noqa: T201
    violations, longest = sum("violation" in each for each in results), max(each.get("seconds", 0) for each in results)
    print(json.dumps({"cases": len(results), "violations": violations, "longest_seconds": longest}))  # noqa: T201
    return int(bool(violations))


sys.exit(main())
