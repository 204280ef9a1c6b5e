"""PLAN_OPEN_REQUESTED."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from planyard import urls
from planyard.config import ResourceSettings
from planyard.errors import SetupFailed
from planyard.events.outcomes import PlanOpened
from planyard.events.requests import OpenRequested
from planyard.handlers.job import Job
from planyard.sandbox import commands, locks


def open_plan(job: Job, _request: OpenRequested) -> PlanOpened:
    """Make the sandboxes and run their setups. Starts afresh after a crash."""
    setups = {
        resource.name: settings
        for resource in job.plan.resources
        if (settings := job.config.resources.get(resource.configured_as or "")) and settings.setup
    }
    with _turn_for_setups(job, needed=bool(setups)):
        warnings = job.sandboxes.create_all(job.journal)
        for name, settings in setups.items():
            _set_up(job, name, settings)
    job.sandboxes.start_all()
    return PlanOpened(sandboxes=job.sandboxes.refs(), warnings=warnings)


def _set_up(job: Job, name: str, settings: ResourceSettings) -> None:
    plan = job.plan.model_copy(update={"sandboxes": job.sandboxes.refs()})
    site = job.sandboxes.site
    failure = commands.run(
        str(settings.setup),
        Path(plan.sandboxes[name].path or site.sandboxes),
        plan.variables,
        register=site.home.commands(plan.id),
        limit=settings.setup_timeout,
        check=job.check_wanted,
    )
    if failure:
        for resource in plan.resources:
            failure = urls.scrub(failure, resource.source)
        raise SetupFailed(
            f"the setup of {name!r} {failure}", hint="mend `setup` in the config, and open again", resource=name
        )


@contextmanager
def _turn_for_setups(job: Job, *, needed: bool) -> Iterator[None]:
    """Raises Busy rather than wait, so that other workers stay free for cancels."""
    with ExitStack() as held:
        for slot in range(job.config.yard.setups if needed else 0):
            with suppress(locks.Busy):
                held.enter_context(locks.hold(job.sandboxes.site.home.locks / f"setup-{slot}", inherit=False))
                needed = False
                break
        if needed:
            raise locks.Busy
        yield
