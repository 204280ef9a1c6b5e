"""Clears away the site that a plan has left on this host. Work that its move did not carry is kept."""

from dataclasses import replace
from pathlib import Path

import structlog
from sqlalchemy import Connection

from planyard.errors import PlanyardError
from planyard.events.moves import KeptWork
from planyard.jobs import newer_work
from planyard.jobs.commands import end_gate_run, tear_down
from planyard.jobs.job import Job
from planyard.jobs.on_behalf import job_for
from planyard.plans import records, states
from planyard.plans.fleet import left_sites, moves
from planyard.plans.fleet.left_sites import LeftSite
from planyard.plans.store.tables import now
from planyard.sandbox.host import disk
from planyard.sandbox.installs import results
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain

log = structlog.get_logger(__name__)


def due(connection: Connection, plan: str, host: str) -> LeftSite | None:
    """Return the site that a plan has left on a host, unless the plan may yet go back to it or is changing sources."""
    if not (site := left_sites.on(connection, plan, host)):
        return None
    found = records.get(connection, plan)
    is_leaving = found.move and found.arriving and found.move.from_host == host and found.host != host
    may_go_back = site.is_intact and is_leaving and (found.state in states.UNFINISHED or found.cleanup == "pending")
    return None if may_go_back or moves.changes_sources(connection, found) else site


def fetched_parcel(job: Job) -> Path:
    """Return the folder that holds a plan's parcel while its site is made, which begins by emptying that site."""
    return job.sandboxes.site.home.plans / f".{job.plan.id}.parcel"


def clear_away(job: Job, host: str | None = None) -> None:
    """Stop, tear down and remove what the job's plan has left on this host, which is the plan's own unless named.

    The caller holds the plan's lock on this host. Safe to run again.
    """
    plan, host, database = job.plan, host or job.plan.host, job.work.database
    with database.reading() as connection:
        if not due(connection, plan.id, host):
            return
    with database.writing() as connection:
        if not (site := due(connection, plan.id, host)):
            return
        left_sites.rewrite(connection, plan.id, site := site.model_copy(update={"is_intact": False}))
    stale = job_for(job, plan.model_copy(update={"host": host, "base": site.base, "moves": site.moves}))
    stale = replace(stale, sandboxes=SandboxManager(stale.sandboxes.site, plan.resources), into=None)
    warnings = _remove(stale, site)
    results.drop_own(stale.sandboxes.site.home, plan.id)
    disk.remove(fetched_parcel(stale))
    for warning in warnings:
        log.warning("a moved plan's old sandboxes are removed", plan=plan.id, warning=warning)
    with database.writing() as connection:
        left_sites.forget(connection, plan.id, site)


def _remove(job: Job, site: LeftSite) -> list[str]:
    sandboxes = job.sandboxes
    sandboxes.stop_commands()
    if site.abandoned and not site.abandoned.get("into") and sandboxes.are_whole():
        sandboxes.abandon_all(site.abandoned["attempt"], applying=site.abandoned["applying"])
    is_discarded = job.plan.state == "cancelled" and job.plan.cleanup == "done"
    if site.was_in_use and sandboxes.are_whole() and not is_discarded:
        _keep_newer_work(job, site)
    return end_gate_run(job) + tear_down(job, sandboxes.site) + sandboxes.cleanup_all()


def _keep_newer_work(job: Job, site: LeftSite) -> None:
    """Keep any newer work as a plan. If that fails, raise until the retention is over, so the sandboxes stay."""
    try:
        newer_work.keep(job, site)
    except (PlanyardError, OSError) as cause:
        if site.kept_until and site.kept_until <= now():
            return
        folder = job.sandboxes.site.sandboxes
        job.sandboxes.stop_all()
        if not site.kept_until:
            noted = site.model_copy(update={"kept_until": now() + job.config.sandbox.retention})
            with job.work.database.writing() as connection:
                newer_work.announce(connection, job.plan.id, noted, KeptWork(host=site.host, path=str(folder)))
        raise PlanyardError(
            f"its earlier sandboxes in {folder} may hold newer work, and cannot be saved ({explain(cause).message})",
            hint="copy from that folder what you need, and remove it",
        ) from cause
