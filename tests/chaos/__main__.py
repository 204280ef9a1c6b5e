"""The chaos run: `python -m tests.chaos`. Prints its figures as JSON, and exits 1 on any violation."""

import argparse
import json
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from planyard.sandbox import disk
from tests.chaos import checker
from tests.chaos.actors import Agent, Outsider, Sources
from tests.chaos.faults import Saboteur
from tests.support.yards import RunningYard, eventually

CLIENTS = 6
# A worker's memory follows the size of a source, so sources that grew for ever would hide a leak.
PLANS_TO_AN_ERA = 200
LONGEST_RESUMPTION = 15


class Run:
    """`eras` are the sets of sources, each shared by so many plans in a row."""

    def __init__(self, yard, root, options):
        self.yard, self.root, self.options = yard, root, options
        self.eras = []
        self._begin_era()
        self.saboteur, self.outsider = Saboteur(yard, options.seed), Outsider(self.eras)
        self.agents, self.violations = [], []
        self._enlisting = threading.Lock()

    def storm(self):
        """Until there have been enough plans and enough faults."""

        def enough():
            return self.saboteur.done.total() >= self.options.faults and len(self.agents) >= self.options.plans

        def strike(stop):
            while self.saboteur.done.total() < self.options.faults and not stop.is_set():
                # Spread over the whole run.
                if len(self.agents) * self.options.faults >= self.saboteur.done.total() * self.options.plans:
                    self.saboteur.strike()
                self.yard.worker.start()  # as a supervisor would
                time.sleep(0.05)

        self._with_agents(enough, strike)

    def calm(self, plans):
        """Kills hide a leak, so the workers' size is taken over a stretch without any."""
        goal = len(self.agents) + plans
        self._with_agents(lambda: len(self.agents) >= goal)
        workers = self.saboteur.workers()
        memory = max(worker.memory_info().rss for worker in workers)
        return {
            "plans": len(self.agents),
            "megabytes": round(memory / 1e6),
            "open_files": max(worker.num_fds() for worker in workers),
        }

    def check(self):
        self.yard.post("/v1/gc", all=True)
        events = self.yard.events()
        self.violations += checker.in_the_log(events)
        for sources in self.eras:
            self.violations += checker.in_the_sources(events, self.agents, sources)
        self.violations += checker.leftovers(self.yard.home)
        eventually(
            lambda: (streamed := [event for _, event in self.yard.streamed()]) and streamed == events[-len(streamed) :]
        )
        slow = [seconds for seconds in self.saboteur.resumptions if seconds > LONGEST_RESUMPTION]
        self.violations += [f"a killed worker's work resumed after {seconds:.1f} s" for seconds in slow]
        return Counter(event["type"] for event in events)

    def _begin_era(self):
        """Every other one has a gate."""
        self.eras.append(Sources(self.root / f"era-{len(self.eras)}", is_gated=len(self.eras) % 2 == 0))
        gates = [
            f'[resources.code-{number}]\nsource = "{era.paths["code"]}"\ngate = "test ! -e bad"\n'
            for number, era in enumerate(self.eras)
            if era.is_gated
        ]
        self.yard.configure("".join(gates))

    def _enlist(self):
        with self._enlisting:
            if len(self.agents) // PLANS_TO_AN_ERA == len(self.eras):
                self._begin_era()
            self.agents.append(Agent(self.yard, self.eras[-1], self.options.seed, len(self.agents)))
            return self.agents[-1]

    def _with_agents(self, enough, *others):
        stop = threading.Event()

        def client():
            while not enough() and not stop.is_set() and len(self.violations) < CLIENTS:
                agent = self._enlist()
                try:
                    agent.live()
                except Exception as error:  # noqa: BLE001
                    self.violations.append(f"{agent.id}: {error!r}")

        with ThreadPoolExecutor(CLIENTS + 2) as pool:
            beside = [pool.submit(other, stop) for other in (self.outsider.work, *others)]
            for future in beside:
                future.add_done_callback(lambda ended: ended.exception() and stop.set())
            try:
                for future in [pool.submit(client) for _ in range(CLIENTS)]:
                    future.result()
            finally:
                stop.set()
        for future in beside:
            future.result()


def size(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plans", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=200)
    options = parser.parse_args()
    root, began = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    sys.stderr.write(f"Working in {root}, which is kept if there is a violation.\n")
    with RunningYard(root / "yard") as yard:
        run = Run(yard, root, options)
        sizes = [run.calm(options.plans // 20 + 1)]
        run.storm()
        sizes += [run.calm(options.plans // 20 + 1) for _ in range(4)]
        events = run.check()
    figures = {
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "plans": len(run.agents),
        "faults": run.saboteur.done,
        "events": events,
        "landed_in_batches": sum(era.riders() for era in run.eras),
        "longest_resumption": round(max(run.saboteur.resumptions, default=0), 1),
        "largest_worker": sizes,
        "bytes_left": {folder.name: size(folder) for folder in yard.home.path.iterdir() if folder.is_dir()},
        "violations": len(run.violations),
    }
    sys.stderr.writelines(f"{violation}\n" for violation in run.violations[:50])
    print(json.dumps(figures, indent=1))  # noqa: T201
    if not run.violations:
        disk.remove(root)
    return int(bool(run.violations))


sys.exit(main())
