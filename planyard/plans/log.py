"""The event log: appending to it, reading it, and mirroring it to Redis."""

import uuid
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, insert, select, update

from planyard.events.envelope import Event, Payload, sequence_text
from planyard.events.streams import EVENTS_KEPT, Streams
from planyard.plans.database import Database
from planyard.plans.tables import counter, events, now

_BATCH = 500
_NEXT = update(counter).values(sequence=counter.c.sequence + 1).returning(counter.c.sequence)
_LAST = select(counter.c.sequence)
_ADD = insert(events)
_PAGE = (
    select(events.c.sequence, events.c.body)
    .where(events.c.sequence > bindparam("after"))
    .order_by(events.c.sequence)
    .limit(bindparam("limit"))
)
_PAGE_OF_PLAN = _PAGE.where(events.c.subject == bindparam("plan"))


@dataclass(frozen=True)
class Asked:
    """A request's id, who sent it, and the trace that it is part of."""

    id: str
    by: str | None = None
    traceparent: str | None = None


def append(
    connection: Connection, payload: Payload, subject: str | None, asked: Asked, *, answering: bool = False
) -> Event:
    """The request itself, or an answer to it."""
    sequence = connection.execute(_NEXT).scalar_one()
    event = Event(
        id=str(uuid.uuid4()) if answering else asked.id,
        type=payload.event_type,
        subject=subject,
        time=now(),
        sequence=sequence_text(sequence),
        causationid=asked.id if answering else None,
        authid=asked.by,
        traceparent=asked.traceparent,
        data=payload.model_dump(mode="json"),
    )
    connection.execute(_ADD, {"sequence": sequence, "subject": subject, "time": event.time, "body": event.dumps()})
    return event


def last(connection: Connection) -> int:
    return int(connection.execute(_LAST).scalar_one())


def before(connection: Connection, moment: datetime) -> int:
    """Where the log ended at a recent moment."""
    earlier = select(events.c.sequence).where(events.c.time < moment).order_by(events.c.sequence.desc())
    return connection.scalar(earlier.limit(1)) or 0


def read(connection: Connection, after: int, limit: int, subject: str | None = None) -> list[tuple[int, str]]:
    """Sequences and events as JSON, oldest first."""
    query, given = _PAGE if subject is None else _PAGE_OF_PLAN, {"after": after, "limit": limit, "plan": subject}
    return [(sequence, body) for sequence, body in connection.execute(query, given).all()]


def mirror(database: Database, streams: Streams) -> None:
    """Add to the stream what it lacks, which after a loss of Redis is the end of the log."""
    while True:
        top = streams.top()
        with database.reading() as connection:
            missing = read(connection, top or last(connection) - EVENTS_KEPT, _BATCH)
            is_ahead = not missing and top > last(connection)
        if is_ahead:
            # Someone else wrote to the stream, and Redis takes no id below its top.
            streams.discard_events()
        elif not missing or (streams.append(top, missing) and len(missing) < _BATCH):
            return
