"""The parts that every process of a yard works with, wired in one place."""

from urllib.parse import quote

import structlog

from planyard.events.streams import Streams
from planyard.home import Home
from planyard.plans import log
from planyard.plans.broker import AWAY, Broker
from planyard.plans.database import Database

logger = structlog.get_logger(__name__)


class Yard:
    """SQL holds the truth; Redis carries it."""

    def __init__(self, home: Home) -> None:
        home.prepare()
        self.home = home
        self.database = Database(home.database)
        self.broker = Broker(f"unix://{quote(str(home.redis_socket))}")
        self.streams = Streams(self.broker.redis)

    def announce(self, *wake: str | None, urgent: bool = False) -> None:
        """After a commit: mirror the log, and wake plans. If Redis is away, the sweeper does both later."""
        try:
            for plan in filter(None, wake):
                self.broker.wake(plan, urgent=urgent)
            log.mirror(self.database, self.streams)
        except AWAY as error:
            logger.warning("Redis is away; the sweeper will catch up", error=str(error))
