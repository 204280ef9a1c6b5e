"""The yard's server process: the HTTP API, with the intake and the sweeper beside it."""

import gc
import threading
import time
from collections.abc import Callable

import structlog
import uvicorn

from planyard import logs, reserve
from planyard.api import app
from planyard.api.bell import Bell
from planyard.home import Home
from planyard.plans import collecting
from planyard.plans.broker import AWAY
from planyard.plans.yard import Yard
from planyard.workers import intake, sweeper

log = structlog.get_logger("planyard.service")


def main() -> None:
    logs.configure()
    yard = Yard(Home.locate())
    yard.database.migrate()
    bell = Bell(yard.streams)
    _repeat("bell", bell.listen, pause=0)
    _repeat("intake", lambda: intake.take_in(yard), pause=0)
    _repeat("sweeper", lambda: sweeper.sweep(yard), pause=1)
    _repeat("mounts", lambda: sweeper.revive_mounts(yard), pause=10)
    _repeat("gc", lambda: collecting.collect_when_due(yard), pause=2)
    _repeat("reserve", lambda: reserve.top_up(yard.home.database.parent), pause=5)
    application = app.build(yard, bell)
    gc.freeze()
    socket = str(yard.home.api_socket)
    uvicorn.run(application, uds=socket, log_config=None, access_log=False, timeout_graceful_shutdown=1)


def _repeat(name: str, chore: Callable[[], object], pause: float) -> None:
    def loop() -> None:
        while True:
            try:
                chore()
                time.sleep(pause)
            except AWAY as error:
                log.warning("Redis is away", chore=name, error=str(error))
                time.sleep(0.5)
            except Exception:
                log.exception("a chore failed, and will be run again", chore=name)
                time.sleep(max(pause, 1))

    threading.Thread(target=loop, name=name, daemon=True).start()


if __name__ == "__main__":
    main()
