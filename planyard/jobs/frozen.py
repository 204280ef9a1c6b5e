"""Carries a plan's frozen work through the store, so that a leader on any host can land it."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import structlog

from planyard import formats
from planyard.errors import Unsupported
from planyard.events.values import Resource
from planyard.parcels.store import ParcelStore
from planyard.plans.parcels import Kind
from planyard.plans.records import Plan
from planyard.sandbox import capabilities
from planyard.sandbox.arriving import pack_plan
from planyard.sandbox.host import disk
from planyard.sandbox.host.site import Site
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each
from planyard.sandbox.portable import Sendable, pack_each

log = structlog.get_logger(__name__)

# No resource has a name that begins with a dot.
_FACTS = ".freeze"


class Facts(msgspec.Struct):
    """What a freeze found, by the config of the plan's own host."""

    # The resources with something to carry, and those with a gate.
    changed: list[str]
    gated: list[str]
    # Whether it checked the plan's approval.
    is_approved: bool
    stored_format: int = formats.CURRENT

    @classmethod
    def of(cls, site: Site) -> "Facts":
        """Return the facts of the work that `unpack_frozen` has put in a site."""
        return disk.load(_parcel(site) / _FACTS, cls)


def send_frozen(store: ParcelStore, plan: Plan, sandboxes: SandboxManager, facts: Facts) -> dict[Kind, str]:
    """Send a plan that has just been frozen, and return its parcels. There are none if only this host can land it.

    The plan is saved with its frozen work too, so that it can be made again with that if its host is lost.
    """
    try:
        if sandboxes.site.stored_format() != formats.CURRENT:
            raise Unsupported("it was opened by an older planyard")  # noqa: TRY301
        parcel = pack_each(sendable(sandboxes), lambda sandbox: sandbox.pack_frozen())
    except Unsupported as reason:
        log.info("only its own host can land a plan", member=plan.id, reason=reason.message)
        return {}
    frozen = store.send({_FACTS: msgspec.msgpack.encode(facts), **parcel})
    return {
        "frozen": frozen,
        "saved": store.send(pack_plan(sandboxes, [*(one.id for one in plan.checkpoints), FROZEN])),
    }


def unpack_frozen(store: ParcelStore, digest: str, site: Site, resources: Sequence[Resource]) -> SandboxManager:
    """Make the records of a plan's frozen work, afresh, in a site that is `elsewhere`. The caller removes that."""
    assert site.elsewhere  # noqa: S101 - the plan's own site must not be replaced
    disk.remove(site.folder)
    site.make(list(resources))
    store.fetch(digest, _parcel(site))
    if (found := Facts.of(site).stored_format) != formats.CURRENT:
        raise Unsupported(
            f"plan {site.plan} was frozen in format {found}, and this host reads format {formats.CURRENT}",
            hint="run the same version of planyard on all hosts",
        )
    sandboxes = SandboxManager(site, resources)
    each(sendable(sandboxes), lambda sandbox: sandbox.unpack_frozen(_parcel(site) / sandbox.name))
    return sandboxes


def sendable(sandboxes: SandboxManager) -> list[Sendable]:
    """Return the sandboxes that an apply carries. Raises Unsupported unless all of them can be sent."""
    for sandbox in sandboxes.applicable:
        if not isinstance(sandbox, Sendable):
            raise capabilities.refusal(sandbox, "land from another host", hint="apply it on its own host")
    return [sandbox for sandbox in sandboxes.applicable if isinstance(sandbox, Sendable)]


def _parcel(site: Site) -> Path:
    return site.folder / "parcel"
