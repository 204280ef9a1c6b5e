"""Runs one host of a fleet, for `planyard worker`: sends heartbeats, does the chores, and keeps Celery running.

Celery runs in a child, since it forks its pool, which a process with threads must not do.
"""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog
from sqlalchemy.exc import DBAPIError

import planyard
from planyard import config, logs, tracing
from planyard.errors import BadConfig, BadRequest, PlanyardError
from planyard.fleet import Fleet, own_host
from planyard.home import Home
from planyard.plans.fleet import hosts, lost_plans
from planyard.plans.yard import Yard
from planyard.sandbox.host import disk, locks
from planyard.workers.upkeep import moving, schedule
from planyard.workers.upkeep.chores import repeat
from planyard.workers.upkeep.reachability import Survey
from planyard.workers.upkeep.store_health import StoreHealth

BEAT_SECONDS = 2

log = structlog.get_logger(__name__)


def run(fleet: Fleet, name: str | None, serve_plans: Callable[[Fleet, Home], None]) -> None:
    """Run the host until SIGTERM or Ctrl-C, after which each worker finishes its step.

    `serve_plans` opens the socket for confined commands, once the home is known to be this host's.
    """
    home = Home.locate()
    name = name or own_host(home)
    logs.configure(name)
    tracing.configure("planyard-worker")
    yard = Yard(home, fleet, name)
    yard.database.check_migrated()
    try:
        with locks.hold(home.host_file.with_suffix(".lock"), inherit=False):
            host = _Host(yard, fleet, name)
            serve_plans(fleet, home)
            host.run()
    except locks.Busy:
        raise BadConfig(f"a worker already runs in {home.path}", hint="give each its own PLANYARD_HOME") from None


class _Host:
    def __init__(self, yard: Yard, fleet: Fleet, name: str) -> None:
        self._yard, self._fleet, self._name = yard, fleet, name
        self._workers = config.load(yard.home).yard.workers
        self._key = _claim_home(yard.home, name)
        self._survey = Survey(yard.home)
        self._store = StoreHealth(yard, self._key)
        self._beating = threading.Lock()
        self._stopping = threading.Event()

    def run(self) -> None:
        self._survey.update()
        self._beat()
        log.info("the host has joined", home=str(self._yard.home.path))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stopping.set())
        repeat("heartbeat", self._beat, pause=BEAT_SECONDS)
        repeat("reach", self._survey.update, pause=0.5)
        repeat("store", self._store.update, pause=0.5)
        schedule.begin(self._yard)
        while not self._stopping.is_set():
            self._run_celery()
            self._stopping.wait(1)
        self._beating.acquire()  # for good, so that no later heartbeat marks the host as up again
        # If this fails, the server notices the silence.
        with suppress(DBAPIError), self._yard.database.writing() as connection:
            hosts.mark_down(connection, self._name, grace=hosts.STOPPED_GRACE)

    def _run_celery(self) -> None:
        # Celery stops when its input ends, and so also if this process is killed. It has a session of its own, or
        # Ctrl-C would reach the git that a step is running.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "planyard.workers", self._name],
            env=os.environ | self._fleet.variables,
            stdin=subprocess.PIPE,
            start_new_session=True,
        ) as celery:
            while celery.poll() is None and not self._stopping.wait(0.2):
                pass
            if celery.poll() is None:
                self._save_plans()
        if not self._stopping.is_set():
            log.warning("Celery has ended, and is started again", status=celery.returncode)
            with suppress(ProcessLookupError):
                os.killpg(celery.pid, signal.SIGKILL)

    def _save_plans(self) -> None:
        try:
            moving.save_before_stopping(self._yard, self._name)
        except (PlanyardError, DBAPIError) as error:
            log.warning("the plans were not saved before the host stopped", error=str(error))

    def _beat(self) -> None:
        self._yard.broker.redis.ping()  # without it no request would reach this host
        home, usage = self._yard.home, shutil.disk_usage(self._yard.home.path)
        # A host that is stopping stays up for the plans in hand, but takes no new one.
        leaving = dict.fromkeys(self._survey.found, hosts.Reach(fault="it is stopping"))
        report = hosts.Report(
            name=self._name,
            key=self._key,
            home=str(home.path),
            version=planyard.__version__,
            workers=self._workers,
            disk_free=usage.free,
            disk_total=usage.total,
            resources=leaving if self._stopping.is_set() else self._survey.found,
            store=self._store.found,
        )
        with self._beating:
            if not hosts.beat_if_up(self._yard.database, report):
                with self._yard.database.writing() as connection:
                    lost_plans.give_back_to_new_home(connection, self._name, self._key)
                    hosts.beat(connection, report)


def _claim_home(home: Home, name: str) -> str:
    """Mark the home as this host's, and return its key.

    Raises if the home belongs to a local yard or another host, whose plans `gc` would take for orphans.
    """
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise BadRequest(f"{name!r} cannot name a host", hint="use letters, digits and ._-")
    if home.database.exists():
        raise BadConfig(f"{home.path} holds a local yard", hint="set PLANYARD_HOME to a folder of the worker's own")
    if home.host_file.exists():
        known, key = home.host_file.read_text().split()
        if known == name:
            return key
        if any(home.plans.iterdir()):
            raise BadConfig(f"{home.path} holds the plans of the host {known!r}", hint=f"use --host {known}")
    disk.write(home.host_file, f"{name} {(key := secrets.token_hex(8))}\n".encode())
    return key
