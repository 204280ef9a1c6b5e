"""Has a worker freeze a plan that waits in line, so that a leader on any host can take its work along."""

from collections.abc import Callable
from typing import cast

import structlog

from planyard.errors import PlanyardError
from planyard.events.requests import ApplyRequested
from planyard.jobs.job import Job
from planyard.landing.freezing import freeze_in_line
from planyard.plans import parcels, records
from planyard.plans.queue import family_order, frozen, line
from planyard.plans.queue.assignment import Assignment
from planyard.plans.yard import Yard

log = structlog.get_logger(__name__)


def freeze_waiting(yard: Yard, plan: str, job_of: Callable[[Assignment], tuple[Job, PlanyardError | None]]) -> None:
    """Freeze the plan and send its work, if this host owes that. The caller holds the plan's lock.

    This is no attempt at the request, which keeps its place in line. `job_of` gives the job and its config's error.
    """
    if not (work := _take(yard, plan)):
        return
    with structlog.contextvars.bound_contextvars(plan=plan, request=work.asked.id):
        try:
            job, fault = job_of(work)
        except PlanyardError as error:
            fault = error
        if fault:  # it is reported when the plan's turn comes, unless it is mended by then
            log.warning("a plan is not frozen while it waits", cause=fault.message)
            with work.transaction() as (connection, _):
                frozen.mark(connection, work.sequence, None)
        else:
            try:
                freeze_in_line(job, cast("ApplyRequested", work.request))
            except parcels.Outdated:  # `gc` has overtaken the upload, which is owed again
                with work.transaction() as (connection, _):
                    frozen.mark(connection, work.sequence, frozen.DUE)
    yard.announce()


def _take(yard: Yard, plan: str) -> Assignment | None:
    with yard.database.writing() as connection:
        if not frozen.is_owed(connection, plan):
            return None
        found, row = records.get(connection, plan), line.oldest_request(connection, plan)
        is_next = row.held_back and row.frozen and found.host == yard.host
        if not is_next or family_order.child_ahead(connection, plan, row.sequence):
            return None
        if found.arriving:  # it has no sandboxes here, but its last host may have sent its work
            frozen.mark(connection, row.sequence, frozen.SENT if parcels.find(connection, plan, "frozen") else None)
            return None
        if row.frozen == frozen.BEGUN:  # that broke off, and may again; at the head of the line attempts are counted
            frozen.mark(connection, row.sequence, None)
            return None
        frozen.mark(connection, row.sequence, frozen.BEGUN)
        request = ApplyRequested.model_validate(row.data)
        return Assignment(yard.database, found, row.sequence, line.asking(row), request, row.attempts)
