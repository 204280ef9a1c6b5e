"""Makes the sandboxes of a plan that has come to this host, with the installs and setups that cannot travel."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from planyard.errors import SetupFailed
from planyard.events.values import SandboxRef
from planyard.jobs import confining, copying
from planyard.jobs.commands import Commands, refuse_unconfigured, settings_of, tear_down
from planyard.jobs.installs import opening, waiting
from planyard.jobs.installs.installer import InstallFailed
from planyard.jobs.job import Job
from planyard.plans.transitions import baseline_at
from planyard.sandbox import arriving
from planyard.sandbox.host import ports
from planyard.sandbox.installs import reinstalling
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.manager import SandboxManager


class Arrival(NamedTuple):
    """Where a plan's new sandboxes are, what could not come along, and the plan's new ports."""

    sandboxes: dict[str, SandboxRef]
    warnings: list[str]
    ports: dict[str, int]


def arrive(job: Job, parcel: Path, snapshot: str | None) -> Arrival:
    """Make the plan's site from its parcel, as at a checkpoint, at `FROZEN` or else at the start.

    The caller records that the plan stands on the baseline of that snapshot. Starts afresh after a crash, and raises
    Busy rather than wait for a setup's turn or another worker's install.
    """
    refuse_unconfigured(job)
    confining.check_possible(job)
    site = replace(job.sandboxes.site, baseline=_baseline_of(job, snapshot))
    job, settings = replace(job, sandboxes=SandboxManager(site, job.plan.resources)), settings_of(job)
    has_setup = any(one.setup for one in settings.values())

    def install(origins: SandboxManager) -> list[str]:
        return opening.install_all(replace(job, sandboxes=origins), settings, has_turn=has_setup)

    def reinstall(arrived: SandboxManager) -> list[str]:
        return _reinstall(replace(job, sandboxes=arrived), snapshot)

    with waiting.put_off_while_built(job, settings), job.turn_for_commands(needed=has_setup):
        tear_down(job, site)  # after an attempt that broke off
        warnings = arriving.unpack_plan(job.sandboxes, parcel, snapshot, install, reinstall)
        made = SandboxManager(site, job.plan.resources)
        commands = Commands.begin(job, site, made.refs())
        if has_setup:
            warnings += _set_up(job, made, commands, arriving.Facts.of(parcel))
    return Arrival(made.refs(), warnings + arriving.finish(made), ports.of(site))


def _baseline_of(job: Job, snapshot: str | None) -> str | None:
    if snapshot in {None, FROZEN}:
        return job.plan.base if snapshot else None
    with job.work.database.reading() as connection:
        return baseline_at(connection, job.plan, str(snapshot))


def _reinstall(job: Job, snapshot: str | None) -> list[str]:
    """Install again in each sandbox whose key files are no longer those of its first origin. Returns warnings."""
    found = opening.installers(job, settings_of(job), has_turn=True)
    for installer in found:
        try:
            installer.warnings += reinstalling.reinstall(installer.sandbox, snapshot, installer.recipe, installer.run)
        except InstallFailed as error:  # or a plan could not move in the middle of changing its dependencies
            installer.warnings.append(f"it has its first install, as that of its key files {error.failure.ran.ending}")
    return opening.warnings_of(found)


def _set_up(job: Job, made: SandboxManager, commands: Commands, facts: arriving.Facts) -> list[str]:
    """Run the setups again if they start services, or may have written what stayed behind. Returns warnings."""
    has_services = copying.has_services(job, is_running=facts.has_running_services)
    if not (has_services or any(sandbox.may_lack_setup() for sandbox in arriving.furnished(made))):
        return []
    if not (failure := copying.set_up_again(job, made, commands)):
        return []
    said = f"the setup of {failure.resource!r} {failure.ran.ending}"
    if has_services:
        hint = "it runs again on each new host, for what it starts; mend `setup` in the config"
        raise SetupFailed(said, hint=hint, resource=failure.resource)
    return [f"{said} when it ran again, so included and installed files may lack its changes"]
