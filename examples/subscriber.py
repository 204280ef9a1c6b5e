#!/usr/bin/env python3
"""Print each of a yard's events, in order, through a Redis consumer group. It needs only redis-py.

    REDIS_URL=redis://subscriber:PASSWORD@HOST python subscriber.py GROUP POSITION_FILE

Redis may lose the group, so the sequence of the last event handled is kept outside it, here in a file.
"""

import json
import os
import sys
import time
from pathlib import Path

from redis import Redis, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

STREAM = "planyard:events"


def handle(event: dict) -> None:
    """Your work. It may see an event again if the process dies before the position is saved."""
    print(event["sequence"], event["type"], event.get("subject", ""), flush=True)


def follow(redis: Redis, group: str, position: Path) -> None:
    done = int(position.read_text()) if position.exists() else None
    try:
        redis.xgroup_create(STREAM, group, id=f"{done or 0}-0", mkstream=True)
    except exceptions.ResponseError as error:
        if not str(error).startswith("BUSYGROUP"):
            raise
    # First what was delivered and never acknowledged, then what is new.
    start = "0"
    while True:
        found = redis.xreadgroup(group, "only", {STREAM: start}, count=100, block=2000)
        entries = found[0][1] if found else []
        for entry, fields in entries:
            sequence = int(entry.partition(b"-")[0])
            if done is None or sequence > done:
                if not fields or (done is not None and sequence > done + 1):
                    sys.exit(f"the stream was trimmed; catch up with `planyard events --json --after {done or 0}`")
                handle(json.loads(fields[b"event"]))
                save(position, done := sequence)
            redis.xack(STREAM, group, entry)
        if not entries:
            start = ">"


def save(position: Path, sequence: int) -> None:
    draft = position.with_name(f"{position.name}.part")
    draft.write_text(str(sequence))
    draft.replace(position)


def main(group: str, position: str) -> None:
    # A read that the library repeated by itself would skip the entries whose answer was lost.
    redis = Redis.from_url(os.environ["REDIS_URL"], protocol=2, socket_timeout=10, retry=Retry(NoBackoff(), 0))
    while True:
        try:
            follow(redis, group, Path(position))
        except exceptions.AuthenticationError:
            raise
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            time.sleep(1)
        except exceptions.ResponseError as error:
            # Either means that Redis was emptied. The yard refills the stream.
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise


if __name__ == "__main__":
    main(*sys.argv[1:])
