"""What a wake-up does: handle a plan's pending requests in order. Recovery is this same path."""

from contextlib import suppress

import structlog

from planyard import config
from planyard.errors import BadConfig, CleanupIncomplete, PlanyardError, Stuck
from planyard.events import outcomes
from planyard.events.values import Error
from planyard.handlers.job import Job
from planyard.handlers.table import HANDLERS, Handling
from planyard.plans import assignment
from planyard.plans.assignment import Assignment, Superseded
from planyard.plans.yard import Yard
from planyard.sandbox.locks import Busy
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import explain
from planyard.sandbox.strategy import Site
from planyard.workers.journal import SqlJournal
from planyard.workers.locks import holding

# Attempts that end with no outcome, as when the worker dies. There is no cap once a journal is written.
MOST_ATTEMPTS = 8

log = structlog.get_logger(__name__)


def wake(yard: Yard, plan: str) -> None:
    """If the plan's lock is taken this returns at once: its holder looks again after letting go."""
    with suppress(Busy, Superseded):
        while True:
            with holding(yard, plan):
                while (work := assignment.take(yard.database, plan)) and _attempt(yard, work):
                    _wake_those_waiting(yard)
            with yard.database.reading() as connection:
                if work or not assignment.has_due_work(connection, plan):
                    return


def _attempt(yard: Yard, work: Assignment) -> bool:
    """True if the request now has its outcome."""
    handling = HANDLERS[type(work.request)]
    with structlog.contextvars.bound_contextvars(plan=work.plan.id, request=work.request_id):
        log.info("handling", type=work.request.event_type, attempt=work.attempts)
        try:
            _handle(work, handling, _job(yard, work))
        except Busy as busy:
            work.stand_back()
            yard.announce(busy.plan)
            return False
        except (PlanyardError, OSError) as error:
            log.warning("no outcome yet", error=str(error))
            _give_notice(work, handling, explain(error))
            yard.announce()
            return False
    yard.announce()
    return True


def _handle(work: Assignment, handling: Handling, job: Job) -> None:
    if handling.failure is None:
        work.finish(handling.handler(job, work.request))
        return
    try:
        work.check_wanted()
        if work.attempts > MOST_ATTEMPTS and not job.resumed:
            raise PlanyardError(f"{MOST_ATTEMPTS} attempts broke off", hint="the worker's log says why")  # noqa: TRY301
        work.finish(handling.handler(job, work.request))
    except (PlanyardError, OSError) as cause:
        if work.journal():
            raise  # the sources may be partly changed, so this is no outcome
        if handling.tidy:
            handling.tidy(job, work.request)
        work.finish(handling.failure(error=_about(work, handling.failed_to, explain(cause))))


def _give_notice(work: Assignment, handling: Handling, error: PlanyardError) -> None:
    if isinstance(error, Stuck) or (work.attempts > MOST_ATTEMPTS and work.journal()):
        work.notify(outcomes.PlanStuck(error=_about(work, "is stuck", error, code=Stuck.code)))
    elif isinstance(error, BadConfig) and handling.failure and not handling.tidy:
        work.finish(handling.failure(error=_about(work, handling.failed_to, error)))
    elif handling.failure is None or handling.tidy:
        work.notify(outcomes.CleanupFailed(error=_about(work, "is not cleaned up yet", error, CleanupIncomplete.code)))


def _about(work: Assignment, what: str, error: PlanyardError, code: str | None = None) -> Error:
    fields = error.to_json()
    return Error(**fields | {"message": f"plan {work.plan.id} {what}: {fields['message']}", "code": code or error.code})


def _job(yard: Yard, work: Assignment) -> Job:
    resumed = work.journal() is not None
    try:
        settings = config.load(yard.home)
    except BadConfig:
        if not resumed:
            raise
        settings = config.Config()  # what the journal promises depends on no setting
    site = Site(yard.home, work.plan.id, settings.limits.plan_disk)
    return Job(
        work.plan, SandboxManager(site, work.plan.resources), SqlJournal(work), settings, work.check_wanted, resumed
    )


def _wake_those_waiting(yard: Yard) -> None:
    with yard.database.reading() as connection:
        waiting = assignment.waiting_plans(connection, limit=2)
    for plan in waiting:
        yard.announce(plan)


def wake_if_due(yard: Yard, plan: str) -> None:
    """For whoever else held the plan's lock: a wake-up that came meanwhile has returned."""
    with yard.database.reading() as connection:
        due = assignment.has_due_work(connection, plan)
    if due:
        yard.announce(plan)
