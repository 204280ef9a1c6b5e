"""Finding and removing what no plan needs on this host. Only what planyard made is touched."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from planyard import config
from planyard.errors import PlanyardError
from planyard.plans import records, states
from planyard.plans.yard import Yard
from planyard.sandbox import locks, shelves
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain
from planyard.sandbox.strategy import Site
from planyard.workers import runner
from planyard.workers.locks import holding


def collect(yard: Yard, *, dry_run: bool, scheduled: bool) -> dict[str, list[dict[str, Any]]]:
    settings = config.load(yard.home)
    removed: list[dict[str, Any]] = []
    failed = []
    # If the state database is lost, every open plan is an orphan; unasked, their work gets the usual time.
    grace = settings.sandbox.retention.total_seconds() if scheduled else 0
    for plan in _orphans(yard, grace):
        try:
            if dry_run or _remove_orphan(yard, Site(yard.home, plan, settings.limits.plan_disk)):
                removed.append({"kind": "orphan", "name": plan, "bytes": None})
        except (PlanyardError, OSError) as error:
            failed.append(explain(error).to_json())
    freed = shelves.clear_unused(yard.home.bases, dry_run=dry_run)
    removed += [{"kind": "base", "name": name, "bytes": size} for name, size in freed.items()]
    for log in yard.home.logs.glob("*.log.1"):
        if _age(log) > settings.yard.history.total_seconds():
            removed.append({"kind": "log", "name": log.name, "bytes": log.stat().st_size})
            if not dry_run:
                log.unlink()
    for lock in () if dry_run else yard.home.locks.iterdir():
        # A plan's own lock is left to its holder, as taking it would turn a wake-up away.
        if not (yard.home.plans / lock.name.removeprefix("plan-")).exists():
            with suppress(locks.Busy), locks.hold(lock):
                lock.unlink()
    return {"removed": removed, "failed": failed}


def _orphans(yard: Yard, grace: float) -> Iterator[str]:
    for folder in sorted(yard.home.plans.iterdir()):
        with suppress(FileNotFoundError):
            is_ours = not folder.is_symlink() and (folder / Site.RESOURCES).is_file()
            if is_ours and _age(folder) >= grace and not _is_owned(yard, folder.name):
                yield folder.name


def _remove_orphan(yard: Yard, site: Site) -> bool:
    try:
        with suppress(locks.Busy), holding(yard, site.plan):
            if not _is_owned(yard, site.plan) and site.folder.exists():
                SandboxManager(site, site.resources()).cleanup_all()
                return True
        return False
    finally:
        runner.wake_if_due(yard, site.plan)


def _is_owned(yard: Yard, plan: str) -> bool:
    with yard.database.reading() as connection:
        found = records.find(connection, plan)
    return found is not None and (found.state in states.UNFINISHED or found.cleanup in {"pending", "retained"})


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
