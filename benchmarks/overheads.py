"""What every use of a local yard pays: a request's round trip, the command line's start, and the idle processes."""

import gc
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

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


def measure(home: Path) -> Iterator[str]:
    """The lines of a Markdown table."""
    yard, local = Yard(home=home), LocalYard(Home(home.resolve()), print)
    yield "| Overhead | planyard, ms | Against | That, ms | Times as long | Quartiles |\n" + "|---" * 6 + "|"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "file").write_text("content\n")
        try:
            plan = yard.open({"folder": folder})
            with bare_task(local.home, yard.config()["settings"]["yard"]["workers"]) as task:
                yield in_turn("a checkpoint of one file", plan.checkpoint, "a bare Celery task", task, TRIPS)
            yield show(local, plan)
            yield idle(local)
        finally:
            local.stop()


def in_turn(name: str, ours: Callable[[], object], against: str, theirs: Callable[[], object], rounds: int) -> str:
    """After a fifth as many rounds that warm both up."""
    times = {ours: [], theirs: []}
    for _ in range(rounds // 5 + rounds):
        for step, taken in times.items():
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            step()
            taken.append(1000 * (time.perf_counter() - began))
    our, their = (taken[-rounds:] for taken in times.values())
    low, middle, high = quantiles(one / other for one, other in zip(our, their, strict=True))
    spread = f"{low:.1f} to {high:.1f}, of {rounds}"
    return f"| {name} | {median(our):.1f} | {against} | {median(their):.1f} | **{middle:.1f}** | {spread} |"


def show(local: LocalYard, plan: Plan) -> str:
    def run(*command):
        subprocess.run(command, env=os.environ | local.variables, stdout=subprocess.DEVNULL, check=True)

    planyard = Path(sysconfig.get_path("scripts"), "planyard")
    ours, theirs = partial(run, planyard, "show", plan.id), partial(run, sys.executable, "-c", "pass")
    return in_turn("`planyard show`", ours, "`python -c pass`", theirs, STARTS)


def idle(local: LocalYard) -> str:
    """With a plan open. macOS has no PSS, so there RSS stands in for it."""
    processes = [psutil.Process(each["pid"]) for each in local.status()["processes"]]

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    before, began = cpu_seconds(), time.monotonic()
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds() - before) / (time.monotonic() - began)
    memory = [each.memory_full_info() if psutil.LINUX else each.memory_info() for each in processes]
    pss, rss = (sum(getattr(each, kind, each.rss) for each in memory) / MEGABYTE for kind in ("pss", "rss"))
    return f"\nIdle, {len(processes)} processes: {pss:.0f} MB PSS, {rss:.0f} MB RSS, {share:.2%} of a core."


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


if __name__ == "__main__":  # the bare task's worker
    bare_celery(sys.argv[1]).worker_main(sys.argv[2:])
