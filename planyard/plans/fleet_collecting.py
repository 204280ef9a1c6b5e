"""Runs the parts of `gc` that concern a whole fleet. A host does them, as the server need not reach the store."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import delete, true

import planyard
from planyard.config import Config
from planyard.errors import Unavailable
from planyard.plans.fleet import hosts
from planyard.plans.store.tables import now, parcels
from planyard.plans.yard import Yard

_SECONDS = 300


def collect(yard: Yard, settings: Config, *, dry_run: bool, named: list[str], everything: bool) -> Iterator[Any]:
    """Yield what was removed and what failed, of lost hosts' copies and then of the store."""
    if not dry_run:
        is_due = parcels.c.plan_id.in_(named) | (parcels.c.created_at <= now() - settings.sandbox.retention)
        with yard.database.writing() as connection:
            connection.execute(delete(parcels).where(parcels.c.kind == "landed", true() if everything else is_due))
    with yard.database.reading() as connection:
        able = [host for host in hosts.every(connection) if host.live and host.version == planyard.__version__]
    if not able:
        return
    host = min(able, key=_faults).name
    for question, more in (("collect_copies", {"named": named, "everything": everything}), ("collect_store", {})):
        try:
            yield yard.broker.ask(host, question, _SECONDS, dry_run=dry_run, **more)
        except Unavailable as error:
            yield {"removed": [], "failed": [error.to_json()]}


def _faults(host: hosts.Host) -> tuple[bool, int]:
    return not host.store or bool(host.store.fault), sum(bool(each.fault) for each in host.resources.values())
