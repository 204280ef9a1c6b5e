"""The chaos run: `python -m tests.chaos`. Prints its figures as JSON, and exits 1 on any violation."""

import argparse
import itertools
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
LONGEST_RESUMPTION = 15


class Run:
    def __init__(self, yard, sources, options):
        self.yard, self.sources, self.options = yard, sources, options
        self.saboteur, self.outsider = Saboteur(yard, options.seed), Outsider(sources)
        self.agents, self.violations = [], []
        self._numbers = itertools.count()

    def storm(self):
        """Until there have been enough plans and enough faults."""

        def enough():
            return self.saboteur.done.total() >= self.options.faults and len(self.agents) >= self.options.plans

        def strike(stop):
            while self.saboteur.done.total() < self.options.faults and not stop.is_set():
                # Spread over the whole run.
                if len(self.agents) * self.options.faults >= self.saboteur.done.total() * self.options.plans:
                    self.saboteur.strike()
                time.sleep(0.05)

        self._with_agents(enough, strike)

    def calm(self, plans):
        """Kills hide a leak, so the workers' size is taken over a stretch without any."""
        goal = len(self.agents) + plans
        self._with_agents(lambda: len(self.agents) >= goal)
        workers = self.saboteur.workers()
        memory = max(worker.memory_info().rss for worker in workers)
        return {"megabytes": round(memory / 1e6), "open_files": max(worker.num_fds() for worker in workers)}

    def check(self):
        self.yard.post("/v1/gc")
        events = self.yard.events()
        self.violations += checker.violations(events, self.agents, self.sources, self.outsider)
        self.violations += checker.leftovers(self.yard.home)
        eventually(
            lambda: (streamed := [event for _, event in self.yard.streamed()]) and streamed == events[-len(streamed) :]
        )
        slow = [seconds for seconds in self.saboteur.resumptions if seconds > LONGEST_RESUMPTION]
        self.violations += [f"a killed worker's work resumed after {seconds:.1f} s" for seconds in slow]
        return Counter(event["type"] for event in events)

    def _with_agents(self, enough, *others):
        stop = threading.Event()

        def client():
            while not enough() and not stop.is_set() and len(self.violations) < CLIENTS:
                self.agents.append(agent := Agent(self.yard, self.sources, self.options.seed, next(self._numbers)))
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
        run = Run(yard, Sources(root), options)
        sizes = {"at_first": run.calm(options.plans // 40 + 1)}
        run.storm()
        sizes |= {"after_the_faults": run.calm(options.plans // 40 + 1), "at_last": run.calm(options.plans // 10)}
        events = run.check()
    figures = {
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "plans": len(run.agents),
        "faults": run.saboteur.done,
        "events": events,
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
