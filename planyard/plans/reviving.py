"""Having a worker mount again what a restart of the machine, or the death of a FUSE daemon, has unmounted."""

import os

from sqlalchemy import Text, cast, select

from planyard.plans import records
from planyard.plans.records import Plan
from planyard.plans.tables import plans
from planyard.plans.yard import Yard

_SECONDS = 60


def revive(yard: Yard, plan: Plan) -> None:
    """Returns once the plan's sandboxes can be worked in."""
    mounts = [ref.path for ref in plan.sandboxes.values() if ref.strategy == "overlay" and ref.path]
    if not all(map(_is_alive, mounts)):
        yard.broker.ask("revive", _SECONDS, plan=plan.id)


def with_mounts(yard: Yard) -> list[Plan]:
    in_use = (plans.c.state == "open") | (plans.c.cleanup == "retained")
    with yard.database.reading() as connection:
        return records.load(
            connection, select(plans).where(in_use, cast(plans.c.sandboxes, Text).contains('"overlay"'))
        )


def _is_alive(mount: str) -> bool:
    try:
        os.statvfs(mount)
    except OSError:
        return False
    return os.path.ismount(mount)
