"""Celery, as senders see it: wake-ups that carry a plan's id, and questions that only a worker can answer."""

import json
import os
import time
import uuid
from collections.abc import Callable
from typing import Any, cast

from celery import Celery
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

from planyard.errors import PlanyardError, Unavailable

QUEUE = "planyard.work"
WAKE, ASK = "planyard.wake", "planyard.ask"
# What Redis being away looks like, through either library.
AWAY = (RedisError, OperationalError)

_URGENT, _ORDINARY = 0, 3
_REPLY_SECONDS = 60


class Broker:
    """Nothing here needs to survive: the sweeper makes good a lost wake-up."""

    def __init__(self, redis_url: str) -> None:
        self.redis = Redis.from_url(redis_url, protocol=2)
        # An application's own Celery settings would override those given here.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self.celery = Celery("planyard", broker=redis_url.replace("unix://", "redis+socket://"), set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            task_default_queue=QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            broker_transport_options={"max_retries": 0, "priority_steps": [_URGENT, _ORDINARY], "sep": "#"},
        )

    def wake(self, plan: str, *, urgent: bool = False) -> None:
        self.celery.send_task(WAKE, args=[plan], priority=_URGENT if urgent else _ORDINARY)

    def backlog(self) -> int:
        return sum(self.redis.llen(queue) for queue in (QUEUE, f"{QUEUE}#{_ORDINARY}"))

    def ask(self, question: str, seconds: float, **arguments: object) -> Any:  # noqa: ANN401 - JSON
        reply = f"planyard:reply:{uuid.uuid4()}"
        self.celery.send_task(ASK, args=[reply, question, arguments], priority=_URGENT, expires=seconds)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if found := cast("tuple[bytes, bytes] | None", self.redis.blpop([reply], timeout=1)):
                answer = json.loads(found[1])
                if "error" in answer:
                    raise PlanyardError.from_json(answer["error"])
                return answer["result"]
        raise Unavailable(f"no worker answered within {seconds:.0f} s", hint="see `planyard status`, and try again")

    def answer(self, reply: str, work: Callable[[], object]) -> None:
        try:
            answer = {"result": work()}
        except PlanyardError as error:
            answer = {"error": error.to_json()}
        with self.redis.pipeline() as together:
            together.rpush(reply, json.dumps(answer))
            together.expire(reply, _REPLY_SECONDS)
            together.execute()
