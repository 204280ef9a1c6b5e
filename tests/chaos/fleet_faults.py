"""What is done to a fleet while its agents work."""

import itertools
import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from planyard.home import Home
from planyard.sandbox.host import disk
from planyard.service.lost_hosts import SILENT_SECONDS
from tests.chaos.actors import sql
from tests.chaos.network import HUB_ADDRESS
from tests.support.fleets import RunningFleet
from tests.support.trees import write
from tests.support.yards import eventually

MACHINES = ("a", "b", "c")
LONGEST_TAKEOVER = 60
_HOOKS = ("pre-receive", "post-receive")
_JOURNALS = """SELECT host, id, entry->>'attempt' FROM plans JOIN journals ON plan_id = id
    WHERE leader IS NULL AND entry->>'parcel' IS NOT NULL"""


class MortalFleet(RunningFleet):
    """Each host is on a machine, which is a network namespace. A host's name begins with its machine's."""

    def __init__(self, root, database_url, network, store):
        self.network, self._numbers = network, itertools.count(2)
        self._lost_plans = set()
        super().__init__(root, database_url, MACHINES, address=HUB_ADDRESS, store=store)

    def worker_for(self, name):
        host = super().worker_for(name)
        host.argv = [*self.network.inside(name[0]), *host.argv]
        return host

    def replace(self, name, *, under_its_name):
        """End a host for good, with its disk, and start another on its machine."""
        self.hosts.pop(name).kill()
        self._lost_plans |= {plan for (plan,) in sql(self.database_url, "SELECT id FROM plans WHERE host = ?", name)}
        (self.root / name).rename(gone := self.root / "gone")
        disk.remove(gone)
        successor = name if under_its_name else f"{name[0]}{next(self._numbers)}"
        self.hosts[successor] = self.worker_for(successor)
        return successor

    def has_lost(self, plan):
        return plan["id"] in self._lost_plans


class FleetSaboteur:
    """`takeovers` has the seconds from the loss of each host that had a journal open to that journal's end."""

    resumptions = ()

    def __init__(self, fleet, postgres, remote, seed):
        self.fleet, self.postgres, self.remote, self.random = fleet, postgres, remote, random.Random(seed)
        for hook in _HOOKS:
            write(remote, {f"hooks/{hook}": f"#!/bin/sh\n[ ! -e slow-{hook} ] || sleep 1\n"})
            (remote / "hooks" / hook).chmod(0o755)
        self.done, self.takeovers = Counter(), []

    def strike(self):
        faults = (
            self.lose_a_host,
            self.pause_a_host,
            self.cut_off_a_host,
            self.restart_postgresql,
            self.kill_host,
            self.kill_worker,
            self.kill_server,
            self.empty_redis,
        )
        # Each in turn at first, so that a short run has them all.
        fault = faults[self.done.total()] if self.done.total() < len(faults) else self.random.choice(faults)
        time.sleep(self.random.uniform(2, 5))
        fault()
        self.done[fault.__name__] += 1

    def supervise(self):
        """Each host restarts its own Celery."""

    def late_takeovers(self):
        return [f"a takeover took {seconds:.0f} s" for seconds in self.takeovers if seconds > LONGEST_TAKEOVER]

    def lose_a_host(self):
        name = self._stop_one_with_a_journal()
        began, journals = time.monotonic(), self._journals_on(name)
        successor = self.fleet.replace(name, under_its_name=self.random.random() < 0.3)
        # The name is free only once the old host counts as down.
        eventually(lambda: self.fleet.hosts[successor].start() or self._has_joined(successor), patience=240)
        self._time_takeover(journals, began)

    def pause_a_host(self):
        """Until another host has ended its journal, or for a moment after it has been given away."""
        name = self._stop_one_with_a_journal()
        began, journals = time.monotonic(), self._journals_on(name)
        eventually(lambda: name not in self.fleet.live_hosts(), patience=240)
        if self.random.random() < 0.7:
            self._time_takeover(journals, began)
        time.sleep(self.random.uniform(0, 3))
        self.fleet.hosts[name].kill("SIGCONT")

    def cut_off_a_host(self):
        """Past its locks' life, and until it is taken for lost."""
        name = self._stop_one_with_a_journal()
        self.fleet.network.cut_off(name[0])
        self.fleet.hosts[name].kill("SIGCONT")
        time.sleep(SILENT_SECONDS + self.random.uniform(3, 10))
        self.fleet.network.let_back(name[0])

    def restart_postgresql(self):
        self.postgres.stop(self.random.choice(["fast", "immediate"]))
        self.postgres.start()

    def kill_host(self):
        (host := self._any_host()).kill()
        host.start()

    def kill_worker(self):
        family = psutil.Process(self._any_host().child.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            if workers := [each for each in family if "planyard.workers" in each.cmdline()]:
                self.random.choice(workers).kill()

    def kill_server(self):
        self.fleet.service.kill()
        self.fleet.service.start()

    def empty_redis(self):
        self.fleet.broker.kill()
        self.fleet.broker.start()

    def _any_host(self):
        return self.random.choice(list(self.fleet.hosts.values()))

    def _has_joined(self, name):
        marked = Home(self.fleet.root / name).host_file
        live = sql(self.fleet.database_url, "SELECT name || ' ' || key FROM hosts WHERE live")
        return marked.exists() and (marked.read_text().strip(),) in live

    def _stop_one_with_a_journal(self):
        """Pause all processes of a host that has an apply's journal open, or of any if none has one soon."""
        # A slow remote keeps journals open for long enough to be met, before the branch moves or after.
        (slow := self.remote / f"slow-{self.random.choice(_HOOKS)}").touch()
        try:
            return self._stop_one_within(20)
        finally:
            slow.unlink()

    def _stop_one_within(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for name in {host for host, *_ in sql(self.fleet.database_url, _JOURNALS)} & self.fleet.hosts.keys():
                self.fleet.hosts[name].kill("SIGSTOP")
                if self._journals_on(name):
                    return name
                self.fleet.hosts[name].kill("SIGCONT")
            time.sleep(0.02)
        (host := self._any_host()).kill("SIGSTOP")
        return host.name

    def _journals_on(self, name):
        return {attempt for host, _, attempt in sql(self.fleet.database_url, _JOURNALS) if host == name}

    def _time_takeover(self, attempts, began):
        def have_ended():
            time.sleep(0.2)
            return not attempts & {attempt for *_, attempt in sql(self.fleet.database_url, _JOURNALS)}

        if attempts:
            eventually(have_ended, lambda: "no host has ended the journal", patience=240)
            self.takeovers.append(time.monotonic() - began)
