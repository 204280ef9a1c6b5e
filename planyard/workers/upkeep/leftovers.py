"""Finds and removes what no plan needs on this host. Only what planyard made is touched."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from planyard import config, formats
from planyard.errors import PlanyardError
from planyard.events.values import Resource
from planyard.jobs import checkout_caches, scratch
from planyard.plans import records, states
from planyard.plans.fleet import left_sites
from planyard.plans.yard import Yard
from planyard.sandbox import registry, reverts
from planyard.sandbox.host import locks
from planyard.sandbox.host.site import Site
from planyard.sandbox.installs import results, tools
from planyard.sandbox.manager import SandboxManager, removal_marker
from planyard.sandbox.parallel import explain
from planyard.workers import runner
from planyard.workers.plan_locks import holding
from planyard.workers.upkeep import purging

_OWN_LOCK = re.compile(r"plan-.+|(setup|reading)-\d+|ports|trash|id-ranges|[0-9a-f]{32}")


def collect(
    yard: Yard, *, dry_run: bool, scheduled: bool, named: list[str], everything: bool
) -> dict[str, list[dict[str, Any]]]:
    """Do this host's part of `gc`, and report what was removed and what failed."""
    formats.of_folder(yard.home.path)  # refuses the home of a newer planyard
    settings = config.load(yard.home)
    removed: list[dict[str, Any]] = []
    failed = []
    for site in _orphans(yard, settings, scheduled=scheduled):
        try:
            site.stored_format()  # refuses a newer one, in a dry run too
            if dry_run or _remove_orphan(yard, site):
                removed.append({"kind": "orphan", "name": site.plan, "bytes": None})
        except (PlanyardError, OSError) as error:
            failed.append(explain(error).to_json())
    for kept in _due_reverts(yard, settings, named, everything=everything):
        try:
            formats.of_folder(kept)  # refuses a newer one, in a dry run too
            removed.append({"kind": "revert", "name": kept.name.lstrip("."), "bytes": None})
            if not dry_run:
                with suppress(FileNotFoundError):  # another gc has just removed it
                    reverts.forget(yard.home, kept.name.lstrip("."))
        except formats.NewerFormat as error:
            failed.append(error.to_json())
    retention = settings.sandbox.retention * (not everything)
    removed += _collect_installs(yard, retention, settings.limits.install_disk, dry_run=dry_run)
    caches = checkout_caches.collect(yard.home, retention, dry_run=dry_run)
    removed += [{"kind": "cache", "name": str(checkout), "bytes": None} for checkout in caches]
    spares, errors = purging.collect(yard.home, retention * bool(settings.sandbox.pool), dry_run=dry_run)
    removed += [{"kind": "spare", "name": name, "bytes": None} for name in spares]
    failed += [error.to_json() for error in errors]
    _collect_of_drivers(yard, retention, removed, failed, dry_run=dry_run)
    for log in yard.home.logs.glob("*.log.1"):
        if _age(log) > settings.yard.history.total_seconds():
            removed.append({"kind": "log", "name": log.name, "bytes": log.stat().st_size})
            if not dry_run:
                log.unlink()
    if not dry_run:
        scratch.remove_stale(yard.home)
        _remove_idle_locks(yard)
    return {"removed": removed, "failed": failed}


def _remove_idle_locks(yard: Yard) -> None:
    for lock in yard.home.locks.iterdir():
        # A plan's own lock is left to its holder, as taking it would turn a wake-up away.
        if _OWN_LOCK.fullmatch(lock.name) and not (yard.home.plans / lock.name.removeprefix("plan-")).exists():
            with suppress(locks.Busy), locks.hold(lock):
                lock.unlink()


def _collect_of_drivers(
    yard: Yard, retention: timedelta, removed: list[dict[str, Any]], failed: list[dict[str, Any]], *, dry_run: bool
) -> None:
    """Have each driver remove what it keeps, and add to the report. One that fails does not stop the others."""
    for driver in registry.host_drivers():
        try:
            for kind, name, size in driver.collect_garbage(yard.home, retention, dry_run=dry_run):
                removed.append({"kind": kind, "name": name, "bytes": size})
        except PlanyardError as error:
            failed.append(error.to_json())


def _collect_installs(yard: Yard, retention: timedelta, room: int, *, dry_run: bool) -> list[dict[str, Any]]:
    """Put in the trash what failed installs have left, and the results that are not wanted. Report the results."""
    if not dry_run:
        results.drop_dead_drafts(yard.home)
        tools.forget_answers(yard.home.installs)
    removed = results.collect(yard.home, retention, room, dry_run=dry_run)
    return [{"kind": "install", "name": each.repository, "bytes": each.size} for each in removed]


def _due_reverts(yard: Yard, settings: config.Config, named: list[str], *, everything: bool) -> Iterator[Path]:
    """Yield the folders of applied plans' changes that were asked for, are past their retention, or are half gone."""
    for kept in sorted(yard.home.landed.iterdir()):
        with suppress(FileNotFoundError):  # another gc has just removed it
            is_due = kept.name.startswith(".") or _age(kept) >= settings.sandbox.retention.total_seconds()
            if everything or kept.name in named or is_due:
                yield kept


def _orphans(yard: Yard, settings: config.Config, *, scheduled: bool) -> Iterator[Site]:
    """Yield the sites that planyard made and that no plan owns any more."""
    for folder in sorted(yard.home.plans.iterdir()):
        site = Site(yard.home, folder.name, settings.limits.plan_disk)
        if folder.is_symlink() or not folder.is_dir():
            continue
        noticed = folder / "orphaned"
        with suppress(FileNotFoundError):  # its clean-up has just ended
            if _is_owned(yard, site.plan):
                if scheduled and noticed.exists():
                    noticed.unlink()
            elif _resources(site) or removal_marker(site).exists():
                # If the state database is lost, every open plan is an orphan. A scheduled run keeps them a while.
                if scheduled and not noticed.exists():
                    noticed.touch()
                if not scheduled or _age(noticed) >= settings.sandbox.retention.total_seconds():
                    yield site


def _resources(site: Site) -> list[Resource]:
    """Return the resources of a site, or an empty list if the folder is not planyard's."""
    try:
        return site.resources()
    except (FileNotFoundError, IsADirectoryError, PermissionError, ValidationError):
        return []


def _remove_orphan(yard: Yard, site: Site) -> bool:
    try:
        with suppress(locks.Busy), holding(yard, site.plan):
            if not _is_owned(yard, site.plan) and site.folder.exists():
                SandboxManager(site, _resources(site)).cleanup_all()
                return True
        return False
    finally:
        runner.wake_if_due(yard, site.plan)


def _is_owned(yard: Yard, plan: str) -> bool:
    """Say whether a plan with this id still needs its site on this host."""
    with yard.database.reading() as connection:
        found = records.find(connection, plan)
        if yard.host and left_sites.on(connection, plan, yard.host):  # it has moved, and the site may hold newer work
            return True
    if found and yard.host and found.host != yard.host:  # its id was used again, after it failed to open here
        return False
    return found is not None and (found.state in states.UNFINISHED or found.cleanup in {"pending", "retained"})


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
