"""Handles a plan's pending requests in order, when a worker is woken for it. Recovery takes this same path."""

from contextlib import nullcontext, suppress
from functools import partial

import structlog
from sqlalchemy import update
from sqlalchemy.exc import DBAPIError

from planyard import config, tracing
from planyard.errors import (
    Abandoned,
    BadConfig,
    BadSource,
    CleanupIncomplete,
    PlanyardError,
    Stalled,
    Stuck,
    Unsupported,
)
from planyard.events import outcomes
from planyard.events.requests import ApplyRequested
from planyard.events.values import Error
from planyard.fleet import own_key
from planyard.formats import NewerFormat
from planyard.handlers.table import HANDLERS, Handling
from planyard.jobs import arrivals, projects, relatives, saving, takeover
from planyard.jobs.job import Job
from planyard.parcels.rounds import Round
from planyard.plans import family, parcels, records, store_rounds
from planyard.plans.queue import assignment, family_order, frozen, line, running, trouble, waits
from planyard.plans.queue.assignment import Assignment, StartOver, Superseded
from planyard.plans.store.tables import plans
from planyard.plans.yard import Yard
from planyard.projects import merging
from planyard.sandbox.host.locks import Busy
from planyard.sandbox.host.site import Site, host_mark
from planyard.sandbox.parallel import explain
from planyard.workers import freezing, moved_plans
from planyard.workers.journal import SqlJournal
from planyard.workers.ledger import SqlLedger
from planyard.workers.plan_locks import holding

# How many attempts may end with no outcome, as when the worker dies. There is no cap once a journal is written.
MOST_ATTEMPTS = 8

log = structlog.get_logger(__name__)


def wake(yard: Yard, plan: str) -> None:
    """Handle a plan's due requests. If its lock is taken, return at once: the holder looks again after letting go."""
    try:
        if moved_plans.is_elsewhere(yard, plan):
            moved_plans.clear_left_site(yard, plan, partial(_job_for_clean_up, yard))
        else:
            _work_off(yard, plan)
    except Superseded:
        moved_plans.wake_after_move(yard, plan)
    except (DBAPIError, OSError) as error:
        log.warning("the state cannot be written", plan=plan, error=trouble.cause_of(yard, error))
        trouble.note(yard, plan, error)


def _work_off(yard: Yard, plan: str) -> None:
    with yard.database.reading() as connection:
        # A plan that waits in line takes its lock only to be frozen, as the head of the line may want it.
        is_held_back = assignment.is_held_back(connection, plan)
        if is_held_back and not (yard.fleet and frozen.is_owed(connection, plan)):
            return
    with suppress(Busy):
        while True:
            with holding(yard, plan):
                if yard.fleet:
                    _tidy_up_abandoned(yard, plan)
                if is_held_back:
                    is_held_back = False
                    freezing.freeze_waiting(yard, plan, lambda work: _job(yard, work, HANDLERS[ApplyRequested]))
                elif work := assignment.take(yard.database, plan, yard.host):
                    if not _attempt(yard, work):
                        return
                    _wake_those_waiting(yard, work)
            with yard.database.reading() as connection:
                if not assignment.has_due_work(connection, plan):
                    return
            if moved_plans.is_elsewhere(yard, plan):
                raise Superseded


def _tidy_up_abandoned(yard: Yard, plan: str) -> None:
    """Remove the locks and temporary names of an attempt that was given up while this host was down."""
    with yard.database.reading() as connection:
        found = records.find(connection, plan)
        abandoned = dict(found.abandoned or {}) if found else {}
        into = records.find(connection, named) if (named := abandoned.pop("into", None)) else None
    if found and abandoned and found.host == yard.host:
        site = Site(yard.home, plan, config.Limits().plan_disk, found.base)
        try:
            relatives.aimed(site, found, into).abandon_all(**abandoned)
        except PlanyardError as error:  # or none of the plan's later requests would get an outcome
            log.warning("an attempt that was given up is not tidied away", plan=plan, error=str(error))
        with yard.database.writing() as connection:
            connection.execute(update(plans).where(plans.c.id == plan).values(abandoned=None))


