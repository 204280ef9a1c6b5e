"""Packs all of a plan's sandboxes into one parcel, and makes them again from it on another host.

An arrival begins as an open does, with each origin and this host's own includes and installs, and ends as a fork does.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from planyard import formats, processes
from planyard.errors import PlanyardError, Unsupported
from planyard.sandbox import capabilities, renaming
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.manager import SandboxManager, named_warnings
from planyard.sandbox.parallel import each
from planyard.sandbox.portable import Furnished, Movable, Parcel, pack_each

# No resource has a name that begins with a dot.
_FACTS = ".plan"
_WAY_OUT = "apply or cancel it on its own host"
# It runs the config's installs in a plan's sandboxes, and returns warnings.
Install = Callable[[SandboxManager], list[str]]


class Facts(msgspec.Struct):
    """What a parcel says of the plan as a whole. If it has a `refusal`, it holds nothing else."""

    stored_format: int
    snapshots: list[str]
    naming: renaming.Naming
    has_running_services: bool
    refusal: str | None

    @classmethod
    def of(cls, parcel: Path) -> "Facts":
        return disk.load(parcel / _FACTS, cls)


def refusal(manager: SandboxManager) -> str | None:
    """Say why a plan cannot be made on another host, if it cannot."""
    if manager.site.stored_format() != formats.CURRENT:
        return f"plan {manager.site.plan} was opened by an older planyard, whose records cannot be moved"
    lacking = (sandbox for sandbox in manager.sandboxes if not isinstance(sandbox, Movable))
    return next((capabilities.lack(sandbox, "be moved to another host") for sandbox in lacking), None)


def check_movable(manager: SandboxManager) -> None:
    """Raise Unsupported if the plan cannot be made on another host."""
    if reason := refusal(manager):
        raise Unsupported(reason, hint=_WAY_OUT)


def pack_plan(manager: SandboxManager, checkpoints: Sequence[str], *, is_leaving: bool = False) -> Parcel:
    """Pack a plan with these snapshots, oldest first. `FROZEN` may be among them.

    A plan that cannot be moved gets a parcel that says why, so that it works on its own host as ever.
    One that `is_leaving` first asks its sources what they still have, and takes along what they have dropped.
    """
    site, reason = manager.site, refusal(manager)
    has_services = bool(processes.running(site.services))
    facts = Facts(site.stored_format(), list(checkpoints), renaming.Naming.of(manager.sandboxes), has_services, reason)
    movable = [] if reason else _movable(manager)
    if is_leaving:
        each(furnished(manager), lambda sandbox: sandbox.before_leaving())
    packed = pack_each(movable, lambda sandbox: sandbox.pack_saved(_snapshots_of(sandbox, checkpoints)))
    return {_FACTS: msgspec.msgpack.encode(facts), **packed}


def unpack_plan(
    manager: SandboxManager,
    parcel: Path,
    snapshot: str | None,
    install: Install = lambda _: [],
    reinstall: Install = lambda _: [],
) -> list[str]:
    """Make a plan's site afresh, as it was at a snapshot or else at its start. Returns warnings.

    The manager's site names the baseline that the snapshot was taken on. `install` is given the sandboxes while they
    hold their origins, and `reinstall` once they are as at the snapshot. After a crash this can be run again.
    """
    facts, site = Facts.of(parcel), manager.site
    _check(facts, site.plan, snapshot)
    resources = [sandbox.resource for sandbox in manager.sandboxes]
    # What a plan begins with does not count towards its disk limit.
    unlimited = replace(site, disk_limit=sys.maxsize)
    SandboxManager(site, resources).cleanup_all()
    site.make(resources)
    first = SandboxManager(replace(unlimited, baseline=None), resources)
    warnings = named_warnings(each(furnished(first), lambda sandbox: sandbox.unpack_origin(parcel / sandbox.name)))
    renaming.after_move(facts.naming, first.sandboxes)
    warnings += install(first) + first.redirect_all(first.refs())
    each(furnished(first), lambda sandbox: sandbox.unpack_start(parcel / sandbox.name))

    def unpack(sandbox: Movable) -> list[str]:
        has = _snapshots_of(sandbox, facts.snapshots)
        wanted = snapshot if snapshot is None or snapshot in has else next(reversed(has), None)
        return sandbox.unpack_saved(parcel / sandbox.name, wanted)

    warnings += named_warnings(each(_movable(SandboxManager(unlimited, resources)), unpack))
    warnings += reinstall(SandboxManager(unlimited, resources))
    site.leave_uncounted(site.counted().keys())
    SandboxManager(site, resources).remember_places()
    # Files that a power cut had emptied would pass for the plan's work.
    disk.flush_file_system(site.folder)
    return warnings


def finish(manager: SandboxManager) -> list[str]:
    """End an arrival, once any setups have run again. Warns of the files that this host could not supply."""
    fresh = SandboxManager(manager.site, [sandbox.resource for sandbox in manager.sandboxes])
    return named_warnings(each(furnished(fresh), lambda sandbox: sandbox.finish_arrival()))


def _check(facts: Facts, plan: str, snapshot: str | None) -> None:
    if facts.refusal:
        raise Unsupported(facts.refusal, hint=_WAY_OUT)
    if facts.stored_format != formats.CURRENT:
        raise Unsupported(
            f"plan {plan} was saved in format {facts.stored_format}, and this host moves format {formats.CURRENT}",
            hint="run the same version of planyard on all hosts",
        )
    if snapshot and snapshot not in facts.snapshots:
        raise PlanyardError(
            f"the store lacks the checkpoint {snapshot} of plan {plan}", hint="bring the plan's own host back"
        )


def _snapshots_of(sandbox: Movable, snapshots: Sequence[str]) -> list[str]:
    """Return the snapshots that a sandbox has. A scratch copy is never frozen."""
    return [name for name in snapshots if name != FROZEN or sandbox.resource.apply]


def _movable(manager: SandboxManager) -> list[Movable]:
    return [sandbox for sandbox in manager.sandboxes if isinstance(sandbox, Movable)]


def furnished(manager: SandboxManager) -> list[Furnished]:
    return [sandbox for sandbox in manager.sandboxes if isinstance(sandbox, Furnished)]
