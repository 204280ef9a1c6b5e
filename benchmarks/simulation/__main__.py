"""Fifty hosts and 1,000 agents on a real server, PostgreSQL, Redis and store: `python -m benchmarks.simulation`.

Only the sandboxes are stand-ins. The agents pause less in each stage, and a line of JSON says how the fleet kept up.
"""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from benchmarks.simulation import stand_ins
from benchmarks.simulation.agents import Agents
from planyard.transport import Server
from tests.support.fleets import RunningFleet
from tests.support.postgres import Postgres, sql
from tests.support.yards import ROOT, Process, eventually

GATE = "sleep 2"
WORKERS = 2
_GLANCE = """SELECT count(*) FILTER (WHERE granted), count(*) FILTER (WHERE NOT granted),
    (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()),
    (SELECT count(*) FROM hosts WHERE NOT live) FROM pg_locks WHERE locktype = 'advisory'"""


def processor_seconds(pid):
    """Add up the time of a process and of all below it, the ended ones too."""
    total, top = 0, psutil.Process(pid)
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def spread(seconds):
    if len(seconds) < 2:  # noqa: PLR2004
        return None
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return {"median": round(cuts[9], 2), "95%": round(cuts[18], 2)}


def measure(fleet, agents, parts, seconds):
    def used():
        return {name: processor_seconds(pid) for name, pid in parts.items()} | {"agents": time.process_time()}

    before, began, glances = used(), time.monotonic(), []
    with psycopg.connect(fleet.database_url, autocommit=True) as watching:
        while time.monotonic() < began + seconds:
            glances.append(watching.execute(_GLANCE).fetchone())
            time.sleep(0.1)
    after, seconds = used(), time.monotonic() - began
    answered = [each for each in agents.answered if each.ended > began]
    held, waiting, connections, down = zip(*glances, strict=True)
    return {
        "pause": agents.pause,
        "requests_a_second": round(len(answered) / seconds, 1),
        "seconds": {
            verb: spread([each.seconds for each in answered if each.verb == verb])
            for verb in ("open", "checkpoints", "apply")
        },
        "cores": {name: round((after[name] - before[name]) / seconds, 2) for name in after},
        "writers_lock": {"held": round(statistics.mean(held), 2), "waiting": round(statistics.mean(waiting), 1)},
        "connections": max(connections),
        "hosts_taken_for_lost": max(down),
        "errors": dict(agents.errors),
    }


def warm_up(fleet, hosts, name):
    """Have each worker handle its first requests, for which it connects, imports and compiles its queries."""
    fleet.patience = 600
    for host in hosts:
        opening = [fleet.ask_open(name, options={"host": host}) for _ in range(WORKERS)]
        plans = [fleet.wait(asked)["plan"] for asked in opening]
        for verb in ("checkpoints", "cancel"):
            for asked in [fleet.ask(plan, verb) for plan in plans]:
                fleet.wait(asked)


def set_up(stack, options):
    root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="simulation-")))
    postgres = stack.enter_context(Postgres(on_disk=options.on_disk))
    sql(postgres.admin_url, f"ALTER SYSTEM SET max_connections = {50 + 10 * options.hosts}")
    postgres.stop()
    postgres.start()
    paths = os.pathsep.join(map(str, (stand_ins.install(root / "site"), ROOT)))
    fleet = RunningFleet(root, postgres.database(), hosts=(), env={"PYTHONPATH": paths})
    sources = {f"app-{number}": root / f"source-{number}" for number in range(options.sources)}
    (root / "store").mkdir()
    config = f'[store]\nurl = "file://{root}/store"\n[yard]\nworkers = {WORKERS}\nsetups = 1\n'
    for name, source in sources.items():
        source.touch()
        config += f'[resources.{name}]\nsource = "{stand_ins.PREFIX}{source}"\ngate = "{GATE}"\n'
    fleet.configure(config)
    stack.enter_context(fleet)
    names = [f"host-{number}" for number in range(options.hosts)]
    running = [sys.executable, "-m", "benchmarks.simulation.hosts", root, *names]
    (hosts := Process("hosts", running, fleet.env, fleet.home.logs / "hosts.log")).start()
    stack.callback(hosts.kill)
    eventually(lambda: fleet.live_hosts() == set(names), hosts.logs, patience=300)
    warm_up(fleet, names, next(iter(sources)))
    parts = {"server": fleet.service.child.pid, "redis": fleet.broker.child.pid, "hosts": hosts.child.pid}
    parts["postgresql"] = int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
    return fleet, sources, parts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=50)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--sources", type=int, default=5, help="each is a lane of the line, with a gate of 2 s")
    parser.add_argument("--pauses", type=float, nargs="+", default=[240, 120, 60, 30], help="one for each stage")
    parser.add_argument("--seconds", type=float, default=60, help="of each stage, after a third as long to settle")
    parser.add_argument("--on-disk", action="store_true", help="keep the state database on a disk, not in memory")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        fleet, sources, parts = set_up(stack, options)
        agents = Agents(Server.at(fleet.url, fleet.token), options.agents, list(sources))
        time.sleep(options.seconds / 3)
        print(json.dumps(measure(fleet, agents, parts, options.seconds / 3)), flush=True)
        for pause in options.pauses:
            agents.go_on(pause)
            time.sleep(options.seconds / 3)
            print(json.dumps(measure(fleet, agents, parts, options.seconds)), flush=True)
        agents.stop()
        landed = Counter(plan for source in sources.values() for plan in source.read_text().split())
        assert landed == Counter(agents.applied), "the sources do not have each applied plan once"
        [(runs,)] = sql(fleet.database_url, "SELECT count(*) FROM gate_runs")
        print(json.dumps({"applied": landed.total(), "runs_of_the_gates": runs}))


if __name__ == "__main__":
    main()
