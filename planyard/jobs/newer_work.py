"""Keeps the work that a plan's old host has beyond what the move carried, as a fork that is cancelled and kept.

So `show` and `diff` find it, `gc` removes it after the retention, and the plan itself can come back to that host.
"""

import sys
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import Connection

from planyard.events.moves import KeptWork
from planyard.events.outcomes import PlanOpened, WorkKept
from planyard.events.requests import ForkRequested, PlanCancelled
from planyard.events.values import Checkpoint
from planyard.jobs.job import Job
from planyard.plans import records
from planyard.plans.accept import cancelling, opening
from planyard.plans.fleet import left_sites, tokens
from planyard.plans.fleet.left_sites import LeftSite
from planyard.plans.queue import assignment
from planyard.plans.store.log import Asked
from planyard.plans.store.tables import now
from planyard.plans.transitions import advance, record_event
from planyard.sandbox import forks
from planyard.sandbox.host import locks
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.manager import SandboxManager


def keep(job: Job, site: LeftSite) -> None:
    """Fork the job's sandboxes, which are those of `site`, if they hold newer work. Safe to run again."""
    plan, home = job.plan, job.sandboxes.site.home
    job.sandboxes.revive_all()
    # A lost host's copy of a database may have been dropped meanwhile.
    present = [each for each in job.sandboxes.sandboxes if each.attempts.exists() and each.exists()]
    landing = [each for each in present if (each.resource.into_parent() if plan.parent else each.resource).apply]
    carried = FROZEN if site.was_frozen else site.checkpoint
    if not any(each.has_work_since(carried) if carried else each.differs_from(None) for each in landing):
        return
    stale = SandboxManager(replace(job.sandboxes.site, disk_limit=sys.maxsize), [each.resource for each in present])
    saved = Checkpoint(id=f"c-{records.number_of(site.checkpoint or 'c-0') + 1}", name=None, created_at=now())
    asked = Asked(f"kept/{plan.id}/{site.key}/{site.moves}", tokens.YARD)
    name = opening.generated_id(asked.id)
    with locks.hold(home.plan_lock(name)):  # or `gc` would take its folder for an orphan
        stale.checkpoint_all(saved.id)
        made = forks.fork(stale, saved.id, name)
        title = f"Work that plan {plan.id} left on the host {site.host}"
        resources, ttl = [each.resource for each in present], timedelta(seconds=plan.ttl)
        new = opening.New(name, asked, site.host, resources, title, {}, ttl, forked_from=plan.id)
        opened = PlanOpened(sandboxes=made.refs(), warnings=[], checkpoint=saved, baseline=site.base)
        with job.work.database.writing() as connection:
            assignment.answer(connection, name, opening.create(connection, new, ForkRequested(plan=plan.id)), opened)
            advance(connection, records.get(connection, name), move=None)  # unlike other forks, it lacks nothing
            cancel = PlanCancelled(keep=True, reason=f"plan {plan.id} moved without this work")
            cancelling.accept(connection, records.get(connection, name), replace(asked, id=f"{asked.id}/end"), cancel)
            done = site.model_copy(update={"was_in_use": False})
            announce(connection, plan.id, done, KeptWork(host=site.host, plan=name))
    job.announce()


def announce(connection: Connection, plan: str, site: LeftSite, kept: KeptWork) -> None:
    """Log where a site's newer work is, and store what has become of the site."""
    left_sites.rewrite(connection, plan, site)
    asked = Asked(f"kept/{plan}/{site.key}/{site.moves}/notice")
    record_event(connection, records.get(connection, plan), WorkKept(kept=kept), asked)
