"""What every use of a local yard pays: a request's round trip, the command line's start, and the idle processes.

Run as `python -m benchmarks.overheads`.
"""

import gc
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from celery import Celery

from planyard import Plan, Yard
from planyard.home import Home
from planyard.local import launches, redis_binary, roles
from planyard.local.yard import LocalYard

TRIPS, STARTS = 100, 21
IDLE_SECONDS = 20
# So that neither side is timed while the other still tidies up.
PAUSE_SECONDS = 0.02
MEGABYTE = 1_000_000


def measure(home: Path) -> list[dict]:
    """Times are in seconds, and each of ours is followed by one of theirs."""
    yard, local = Yard(home=home), LocalYard(Home(home.resolve()), print)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "file").write_text("content\n")
        try:
            plan = yard.open({"folder": folder})
            with bare_task(local.home, yard.config()["settings"]["yard"]["workers"]) as task:
                trip = in_turn("round trip", plan.checkpoint, task, TRIPS)
            return [trip, show(local, plan), idle(local)]
        finally:
            local.stop()


def in_turn(name: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> dict:
    """After a fifth as many rounds that warm both up."""
    times = {"ours": [], "theirs": []}
    for _ in range(rounds // 5 + rounds):
        for side, step in (("ours", ours), ("theirs", theirs)):
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            step()
            times[side].append(time.perf_counter() - began)
    return {"name": name} | {side: each[-rounds:] for side, each in times.items()}


def show(local: LocalYard, plan: Plan) -> dict:
    def run(*command):
        subprocess.run(command, env=os.environ | local.variables, stdout=subprocess.DEVNULL, check=True)

    planyard = Path(sysconfig.get_path("scripts"), "planyard")
    return in_turn("show", lambda: run(planyard, "show", plan.id), lambda: run(sys.executable, "-c", "pass"), STARTS)


def idle(local: LocalYard) -> dict:
    """With a plan open. macOS has no PSS, so there RSS stands in for it."""
    processes = [psutil.Process(each["pid"]) for each in local.status()["processes"]]

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    before, began = cpu_seconds(), time.monotonic()
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds() - before) / (time.monotonic() - began)
    memory = [each.memory_full_info() if psutil.LINUX else each.memory_info() for each in processes]
    return {
        "name": "idle",
        "pss_mb": sum(getattr(each, "pss", each.rss) for each in memory) / MEGABYTE,
        "rss_mb": sum(each.rss for each in memory) / MEGABYTE,
        "cpu_percent": 100 * share,
    }


@contextmanager
def bare_task(home: Home, workers: int) -> Iterator[Callable[[], object]]:
    """Sends a task that does nothing, and awaits its result. Its Redis and its pool are set up as the yard's are."""
    with tempfile.TemporaryDirectory() as folder:
        own = Home(Path(folder))
        own.prepare()
        redis = next(role for role in roles.of_yard(own, str(redis_binary.find_or_install(print))) if role.socket)
        flags = ["--without-gossip", "--without-mingle", "--without-heartbeat", f"--concurrency={workers}"]
        worker = [sys.executable, __file__, str(own.redis_socket), "--quiet", "worker", "--pool=prefork", *flags]
        with running(redis.argv, home):
            deadline = time.monotonic() + 10
            while not own.redis_socket.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            with running(worker, home), bare_celery(own.redis_socket) as app:
                yield lambda: app.send_task("nothing").get(timeout=60)
                gc.collect()  # a result talks to Redis when it is collected


@contextmanager
def running(command, home: Home) -> Iterator[None]:
    environment = roles.environment(home) | {"PYTHONWARNINGS": "ignore"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            launches.kill_group(process.pid)


def bare_celery(socket: Path | str) -> Celery:
    app = Celery(broker=f"redis+socket://{socket}", backend=f"redis+socket://{socket}", set_as_current=False)
    app.task(name="nothing")(nothing)
    return app


def nothing() -> None:
    pass


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        for row in measure(Path(home)):
            if "ours" in row:
                ours, theirs = (1000 * statistics.median(row.pop(side)) for side in ("ours", "theirs"))
                row.update(ours_ms=ours, theirs_ms=theirs, ratio=ours / theirs)
            print(json.dumps({key: value if key == "name" else round(value, 2) for key, value in row.items()}))


if __name__ == "__main__":
    if sys.argv[1:]:
        bare_celery(sys.argv[1]).worker_main(sys.argv[2:])
    else:
        main()