def _attempt(yard: Yard, work: Assignment) -> bool:
    """Make one attempt at a request, and say whether the plan's work can go on at once."""
    handling = HANDLERS[type(work.request)]
    with (
        structlog.contextvars.bound_contextvars(plan=work.plan.id, request=work.asked.id),
        tracing.span(
            f"handle {work.request.event_type}", work.asked.traceparent, plan=work.plan.id, attempt=work.attempts
        ),
    ):
        log.info("handling", type=work.request.event_type, attempt=work.attempts)
        try:
            _handle(yard, work, handling)
        except (StartOver, parcels.Outdated):
            work.stand_back(0)
        except Busy as busy:
            waits.note(yard, work, busy.reason)
            work.stand_back()
            yard.announce(busy.plan)
            return False
        except (Superseded, DBAPIError):
            raise
        except Exception as error:  # noqa: BLE001 - whatever it is, those who wait must hear of it
            log.warning("no outcome yet", error=str(error))
            cause = explain(error)
            waits.note(yard, work, f"a retry, as attempt {work.attempts} broke off: {cause.message}")
            _give_notice(work, handling, cause)
            yard.announce()
            return False
    yard.announce()
    return True


def _handle(yard: Yard, work: Assignment, handling: Handling) -> None:
    """Handle the request, unless a newer planyard has stored the plan's records or this host lacks its driver."""
    try:
        job, fault = _job(yard, work, handling)
    except (NewerFormat, BadSource, Unsupported) as error:
        if handling.failure is None or work.journal():
            raise  # a clean-up, or what a journal promises, waits for the upgrade or the driver
        work.finish(handling.failure(error=_about(work, handling.failed_to, error)))
    else:
        _run_handler(work, handling, job, fault)


def _run_handler(work: Assignment, handling: Handling, job: Job, fault: PlanyardError | None) -> None:
    """Run the handler and record its outcome. Raises if there can be none yet. `fault` is the config's error."""
    if handling.failure is None:
        if fault:
            raise fault
        arrivals.make_ready(job)
        work.finish(handling.handler(job, work.request))
        return
    try:
        if work.plan.state == "cancelled":
            work.check_wanted()
        if fault and not job.resumed:  # what a journal promises depends on no setting
            raise fault
        if work.attempts > MOST_ATTEMPTS and not job.resumed:
            raise PlanyardError(f"{MOST_ATTEMPTS} attempts broke off", hint="the worker's log says why")  # noqa: TRY301
        if not job.resumed:
            relatives.take_turn(job)
            arrivals.make_ready(job, handling.failure, handling.failed_to)
        with relatives.holding_destination(job) if handling.uses_destination else nullcontext():
            saving.finish(job, handling.handler(job, work.request))
    except (PlanyardError, OSError) as cause:
        if not (error := _as_outcome(work, explain(cause))):
            raise
        if handling.tidy:
            handling.tidy(job, work.request)
        into = job.into.id if job.into else None
        if into and error.hint:  # a sandbox knows its destination only as "the source"
            error.hint = error.hint.replace("the source's changes", f"the changes of plan {into}")
        work.finish(handling.failure(error=_about(work, handling.ending(error, into), error)))


def _as_outcome(work: Assignment, error: PlanyardError) -> PlanyardError | None:
    """Return the error that ends the request, or None if the request must be tried again."""
    if work.journal() and not isinstance(error, Abandoned):
        if isinstance(error, Stuck) or not work.is_given_up():
            return None  # the sources may be partly changed
        return Abandoned(
            f"it was given up, and any of its resources may be partly changed ({error.message})",
            hint="look at each, and mend it by hand",
        )
    # A stall is no fault of the request, which starts again as it would had the worker died.
    return None if isinstance(error, Stalled) else error


def _give_notice(work: Assignment, handling: Handling, error: PlanyardError) -> None:
    """Announce that a request with no outcome yet has left its plan stuck, or not cleaned up."""
    if isinstance(error, Stuck) or (work.attempts > MOST_ATTEMPTS and work.journal()):
        # A resolve that came during this attempt is heeded by the next, and must not be told that it has failed.
        notice = outcomes.PlanStuck(error=_about(work, "is stuck", error, code=Stuck.code))
        work.notify(notice, unless_given_up=isinstance(error, Stuck))
    elif handling.failure is None or (handling.tidy and not isinstance(error, Stalled)):
        work.notify(outcomes.CleanupFailed(error=_about(work, "is not cleaned up yet", error, CleanupIncomplete.code)))


