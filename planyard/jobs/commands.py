"""Runs the config's setups, gates and teardowns in a plan's sandboxes, or in gate sandboxes."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from planyard import processes
from planyard.config import ResourceSettings, plain_name
from planyard.errors import BadConfig
from planyard.events.values import Resource, SandboxRef
from planyard.jobs import confining
from planyard.jobs.installs import gating
from planyard.jobs.job import Job
from planyard.jobs.steps import Failure, Runner, Step
from planyard.plans.records import Plan
from planyard.redirects import own_virtualenvs
from planyard.redirects.environment import Environment, virtualenvs_named
from planyard.sandbox.host import commands, disk, ports
from planyard.sandbox.host.site import Site
from planyard.sandbox.installs import results
from planyard.sandbox.manager import SandboxManager, places_of, removal_marker
from planyard.sandbox.parallel import explain

_REFS = TypeAdapter(dict[str, SandboxRef])
# This file exists from before the first setup until the teardowns have run. It says where the sandboxes are.
_SET_UP = "set-up"
# What that file is renamed to once they have run.
_TORN_DOWN = "torn-down"
# This file lists the resources that had a teardown when they were set up.
_DUE = "teardowns"


def settings_of(job: Job, plan: Plan | None = None) -> dict[str, ResourceSettings]:
    """Return the config's settings for each resource that has any, of `plan` or else of the job's own plan."""
    resources = (plan or job.plan).resources
    found = {each.name: job.config.settings_for(each.source, each.configured_as) for each in resources}
    return {name: settings for name, settings in found.items() if settings}


def refuse_unconfigured(job: Job) -> None:
    """Raise BadConfig if a fleet's host lacks a plan's entry, whose setup and gate it would skip in silence."""
    if job.in_fleet:
        for name in {str(each.configured_as) for each in job.plan.resources} - job.config.resources.keys():
            raise BadConfig(f"the config of {job.plan.host!r} has no resource {name!r}", hint="give all hosts the same")


def _resources_at(job: Job, site: Site) -> tuple[list[Resource], dict[str, ResourceSettings]]:
    """Return a site's resources and their settings. A gate's site may have others than the plan, or other entries."""
    if not (site.is_for_gate and (site.folder / site.RESOURCES).exists()):
        return job.plan.resources, settings_of(job)
    resources, known = site.resources(), job.config.resources
    return resources, {each.name: known[each.configured_as] for each in resources if each.configured_as in known}


class Commands:
    """The config's commands for the resources at one site."""

    def __init__(self, job: Job, site: Site, refs: dict[str, SandboxRef]) -> None:
        self._job, self.site = job, site
        resources, settings = _resources_at(job, site)
        # A copy that serves only one rehearsal of a migration has no ref, and no commands.
        resources = [each for each in resources if each.name in refs]
        self.settings = {name: each for name, each in settings.items() if name in refs}
        self.plan = job.plan.model_copy(update={"resources": resources, "sandboxes": refs, "ports": ports.of(site)})

    @classmethod
    def begin(cls, job: Job, site: Site, refs: dict[str, SandboxRef]) -> "Commands":
        """Return the commands for new sandboxes, having given them their ports and noted which teardowns are due."""
        by_name = _resources_at(job, site)[1]
        settings = by_name.values()
        if due := [name for name, each in by_name.items() if each.teardown]:
            disk.save(site.folder / _DUE, due)
        ports.allot(site, sorted({name.upper() for each in settings for name in each.ports}))
        if any(each.setup or each.teardown for each in settings):
            disk.write(site.folder / _SET_UP, _REFS.dump_json(refs))
        return cls(job, site, refs)

    def runner(self, check: Callable[[], None], merged: list[str], concerned: Collection[str]) -> Runner:
        """Return a runner for this site's commands. `Runner` says what the arguments mean."""
        needs = confining.at_site(self._job, self.site, self.plan, merged)
        return Runner(self._job, self.plan.resources, check, merged, concerned, self.site.is_for_gate, needs=needs)

    def install_for_gate(self, runner: Runner) -> Failure | None:
        """Give each gate sandbox the result of its install, and return the first failure."""
        return gating.install_all(runner, self.site, self.settings)

    def run(self, step: Step, runner: Runner) -> Failure | None:
        """Run one step's command for each resource in turn, and return the first failure."""
        return next(filter(None, (self._run(name, step, runner) for name in self.settings)), None)

    def warnings(self) -> list[str]:
        """Say which of the yard's variables would lead setups and gates to a source, and what is done about it."""
        names = [name for name, settings in self.settings.items() if settings.setup or settings.gate]
        notes = dict.fromkeys(note for name in names for note in self.environment(name, "setup").notes)
        return [f"for setups and gates, {note}" for note in notes]

    def tear_down(self) -> list[str]:
        """Run every teardown, last resource first, even if some fail. Returns warnings."""
        plan, due = [self.plan.id], self.site.folder / _DUE
        warnings = [
            f"the teardown of {name!r} was not run, as the config no longer has it; run it by hand if it is needed"
            for name in (disk.load(due, list[str]) if due.exists() else [])
            if name not in self.settings or not self.settings[name].teardown
        ]
        for name in reversed(self.settings):
            try:
                if failure := self._run(name, "teardown", self.runner(lambda: None, plan, plan)):
                    warnings.append(f"the teardown of {name!r} {failure.ran.ending}")
            except OSError as error:  # such as a full disk, which only the clean-up would mend
                warnings.append(f"the teardown of {name!r} could not be run ({explain(error).message})")
        return warnings

    def _run(self, name: str, step: Step, runner: Runner) -> Failure | None:
        settings, plan, site = self.settings[name], self.plan, self.site
        if not getattr(settings, step):
            return None
        where = Path(plan.sandboxes[name].path or site.sandboxes)
        # A sandbox that was deleted or locked can still have a container to stop.
        where = where if os.access(where, os.X_OK) and where.is_dir() else site.folder
        failure = runner.run(name, step, settings, where, self.environment(name, step), site.services)
        if step == "setup":  # it may have written an included file, which the next command reads
            SandboxManager(site, plan.resources).redirect_all(plan.sandboxes)
        return failure

    def environment(self, name: str, step: Step, *, of: str | None = None) -> Environment:
        """Return the environment for a command in the sandbox `name`. `of` names another resource that has it."""
        known = [self._known_variables(each) for each in (name, of or name) if each in self.settings]
        variables = self.plan.variables | {variable: each[variable] for each in known for variable in each}
        where = Path(self.plan.sandboxes[name].path or self.site.sandboxes)
        settings, installs = self.settings[of or name], name in self.settings and bool(self.settings[name].install)
        lines = (settings.setup, settings.gate, settings.migrate, settings.teardown)
        named = virtualenvs_named([line or "" for line in lines], where)
        made = commands.environment_at(
            self.site, places_of(self.plan.sandboxes), variables, named, settings.inherited_by(step)
        )
        # Its own virtualenv goes before those of the plan's other repositories.
        return replace(made, variables=own_virtualenvs.first(made.variables, [where] * installs))

    def _known_variables(self, name: str) -> dict[str, str]:
        """Return variables for sandboxes under the names that a resource's configs know, whatever the plan's are."""
        [resource] = [each for each in self.plan.resources if each.name == name]
        variables = self._variables_as(name, plain_name(resource.configured_as or name))
        if project := self.settings[name].project:
            for other, settings in self.settings.items():
                if settings.project and settings.project.root == project.root:
                    variables |= self._variables_as(other, settings.project.name)
        return variables

    def _variables_as(self, name: str, alias: str) -> dict[str, str]:
        [resource] = [each for each in self.plan.resources if each.name == name]
        known = resource.model_copy(update={"name": alias, "env": self.settings[name].env})
        alone = {"resources": [known], "sandboxes": {known.name: self.plan.sandboxes[name]}}
        return self.plan.model_copy(update=alone).variables


