"""Rehearses the config's `migrate` commands on the databases of a gate's site, with the code that would land."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from planyard.errors import MigrationFailed, SourceMoved, Stalled
from planyard.events.values import Applied, Difference, Resource, SchemaChange
from planyard.jobs import migrate
from planyard.jobs.commands import Commands, end_gate_run, settings_of
from planyard.jobs.job import Job
from planyard.jobs.steps import Runner
from planyard.landing.batch import Batch, Member
from planyard.sandbox.capabilities import nestable
from planyard.sandbox.databases import findings
from planyard.sandbox.migrating import Migratable, Migrated
from planyard.sandbox.registry import sandbox_of

# An outcome has this much of a migration's patches, as it is stored and sent whole.
_PATCH_CHARACTERS = 65_536
_NO_COMMAND = "its sandbox is a scratch copy and the config no longer has its `migrate`, so the source was not changed"
_NO_CODE = "its sandbox is a scratch copy and the plan has no code to run `migrate` in, so the source was not changed"


class Refused(MigrationFailed):
    """A failed migration that is the leader's outcome, as no smaller batch would fare better."""


class TooManyDatabases(MigrationFailed):
    """Migrations of several databases, which may each be sound and belong to different plans of a batch."""


@dataclass(frozen=True)
class Rehearsed:
    """What a rehearsal did to the copy of each database. `due` names those whose sources need the migration."""

    results: dict[str, Migrated] = field(default_factory=dict)
    due: list[str] = field(default_factory=list)


def databases(job: Job) -> list[str]:
    """Name the plan's databases whose `migrate` can run."""
    idle = idle_databases(job)
    return [sandbox.name for sandbox in job.sandboxes.migrating if sandbox.name not in idle]


def idle_databases(job: Job) -> dict[str, Migrated]:
    """Return a result with a warning for each database that was opened to be migrated, and cannot be."""
    found, settings = {}, settings_of(job) if job.sandboxes.migrating else {}
    for name in (sandbox.name for sandbox in job.sandboxes.migrating):
        if name not in settings or not settings[name].migrate:
            found[name] = _NO_COMMAND
        elif not migrate.code_for(settings[name], job.plan.resources):
            found[name] = _NO_CODE
    return {name: Migrated(changed=False, warnings=[warning]) for name, warning in found.items()}


def rehearse(job: Job, commands: Commands, runner: Runner) -> Rehearsed:
    """Migrate the copies at the site of `commands`, whose setups have run. Raises MigrationFailed."""
    results, due, names = {}, [], databases(job)
    was_set_up = any(settings.setup for settings in commands.settings.values())
    for resource in (each for each in commands.plan.resources if each.name in names):
        name, lacks_rows = resource.name, bool(resource.copying_for(gate=True))
        if job.sandboxes.into:  # the site's copy is of the source, and the migration is for an ancestor's sandbox
            results[name] = on_fresh_copy(resource, commands, runner)
            due += [name] * results[name].changed
            continue
        found = _on(sandbox_of(resource, commands.site), name, commands, runner)
        # The source may need a migration that changes nothing here: a setup may have run it, or its rows are missing.
        # The source's own transaction can tell, if it is the only one, and that saves a whole copy.
        source_tells = lacks_rows and len(names) == 1 and commands.settings[name].migrate_atomic
        if not found.changed and (was_set_up or (lacks_rows and not source_tells)):
            found = on_fresh_copy(resource, commands, runner, whole=not source_tells)
        results[name] = found
        due += [name] if found.changed or source_tells else []
    if len(due) > 1:
        raise TooManyDatabases(
            f"it migrates {' and '.join(map(repr, due))}, and only one database can be migrated all or nothing",
            hint="land the migrations of each database in a plan of their own",
            resource=due[0],
        )
    return Rehearsed(results, due)


def on_fresh_copy(resource: Resource, commands: Commands, runner: Runner, *, whole: bool = True) -> Migrated:
    """Migrate another copy of a database, which is made now and which no other command has touched."""
    site, copying = commands.site, None if whole else resource.copying
    fresh = resource.model_copy(update={"name": f"{resource.name}.fresh", "copying": copying})
    site.make([*(each for each in site.resources() if each.name != fresh.name), fresh])
    sandbox = sandbox_of(fresh, site)
    if ancestor := runner.job.sandboxes.into:
        [nestable(sandbox).into] = [nestable(each) for each in ancestor.sandboxes if each.name == resource.name]
    sandbox.clean_up()
    sandbox.place.unlink(missing_ok=True)
    try:
        sandbox.create()
        return _on(sandbox, resource.name, commands, runner)
    finally:
        sandbox.clean_up()


def preview(job: Job, leader: Member, *, logged: bool = True) -> dict[str, Migrated]:
    """Find what each `migrate` would do if the plan landed now. No gate runs. Raises Conflict or MigrationFailed."""
    idle = idle_databases(job)
    # An open journal may need the gate sandboxes as they are.
    if not databases(job) or job.journal.read():
        return idle
    end_gate_run(job)  # a killed worker's
    try:
        commands = Commands.begin(job, *Batch(leader).lay_out(1))
        runner = commands.runner(job.work.check_wanted, [leader.plan], [leader.plan] * logged)
        get_ready(commands, runner)
        return idle | rehearse(job, commands, runner).results
    except MigrationFailed as error:
        error.hint = error.hint or way_out(leader.plan)
        raise
    finally:
        end_gate_run(job)


def get_ready(commands: Commands, runner: Runner) -> None:
    """Run the installs and setups of gate sandboxes that are only there for a migration. Raises MigrationFailed."""
    if failure := commands.install_for_gate(runner) or commands.run("setup", runner):
        message = f"the {failure.step} of {failure.resource!r} for the migration {failure.ran.ending}"
        raise MigrationFailed(message, resource=failure.resource)


def as_applied(results: Mapping[str, Migrated]) -> dict[str, Applied]:
    """Sum up what migrations did, as the result of an apply."""
    return {
        name: findings.applied(done.differences).model_copy(
            update={"migrated": done.changed, "migration": _for_outcome(done.differences), "warnings": done.warnings}
        )
        for name, done in results.items()
    }


def way_out(plan: str) -> str:
    """Return the hint for a migration that fails with this plan's code, and not without it."""
    return (
        f"`planyard logs {plan}` has the output; mend the migration, and apply again. If another has landed since,"
        f" `planyard refresh {plan}` brings it in: make yours follow it (Django: `makemigrations --merge --noinput`;"
        " Alembic: `merge heads`)"
    )


def _for_outcome(differences: Sequence[Difference]) -> list[SchemaChange]:
    sizes = accumulate(len(each.patch or "") for each in differences)
    return [
        SchemaChange.model_validate(each.model_dump(exclude=None if size <= _PATCH_CHARACTERS else {"patch"}))
        for each, size in zip(differences, sizes, strict=True)
    ]


def _on(sandbox: object, name: str, commands: Commands, runner: Runner) -> Migrated:
    assert isinstance(sandbox, Migratable)  # noqa: S101 - `SandboxManager.migrating` has only those
    try:
        with sandbox.migrating_copy(atomic=commands.settings[name].migrate_atomic) as migration:
            return migrate.run(commands, name, migration, runner, on="a copy")
    except Stalled:
        raise
    except SourceMoved as error:  # only the plan's own commands can hold a lock there
        raise MigrationFailed(error.message, hint="end what the setup leaves running on it", resource=name) from error
