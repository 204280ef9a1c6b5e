"""Agents, an outside writer and a saboteur, all at once."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import checker
from tests.chaos.actors import Outsider, Sources
from tests.chaos.relatives import Relative
from tests.support.yards import eventually

CLIENTS = 6
# A worker's memory follows the size of a source, so sources that grew for ever would hide a leak.
PLANS_TO_AN_ERA = 200
LONGEST_RESUMPTION = 15


class Run:
    """`eras` are the sets of sources, each shared by so many plans in a row."""

    era_length = PLANS_TO_AN_ERA
    agent = Relative

    def __init__(self, yard, root, options, saboteur):
        self.yard, self.root, self.options = yard, root, options
        self.eras = []
        self._begin_era()
        self.saboteur, self.outsider = saboteur, Outsider(self.eras)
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
                self.saboteur.supervise()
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

    def check(self, *homes):
        self.yard.post("/v1/gc", all=True)
        events = self.yard.events()
        self.violations += checker.in_the_log(events)
        applied = [event["data"] for event in events if event["type"] == "PLAN_APPLIED" and event["data"].get("parent")]
        self.children_applied = Counter("into a plan" if each.get("into") else "to the sources" for each in applied)
        for sources in self.eras:
            self.violations += checker.in_the_sources(events, self.agents, sources)
        self.violations += [left for home in homes for left in checker.leftovers(home)]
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
            if len(self.agents) // self.era_length == len(self.eras):
                self._begin_era()
            self.agents.append(self.agent(self.yard, self.eras[-1], self.options.seed, len(self.agents)))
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
