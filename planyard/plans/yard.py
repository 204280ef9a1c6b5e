"""Wires together the parts that every process of a yard works with."""

from typing import Any
from urllib.parse import quote

import structlog
from sqlalchemy import select

from planyard import config, formats
from planyard.errors import Unavailable
from planyard.events.streams import Streams
from planyard.fleet import Fleet
from planyard.home import Home
from planyard.plans import states
from planyard.plans.broker import AWAY, Broker
from planyard.plans.records import Plan
from planyard.plans.store import log
from planyard.plans.store.database import Database, PostgresDatabase, SqliteDatabase
from planyard.plans.store.tables import plans

logger = structlog.get_logger(__name__)

_SERVER_CONNECTIONS = 10


class Yard:
    """A yard is its home folder, the state database that holds the truth, and the Redis that carries the news.

    `host` is set only in a fleet's workers, and names the host that they run on.
    """

    def __init__(self, home: Home, fleet: Fleet | None = None, host: str | None = None) -> None:
        home.prepare()
        formats.adopt(home.path)
        self.home, self.fleet, self.host = home, fleet, host
        self.database: Database
        if fleet:
            self.database = PostgresDatabase(fleet.database_url, 2 if host else _SERVER_CONNECTIONS)
        else:
            self.database = SqliteDatabase(home.database)
        self.broker = Broker(fleet.redis_url if fleet else f"unix://{quote(str(home.redis_socket))}", bool(fleet))
        self.streams = Streams(self.broker.redis)

    def announce(self, *wake: str | None, urgent: bool = False) -> None:
        """Wake the given plans, and copy new events to the Redis stream.

        Call it after a commit. If Redis is away, the sweeper does both later.
        """
        try:
            for plan, host in self._hosts_of(list(filter(None, wake))).items():
                self.broker.wake(plan, host, urgent=urgent)
            log.mirror(self.database, self.streams)
        except AWAY as error:
            logger.warning("Redis is away; the sweeper will catch up", error=str(error))

    def ask(self, plan: Plan, question: str, seconds: float, **arguments: object) -> Any:  # noqa: ANN401 - JSON
        """Put a question to a worker on the plan's host, and return its answer."""
        if plan.unreachable:
            hint = "try again once it is back"
            if plan.state == "open" and config.load(self.home).store.url:
                hint += f", or go on from its newest checkpoint on another host with `planyard move {plan.id}`"
            raise Unavailable(f"the host {plan.host!r} of plan {plan.id} is down", hint=hint)
        if plan.arriving and plan.state == "open":
            raise states.not_arrived(plan.id, plan.host)
        return self.broker.ask(plan.host, question, seconds, plan=plan.id, **arguments)

    def _hosts_of(self, wanted: list[str]) -> dict[str, str]:
        if not (wanted and self.fleet):
            return dict.fromkeys(wanted, "")
        with self.database.reading() as connection:
            return dict(connection.execute(select(plans.c.id, plans.c.host).where(plans.c.id.in_(wanted))).all())
