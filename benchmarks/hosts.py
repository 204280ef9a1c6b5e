"""A hundred plans on eight hosts land on one remote through a 2 s gate, against gating and pushing each in turn.

Run as `python -m benchmarks.hosts`. Each host is a `planyard worker` with a home of its own, on this machine.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support.fleets import RunningFleet
from tests.support.postgres import Postgres
from tests.support.queues import Turnstile, endings, gated, landed
from tests.support.repos import commit, git, make_repo
from tests.support.stores import folder_store
from tests.support.trees import write
from tests.support.yards import eventually, sandbox

GATE = "sleep 2"


def new_remote(folder):
    make_repo(folder / "first", {f"src/module-{number}.py": f"# {number}\n" for number in range(200)})
    git(folder, "clone", "-q", "--bare", "--template=", "first", "remote.git")
    return folder / "remote.git"


def change(number):
    return {f"src/module-{number % 200}.py": "edited\n", f"new-{number}": "new\n"}


def cpu_seconds(fleet):
    """What the server and the hosts have used, with the processes that they have waited for."""
    tops = [psutil.Process(each.child.pid) for each in (fleet.service, *fleet.hosts.values())]
    used = 0
    for process in (each for top in tops for each in (top, *top.children(recursive=True))):
        with suppress(psutil.NoSuchProcess):
            used += sum(process.cpu_times()[:4])
    return used


def with_planyard(fleet, folder, size):
    remote, turnstile, hosts = new_remote(folder), Turnstile(folder), list(fleet.hosts)
    gated(fleet, f"file://{remote}", f"{turnstile.command}; {GATE}")
    eventually(lambda: all("code" in host["resources"] for host in fleet.get("/v1/status")["hosts"]))
    opening = [fleet.ask_open("code", options={"host": hosts[number % len(hosts)]}) for number in range(size)]
    plans = [fleet.wait(asked)["plan"] for asked in opening]
    for number, plan in enumerate(plans):
        write(sandbox(plan, "code"), change(number))
    used, began = cpu_seconds(fleet), time.monotonic()
    asked = [fleet.ask(plan, "apply") for plan in plans]
    for each in reversed(asked):
        fleet.wait(each, until="done")
    seconds, used = time.monotonic() - began, cpu_seconds(fleet) - used
    ended = Counter(code or "applied" for code in endings(fleet, asked))
    assert landed(remote) == [plan["id"] for plan in plans], ended
    return {"seconds": round(seconds, 1), "cpu_seconds": round(used, 1), "gate_runs": len(turnstile.runs), **ended}


def by_hand(folder, size):
    """One clone serves for all, so nothing is ever fetched or rebased."""
    git(folder, "clone", "-q", f"file://{new_remote(folder)}", clone := folder / "clone")
    began = time.monotonic()
    for number in range(size):
        commit(clone, change(number))
        subprocess.run(["sh", "-c", GATE], cwd=clone, check=True)
        git(clone, "push", "-q", "origin", "main")
    return round(time.monotonic() - began, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=100)
    parser.add_argument("--hosts", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, Postgres() as postgres:
        root, hosts = Path(temporary).resolve(), [f"host-{number}" for number in range(options.hosts)]
        with RunningFleet(root / "fleet", postgres.database(), hosts, store=folder_store(root / "store")) as fleet:
            rounds = [with_planyard(fleet, root / f"round-{n}", options.plans) for n in range(options.rounds)]
        hand = by_hand(root / "hand", options.plans)
    for figures in rounds:
        print(json.dumps({**vars(options), **figures, "by_hand": hand, "ratio": round(hand / figures["seconds"], 1)}))


if __name__ == "__main__":
    main()
