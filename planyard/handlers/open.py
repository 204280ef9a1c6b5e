"""Handles PLAN_OPEN_REQUESTED."""

from collections.abc import Mapping
from pathlib import Path

from planyard import sources
from planyard.config import plain_name
from planyard.detection import hints
from planyard.drivers import registry
from planyard.errors import SetupFailed
from planyard.events.outcomes import PlanOpened
from planyard.events.requests import OpenRequested
from planyard.events.values import SandboxRef
from planyard.handlers.open_child import open_child
from planyard.jobs import confining
from planyard.jobs.commands import Commands, refuse_unconfigured, settings_of, tear_down
from planyard.jobs.installs import opening, waiting
from planyard.jobs.job import Job
from planyard.plans import records, states
from planyard.redirects.places import Places
from planyard.sandbox import reverts
from planyard.sandbox.capabilities import Landed
from planyard.sandbox.host import ports
from planyard.sandbox.opening import create_all, start_all


def open_plan(job: Job, _request: OpenRequested) -> PlanOpened:
    """Make the sandboxes and run their setups. Starts afresh after a crash."""
    return open_child(job) if job.plan.parent else open_sandboxes(job, reverting={})


def open_sandboxes(job: Job, reverting: Mapping[str, Landed]) -> PlanOpened:
    """Open the job's plan. `reverting` has, by resource, the landed changes whose inverse is to be its work."""
    refuse_unconfigured(job)
    site, settings = job.sandboxes.site, settings_of(job)
    opening.refuse_without_commits(job, settings)
    confining.check_possible(job)
    has_setup = any(each.setup for each in settings.values())
    with waiting.put_off_while_built(job, settings), job.turn_for_commands(needed=has_setup):
        reverts.forget(site.home, job.plan.id)  # what an earlier plan with this id landed
        tear_down(job, site)  # after an attempt that broke off
        warnings = create_all(job.sandboxes, job.journal, reverting)
        warnings += opening.install_all(job, settings, has_turn=has_setup)
        refs, own = job.sandboxes.refs(), [job.plan.id]
        commands = Commands.begin(job, site, refs)
        if failure := commands.run("setup", commands.runner(job.work.check_wanted, own, own)):
            hint = "mend `setup` in the config, and open again"
            raise SetupFailed(
                f"the setup of {failure.resource!r} {failure.ran.ending}", hint=hint, resource=failure.resource
            )
    warnings += start_all(job.sandboxes, reverting, was_set_up=has_setup) + commands.warnings()
    warnings += opening.follow_reverts(job, settings) if reverting else []
    warnings += [] if reverting or job.in_fleet else _hints_at_init(job, refs)
    warnings += _on_branches_of_plans(job, refs)
    return PlanOpened(sandboxes=refs, warnings=warnings + _links_past_gates(job), ports=ports.of(site))


def _hints_at_init(job: Job, refs: Mapping[str, SandboxRef]) -> list[str]:
    """Warn of each repository on this host that seems to need a config, or has one under the wrong name."""
    configured, found = settings_of(job), []
    for each in job.plan.resources:
        source, sandbox = sources.path_of(each.source), refs[each.name].path
        if source and sandbox and registry.strategy(each.strategy).has_branches:
            said = hints.of_stray_config(source, job.sandboxes.site.home.config)
            if not (said or each.name in configured):
                said = hints.without_config(source, Path(sandbox))
            found += [f"{each.name!r}: {warning}" for warning in said]
    return found


def _on_branches_of_plans(job: Job, refs: Mapping[str, SandboxRef]) -> list[str]:
    """Warn of each repository that was opened on another plan's branch, which does not make this plan its child."""
    warnings = []
    for name, ref in refs.items():
        prefix, _, owner = (ref.branch or "").partition("/")
        if prefix != "planyard":
            continue
        with job.work.database.reading() as connection:
            other = records.find(connection, owner)
        if not other or other.state not in states.UNFINISHED:
            continue
        elsewhere = [
            f"{each.name!r} {'migrates' if each.migrates else 'lands in'} {refs[each.name].source}"
            for each in job.plan.resources
            if (each.apply or each.migrates) and refs[each.name].branch != ref.branch
        ]
        rest = f"; {', '.join(elsewhere)}, the real source{'s' * (len(elsewhere) > 1)}" if elsewhere else ""
        warnings.append(
            f"{name!r} is on the branch of plan {owner}, but this plan is not its child: it has only what is committed"
            f" there, and cannot be applied once {owner} has ended{rest}; to work under that plan on every resource,"
            f" cancel this one and run `planyard open --parent {owner}`"
        )
    return warnings


def _links_past_gates(job: Job) -> list[str]:
    """Warn of the links that lead into gated sources other than the plan's own, which have their warnings already."""
    own = [path for each in job.plan.resources if (path := sources.path_of(each.source))]
    gated = {
        plain_name(name): (path, path)
        for name, each in job.config.resources.items()
        if each.gate and (path := sources.path_of(each.source)) and not any(map(path.is_relative_to, own))
        # Every link in a sandbox would count, if the yard's own folder lay in the source.
        if not job.sandboxes.site.folder.is_relative_to(path)
    }
    return [
        f"{sandbox.name!r}: {warning}, without its gate"
        for sandbox in (job.sandboxes.workspaces if gated else ())
        for warning in sandbox.links_back(Places(gated, {}))
    ]
