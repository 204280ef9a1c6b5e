#!/usr/bin/env python3
"""React to what becomes of plans, with the Python client; subscriber.py reads the same events from Redis alone.

    python react_to_outcomes.py POSITION_FILE

It goes on through restarts of the yard, and after its own from the position that it saved.
"""

import sys
from pathlib import Path

from planyard import Event, Yard


def announce(event: Event) -> None:
    """Where you would start a deployment."""
    print(f"{event.subject} landed on {', '.join(event.data['applied'])}", flush=True)


def send_back(event: Event) -> None:
    """Where you would wake the plan's agent."""
    paths = [each["path"] for each in event.error.conflicts]
    print(f"{event.subject} needs another try: {event.error.code} {paths}", flush=True)


def alert(event: Event) -> None:
    """Where you would page someone."""
    print(f"{event.subject} needs a person: {event.error.message!r}", flush=True)


REACTIONS = {"PLAN_APPLIED": announce, "PLAN_APPLY_FAILED": send_back, "PLAN_STUCK": alert}


def main(position: Path) -> None:
    draft = position.with_name(f"{position.name}.part")
    for event in Yard().events(after=int(position.read_text()) if position.exists() else 0):
        if react := REACTIONS.get(event.type):
            react(event)
            # Saved afterwards, so a crash may repeat a reaction but never skips one.
            draft.write_text(str(event.sequence))
            draft.replace(position)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
