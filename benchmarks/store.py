"""A checkpoint of five edited files in a fleet, with a store against without. Prints a Markdown table.

Run it as `python -m benchmarks.store`. Each way has a fleet of its own, and they take turns.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from platformdirs import user_cache_path

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from benchmarks import work
from tests.support.fleets import RunningFleet
from tests.support.postgres import Postgres
from tests.support.stores import S3Server, folder_store, table
from tests.support.yards import sandbox

TARGET, WARM_UPS = 2, 2
HEADING = "| Store | Files | Checkpoint, ms | Without, ms | Times as long | Quartiles | Target |\n" + "|---" * 7 + "|"


def _checkpoint(fleet, plan, edits):
    """Time the request to its outcome, as a client of the HTTP API sees it."""
    edits.make(sandbox(plan, "code"))
    began = time.perf_counter()
    receipt = fleet.do(plan, "checkpoints")
    seconds = time.perf_counter() - began
    assert receipt["error"] is None, receipt["error"]
    return seconds


def measure(repository, folder, rounds):
    """Yield the rows of the table."""
    edits = work.Edits(repository)
    with ExitStack() as running:
        postgres, s3 = running.enter_context(Postgres(on_disk=True)), running.enter_context(S3Server(folder / "s3"))
        stores = {"none": "", "a folder": folder_store(folder / "store"), "S3 on loopback": table(**s3.settings("b"))}
        ways = {}
        for number, (name, store) in enumerate(stores.items()):
            fleet = running.enter_context(RunningFleet(folder / str(number), postgres.database(), store=store))
            fleet.configure(f'[resources.code]\nsource = "file://{repository}"\n')
            ways[name] = fleet, fleet.open("code")
        times, names = {name: [] for name in ways}, list(ways)
        for number in range(WARM_UPS + rounds):
            for name in names[number % len(names) :] + names[: number % len(names)]:
                times[name].append(_checkpoint(*ways[name], edits))
    without = times.pop("none")[WARM_UPS:]
    for name, each in times.items():
        ratios = sorted(ours / theirs for ours, theirs in zip(each[WARM_UPS:], without, strict=True))
        spread = f"{ratios[rounds // 4]:.2f} to {ratios[rounds * 3 // 4]:.2f}, of {rounds}"
        medians = (f"{median(seconds) * 1000:,.1f}" for seconds in (each[WARM_UPS:], without))
        yield f"| {name} | {edits.size:,} | {' | '.join(medians)} | **{median(ratios):.2f}** | {spread} | ≤ {TARGET} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--repository", type=Path, help="a bare one with Python files on `main`; Django by default")
    options = parser.parse_args()
    repository = options.repository or work.repository(user_cache_path("planyard-benchmarks", ensure_exists=True), 1)
    with tempfile.TemporaryDirectory() as folder:
        print(HEADING, *measure(repository.resolve(), Path(folder).resolve(), options.rounds), sep="\n")


if __name__ == "__main__":
    main()
