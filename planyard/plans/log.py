"""The event log: appending to it, reading it, and mirroring it to Redis."""

import uuid
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from planyard.events.envelope import Event, Payload, sequence_text
from planyard.events.streams import EVENTS_KEPT, Streams
from planyard.plans.database import Database
from planyard.plans.tables import counter, events, now

_BATCH = 500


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
    taken = update(counter).values(sequence=counter.c.sequence + 1).returning(counter.c.sequence)
    sequence = connection.execute(taken).scalar_one()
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
    connection.execute(
        insert(events), {"sequence": sequence, "subject": subject, "time": event.time, "body": event.dumps()}
    )
    return event


def last(connection: Connection) -> int:
    return int(connection.execute(select(counter.c.sequence)).scalar_one())


def read(connection: Connection, after: int, limit: int, subject: str | None = None) -> list[tuple[int, str]]:
    """Sequences and events as JSON, oldest first."""
    query = select(events.c.sequence, events.c.body).where(events.c.sequence > after)
    if subject is not None:
        query = query.where(events.c.subject == subject)
    return [(row.sequence, row.body) for row in connection.execute(query.order_by(events.c.sequence).limit(limit))]


def mirror(database: Database, streams: Streams) -> None:
    """Add to the stream what it lacks, which after a loss of Redis is the end of the log."""
    while True:
        top = streams.top()
        with database.reading() as connection:
            newest = last(connection)
            missing = read(connection, top or newest - EVENTS_KEPT, _BATCH)
        if top > newest:
            # Someone else wrote to the stream, and Redis takes no id below its top.
            streams.discard_events()
        elif not missing or (streams.append(top, missing) and len(missing) < _BATCH):
            return
