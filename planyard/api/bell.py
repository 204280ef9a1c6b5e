"""Waking the HTTP requests that wait for an event."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from planyard.api import threads
from planyard.events.streams import Streams

T = TypeVar("T")

# The stream only hurries things up: waiters also look at the state database this often.
_POLL_SECONDS = 1


class Bell:
    """Rung by a thread that follows `planyard:events`."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._position = sys.maxsize
        self._waiters: dict[asyncio.Event, tuple[str | None, asyncio.AbstractEventLoop]] = {}

    def listen(self) -> None:
        """Wait a moment for events, and wake whoever waits for them."""
        # The top goes back when the stream is made anew.
        self._position = min(self._position, self._streams.top())
        for entry, body in self._streams.events(f"{self._position}-{sys.maxsize}", seconds=2):
            self._position = int(entry.partition("-")[0])
            subject = json.loads(body).get("subject")
            for rung, (wanted, loop) in self._waiters.copy().items():
                if wanted in {None, subject}:
                    loop.call_soon_threadsafe(rung.set)

    async def until(self, look: Callable[[], T], enough: Callable[[T], bool], seconds: float, plan: str | None) -> T:
        """What `look` last found, once it is enough or the time is up."""
        deadline, rung = time.monotonic() + seconds, asyncio.Event()
        self._waiters[rung] = (plan, asyncio.get_running_loop())
        try:
            while not enough(found := await threads.WAITING.run(look)) and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(rung.wait(), min(left, _POLL_SECONDS))
                rung.clear()
            return found
        finally:
            del self._waiters[rung]