def _about(work: Assignment, what: str, error: PlanyardError, code: str | None = None) -> Error:
    return Error.of(error).about(work.plan.id, what).model_copy(update={"code": code or error.code})


def _settings(yard: Yard, work: Assignment, handling: Handling) -> tuple[config.Config, BadConfig | None]:
    """Return the settings for a plan, with those of its projects, and the error that stops the request, if any."""
    settings = config.Config()
    try:
        settings = config.load(yard.home)
        if not yard.fleet and (handling.needs_trust or projects.any_trusted(yard.home)):
            gate_site = Site(yard.home, work.plan.id, settings.limits.plan_disk, is_for_gate=True)
            for_gates = isinstance(work.request, ApplyRequested) or gate_site.folder.exists()
            found = projects.of_plan(work.plan, settings, yard.home, for_gates=for_gates)
            settings = merging.merged(settings, found)
            for project in found if handling.needs_trust else ():
                project.check()
    except BadConfig as error:
        return settings, error
    return settings, None


def _job(yard: Yard, work: Assignment, handling: Handling) -> tuple[Job, BadConfig | None]:
    """Return the job, and the error of a config. If the operator's has one, the job has the default settings."""
    settings, fault = _settings(yard, work, handling)
    in_fleet = yard.fleet is not None
    site = Site(
        yard.home,
        work.plan.id,
        settings.limits.plan_disk,
        work.plan.base,
        moves=work.plan.moves,
        seed=work.plan.created_at.isoformat(),
        host=_join_round(yard, settings),
        ledger=SqlLedger(yard.database) if settings.store.url and yard.host else None,
    )
    into = _destination(work)
    sandboxes = relatives.aimed(site, work.plan, into)
    is_portable = in_fleet and isinstance(work.request, ApplyRequested)
    send = partial(takeover.send_attempt, settings, sandboxes) if is_portable else None
    save = partial(saving.before_journal, work, settings, sandboxes, into) if in_fleet else None
    journal = SqlJournal(work, in_fleet=in_fleet, send=send, save=save)
    note_wait, note_running = partial(waits.note, yard, work), partial(running.note, yard, work.plan.id)
    job = Job(work, sandboxes, journal, settings, work.resumed, yard.announce, in_fleet, note_wait, into, note_running)
    return job, fault


def _join_round(yard: Yard, settings: config.Config) -> str:
    """Have a fleet's host send in the store's newest round, and return the mark of what it keeps on servers."""
    if not yard.host:
        return ""
    known = None if settings.store.url else Round.of(yard.home)  # the fleet's name never changes
    return host_mark((known or store_rounds.follow(yard.database, yard.home)).fleet, own_key(yard.home))


def _job_for_clean_up(yard: Yard, work: Assignment) -> Job:
    job, fault = _job(yard, work, HANDLERS[type(work.request)])
    if fault:
        raise fault
    return job


def _destination(work: Assignment) -> records.Plan | None:
    """Return the ancestor that a child's work goes into: the one that its journal names, if it has come that far."""
    if not work.plan.parent:
        return None
    named = (work.journal() or {}).get("into")
    with work.database.reading() as connection:
        return records.get(connection, named) if named else family.destination(connection, work.plan)


def _wake_those_waiting(yard: Yard, work: Assignment) -> None:
    with yard.database.reading() as connection:
        freed = [*line.heads(connection), *work.met] if isinstance(work.request, ApplyRequested) else []
        due = [plan for plan in dict.fromkeys(freed) if assignment.has_due_work(connection, plan)]
        waiting = assignment.waiting_plans(connection, limit=2) + family_order.to_wake(connection, work.plan)
    if others := [plan for plan in dict.fromkeys((*due, *waiting)) if plan != work.plan.id]:
        yard.announce(*others)


def wake_if_due(yard: Yard, plan: str) -> None:
    """Wake a plan that has work due. Call it after holding the plan's lock, which turns wake-ups away."""
    with yard.database.reading() as connection:
        due = assignment.has_due_work(connection, plan)
    if due:
        yard.announce(plan)
