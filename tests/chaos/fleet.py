"""The chaos run on a fleet: `python -m tests.chaos.fleet`, as root. Prints figures; exits 1 on any violation."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from planyard.home import Home
from planyard.sandbox.host import disk
from tests.chaos.actors import Sources, put, sql, strategies
from tests.chaos.fleet_faults import MACHINES, FleetSaboteur, MortalFleet
from tests.chaos.network import HUB_ADDRESS, Network
from tests.chaos.run import Run
from tests.chaos.travellers import Traveller
from tests.support.postgres import Postgres
from tests.support.repos import git, make_repo
from tests.support.stores import folder_store
from tests.support.yards import Process, eventually


class SharedSources(Sources):
    """A git remote, seen through the outsider's clone, and a PostgreSQL database."""

    # The last is how a rollback says that it has changed nothing, as when PostgreSQL is away.
    excuses = frozenset({"unavailable", "failed", "resource_blocked", "business_rule_violation"})
    is_gated = True
    branch = "origin/main"

    def __init__(self, root, database):
        self.paths = {"code": root / "clone", "db": database}
        self.from_outside = {name: {} for name in self.paths}
        self.remote = root / "remotes" / "code.git"
        make_repo(self.paths["code"], {"log": ""})
        git(root, "clone", "-q", "--bare", "clone", self.remote)
        git(self.remote, "config", "core.logAllRefUpdates", "true")
        sql(database, "CREATE TABLE marks (name text PRIMARY KEY, content text)")
        put("db", database, "log", "")

    def wanted(self, names, *, is_clone):
        return {"resources": names, "strategies": strategies(names, is_clone=is_clone)}

    def write_from_outside(self, resource, name, content):
        if resource == "db":
            put(resource, self.paths[resource], name, content)
        while resource == "code" and git(self.remote, "show", f"main:{name}", check=False) != content:
            self.pull()
            super().write_from_outside(resource, name, content)
            git(self.paths["code"], "push", "-q", self.remote, "main", check=False)

    def pull(self):
        git(self.paths["code"], "fetch", "-q", self.remote, "main")
        git(self.paths["code"], "reset", "-q", "--hard", "FETCH_HEAD")

    def markers(self):
        copies = "SELECT datname FROM pg_database WHERE starts_with(datname, 'planyard')"
        return sql(
            self.paths["db"], f"SELECT nspname FROM pg_namespace WHERE starts_with(nspname, 'planyard') UNION {copies}"
        )


class Subscriber(threading.Thread):
    """Follows the events by SSE, as a browser would."""

    def __init__(self, fleet):
        super().__init__(daemon=True)
        self.fleet, self.events, self.connections = fleet, [], 0

    def run(self):
        last = "0"
        while True:
            headers = {"Authorization": f"Bearer {self.fleet.token}", "Last-Event-ID": last}
            with (
                suppress(httpx.HTTPError),
                httpx.stream(
                    "GET", f"{self.fleet.url}/v1/events/stream", headers=headers, timeout=60, trust_env=False
                ) as stream,
            ):
                self.connections += stream.is_success
                for line in stream.iter_lines():
                    if line.startswith("data: "):
                        self.events.append(json.loads(line.removeprefix("data: ")))
                        last = self.events[-1]["sequence"]
            time.sleep(0.2)


class FleetRun(Run):
    era_length = math.inf
    agent = Traveller

    def _begin_era(self):
        self.eras.append(self.options.sources)


def run(options, network):
    root, began = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    sys.stderr.write(f"Working in {root}, which is kept if there is a violation.\n")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(address=HUB_ADDRESS))
        sources = options.sources = SharedSources(root, postgres.database())
        fleet = MortalFleet(root, postgres.database(), network, folder_store(root / "store"))
        fleet.patience = 240
        serving = ["--export-all", "--enable=receive-pack", f"--listen={HUB_ADDRESS}", f"--base-path={root}/remotes"]
        (daemon := Process("git", ["git", "daemon", *serving], fleet.plain, fleet.home.logs / "git.log")).start()
        stack.callback(daemon.kill)
        code = f'[resources.code]\nsource = "git://{HUB_ADDRESS}/code.git"\ngate = "test ! -e bad"\n'
        fleet.configure(f'{code}[resources.db]\nsource = "{sources.paths["db"]}"\n')
        stack.enter_context(fleet)
        (subscriber := Subscriber(fleet)).start()
        chaos = FleetRun(fleet, root, options, FleetSaboteur(fleet, postgres, sources.remote, options.seed))
        chaos.outsider.pause = 5
        chaos.storm()
        eventually(
            lambda: fleet.live_hosts() == set(fleet.hosts) and not fleet.get("/v1/status")["queue"], patience=240
        )
        sources.pull()
        kinds = chaos.check(*(Home(root / name) for name in fleet.hosts))
        chaos.violations += chaos.saboteur.late_takeovers()
        events = fleet.events()
        with suppress(AssertionError):
            eventually(lambda: len(subscriber.events) >= len(events))
        chaos.violations += ["the subscriber's events are not the log's"] * (subscriber.events != events)
        chaos.violations += git(sources.remote, "for-each-ref", "--format=%(refname) is left").splitlines()[1:]
        hosts = Counter(plan["host"] for plan in fleet.get("/v1/plans", state="applied", limit=1000)["plans"])
    errors = Counter(event["data"]["error"]["code"] for event in events if event["data"].get("error"))
    figures = {"seed": options.seed, "seconds": round(time.monotonic() - began), "plans": len(chaos.agents)}
    figures |= {"faults": chaos.saboteur.done, "events": kinds, "errors": errors, "applied_on": hosts}
    figures |= {"displaced": sum(each.was_displaced for agent in chaos.agents for each in agent.family())}
    figures |= {"takeover_seconds": sorted(round(seconds, 1) for seconds in chaos.saboteur.takeovers)}
    figures |= {"subscriber_connections": subscriber.connections, "violations": len(chaos.violations)}
    sys.stderr.writelines(f"{violation}\n" for violation in chaos.violations[:50])
    print(json.dumps(figures, indent=1))  # noqa: T201
    if not chaos.violations:
        disk.remove(root)
    return int(bool(chaos.violations))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plans", type=int, default=500)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--in-network", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_network:
        return run(options, Network(MACHINES, options.in_network))
    with Network(MACHINES) as network:
        network.make()
        again = [sys.executable, "-m", "tests.chaos.fleet", *sys.argv[1:], f"--in-network={network.prefix}"]
        return subprocess.run([*network.inside("hub"), *again], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
