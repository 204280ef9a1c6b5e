"""Runs the yard's server process: the HTTP API, with the intake, the sweeper and the webhooks beside it."""

import asyncio
import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn

from planyard import logs, reserve, tracing
from planyard.api import app
from planyard.api.notifier import Notifier
from planyard.fleet import Fleet
from planyard.home import Home
from planyard.plans.yard import Yard
from planyard.service import gc_schedule, lost_plans, plan_socket, sweeper
from planyard.service.intake import Intake
from planyard.service.lost_hosts import Watch
from planyard.service.webhooks import Webhooks
from planyard.workers.upkeep import schedule
from planyard.workers.upkeep.chores import repeat


def main() -> None:
    """Run the server of a local yard, which also does the chores of its one host."""
    logs.configure()
    yard = Yard(Home.locate())
    yard.database.migrate()
    schedule.begin(yard)
    repeat("reserve", lambda: reserve.top_up(yard.home.database.parent), pause=5)
    _run(yard, uds=str(yard.home.api_socket))


def serve(fleet: Fleet, **listening: Any) -> None:  # noqa: ANN401 - uvicorn's settings
    """Run a server of a fleet. Several can run at once."""
    logs.configure()
    tracing.configure("planyard-server")
    yard = Yard(Home.locate(), fleet)
    yard.database.check_migrated()
    repeat("hosts", Watch(yard).look, pause=1)
    repeat("moves", lambda: lost_plans.look(yard), pause=1)
    signal.signal(signal.SIGTERM, _flush_and_exit)
    _run(yard, **listening)


def _flush_and_exit(*_: object) -> None:
    """Send the remaining spans, and exit.

    After its shutdown uvicorn raises the signal again, which by default would end the process with spans unsent.
    """
    tracing.flush()
    os._exit(0)


class _LocalServer(uvicorn.Server):
    """The server of a local yard, whose event loop also serves the socket for confined commands."""

    def __init__(self, settings: uvicorn.Config, yard: Yard, notifier: Notifier) -> None:
        super().__init__(settings)
        self._yard, self._notifier = yard, notifier

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        listening = plan_socket.listen(self._yard.home)
        self._serving_plans = asyncio.create_task(
            plan_socket.serve(listening, lambda: app.build_for_plans(self._yard, self._notifier))
        )
        await super().startup(sockets)


def _run(yard: Yard, **listening: Any) -> None:  # noqa: ANN401
    notifier = Notifier(yard.streams)
    repeat("webhooks", Webhooks(yard.home, yard.database).look, pause=0.5)
    repeat("notifier", notifier.listen, pause=0)
    repeat("intake", Intake(yard).take_in, pause=0)
    repeat("sweeper", lambda: sweeper.sweep(yard), pause=1)
    repeat("gc", lambda: gc_schedule.collect_when_due(yard), pause=2)
    application = app.build(yard, notifier)
    gc.freeze()
    settings = uvicorn.Config(application, log_config=None, access_log=False, timeout_graceful_shutdown=1, **listening)
    server = uvicorn.Server(settings) if yard.fleet else _LocalServer(settings, yard, notifier)
    with suppress(KeyboardInterrupt):
        server.run()
    if not server.started:
        sys.exit(1)
