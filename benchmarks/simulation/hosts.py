"""Runs many hosts from one process, by `python -m benchmarks.simulation.hosts FOLDER NAME...`.

Each has a real heartbeat, chores and Celery pool. They are forked, not started, so that they share their imports.
"""

import gc
import os
import sys
from pathlib import Path

from planyard.fleet import Fleet
from planyard.workers import app, host


def run_host(home, name):
    os.environ["PLANYARD_HOME"] = str(home)
    reading, _kept_open = os.pipe()
    if not os.fork():
        os.dup2(reading, 0)
        app.main(name)
        os._exit(0)
    host.run(Fleet.take(), name, lambda *_: None)


def main(folder, *names):
    host._Host._run_celery = lambda own: own._stopping.wait()  # noqa: SLF001 - it has been forked already
    gc.freeze()
    for name in names:
        if not os.fork():
            run_host(Path(folder, name), name)
            os._exit(0)
    os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
