"""The two Redis streams: requests from producers, and the mirror of the log."""

from collections.abc import Sequence
from typing import Any, cast

from redis import Redis

REQUESTS = "planyard:requests"
EVENTS = "planyard:events"
FIELD = "event"
EVENTS_KEPT = 10_000

# Adds only if the top is still the one that the caller read, so any process may mirror at any time.
_APPEND = """
local top = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
if (top and top[1] or '0-0') ~= ARGV[1] then return 0 end
for i = 4, #ARGV, 2 do
  redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[2], ARGV[i], ARGV[3], ARGV[i + 1])
end
return 1
"""


class Streams:
    """An entry of `planyard:events` has the event's sequence as its id."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._append = redis.register_script(_APPEND)

    def top(self) -> int:
        """The sequence of the stream's last event, or 0."""
        last = cast("list[Any]", self._redis.xrevrange(EVENTS, count=1))
        return int(last[0][0].partition(b"-")[0]) if last else 0

    def append(self, top: int, events: Sequence[tuple[int, str]]) -> bool:
        entries = [part for sequence, body in events for part in (f"{sequence}-0", body)]
        return bool(self._append(keys=[EVENTS], args=[f"{top}-0", EVENTS_KEPT, FIELD, *entries]))

    def discard_events(self) -> None:
        self._redis.delete(EVENTS)

    def events(self, after: str, seconds: float) -> list[tuple[str, bytes]]:
        """The events after an entry id; waits for one."""
        return self._read(EVENTS, after, seconds)

    def requests(self, seconds: float) -> list[tuple[str, bytes]]:
        """The oldest requests that nobody has settled, by entry id; waits for one."""
        return self._read(REQUESTS, "0-0", seconds)

    def settle(self, entry: str) -> None:
        """Drop a request that is in the log."""
        self._redis.xdel(REQUESTS, entry)

    def _read(self, stream: str, after: str, seconds: float) -> list[tuple[str, bytes]]:
        found = cast("Any", self._redis.xread({stream: after}, count=100, block=int(seconds * 1000)))
        entries = found[0][1] if found else []
        return [(entry.decode(), fields.get(FIELD.encode(), b"")) for entry, fields in entries]