def tear_down(job: Job, site: Site) -> list[str]:
    """Run a site's teardowns if it was set up. They run once, unless the worker dies meanwhile. Returns warnings."""
    results.stop_abandoned(site)
    marker = site.folder / _SET_UP
    if not marker.exists():
        return []
    warnings = Commands(job, site, _REFS.validate_json(marker.read_bytes())).tear_down()
    marker.rename(site.folder / _TORN_DOWN)
    return warnings


def tear_down_opened(job: Job) -> list[str]:
    """Run the teardowns of a plan that was opened, including any that the config has gained since. Returns warnings."""
    site = job.sandboxes.site
    due = [name for name, settings in settings_of(job).items() if settings.teardown]
    if (site.folder / _SET_UP).exists() or (site.folder / _TORN_DOWN).exists() or not due:
        return tear_down(job, site)
    if job.sandboxes.are_whole():
        warnings = Commands(job, site, job.plan.sandboxes).tear_down()
        (site.folder / _TORN_DOWN).touch()
        return warnings
    if removal_marker(site).exists():
        return []
    # It is not run now, as it may have run already, and the plan's ports may be another's by now.
    return [f"the teardown of {name!r} may not have run, as the plan's folder is gone; run it by hand" for name in due]


def end_gate_run(job: Job) -> list[str]:
    """Stop, tear down and remove what is left of a gate or a batch that broke off. Returns warnings."""
    processes.stop(job.sandboxes.gate_site.services)
    warnings = tear_down(job, job.sandboxes.gate_site)
    job.sandboxes.remove_gate_sandboxes()
    disk.remove(job.sandboxes.site.members)
    return [f"for the gate, {warning}" for warning in warnings]
