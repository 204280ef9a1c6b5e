"""Opens a plan whose sandboxes are copies of another plan's, as those of a fork or a child are.

What `setup` has made is copied with the rest. A setup that also starts something runs again, as that cannot be copied.
"""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from planyard import processes
from planyard.errors import SetupFailed
from planyard.events.outcomes import PlanOpened
from planyard.jobs.commands import Commands, settings_of, tear_down
from planyard.jobs.job import Job
from planyard.jobs.steps import Failure
from planyard.redirects import own_virtualenvs
from planyard.sandbox import reverts
from planyard.sandbox.capabilities import Forkable
from planyard.sandbox.host import disk, ports
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each


def open_copy(job: Job, original: SandboxManager, make: Callable[[], SandboxManager]) -> PlanOpened:
    """Open the job's plan, whose sandboxes `make` copies from `original`. Starts afresh after a crash."""
    runs_setup = has_services(job, is_running=bool(processes.running(original.site.services)))
    with job.turn_for_commands(needed=runs_setup):
        reverts.forget(job.sandboxes.site.home, job.plan.id)  # what an earlier plan with this id landed
        tear_down(job, job.sandboxes.site)  # after an attempt that broke off
        made = make()
        site, refs = made.site, made.refs()
        with suppress(FileNotFoundError):  # it has no install
            shutil.copy(original.site.folder / own_virtualenvs.LIST, site.folder)
            disk.flush([site.folder / own_virtualenvs.LIST, site.folder])
        commands = Commands.begin(job, site, refs)
        if runs_setup and (failure := set_up_again(job, made, commands)):
            raise SetupFailed(
                f"the setup of {failure.resource!r} {failure.ran.ending}",
                hint="it runs again in each fork and child, for what it starts; mend `setup` in the config",
                resource=failure.resource,
            )
    copies = [sandbox for sandbox in made.sandboxes if isinstance(sandbox, Forkable)]
    warnings = [f"{sandbox.name!r}: {warning}" for sandbox in copies for warning in sandbox.copy_warnings()]
    return PlanOpened(sandboxes=refs, warnings=warnings, ports=ports.of(site))


def has_services(job: Job, *, is_running: bool) -> bool:
    """Say whether the plan's setups leave more than files and rows: ports, something to tear down, or a process."""
    settings = settings_of(job).values()
    return any(one.setup for one in settings) and (is_running or any(one.ports or one.teardown for one in settings))


def set_up_again(job: Job, made: SandboxManager, commands: Commands) -> Failure | None:
    """Run the setups on what they found in the original, and then put the work back. Returns the first failure."""

    def copies() -> list[Forkable]:
        # What a plan begins with does not count towards its disk limit.
        unlimited = SandboxManager(replace(made.site, disk_limit=sys.maxsize), job.plan.resources)
        return [sandbox for sandbox in unlimited.sandboxes if isinstance(sandbox, Forkable)]

    each(copies(), lambda sandbox: sandbox.before_setup())
    own = [job.plan.id]
    failure = commands.run("setup", commands.runner(job.work.check_wanted, own, own))
    each(copies(), lambda sandbox: sandbox.after_setup())
    made.site.leave_uncounted(made.site.counted().keys())
    each(made.applicable, lambda sandbox: sandbox.remember_place())
    disk.flush_file_system(made.site.folder)
    return failure
