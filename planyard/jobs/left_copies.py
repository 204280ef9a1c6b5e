"""Drops the copies that a lost or wiped host has left on a database's server, unless they may hold work."""

from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from planyard.config import Config
from planyard.errors import Conflict, Unsupported
from planyard.jobs.scratch import scratch
from planyard.parcels.content import Lost
from planyard.parcels.store import ParcelStore
from planyard.plans import parcels
from planyard.plans.fleet import left_sites
from planyard.plans.fleet.left_sites import LeftSite
from planyard.plans.records import Plan
from planyard.plans.store.database import Database
from planyard.sandbox import arriving
from planyard.sandbox.host.site import Site
from planyard.sandbox.interface import FROZEN, START
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each
from planyard.sandbox.portable import Movable, OnServer

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class LeftCopies:
    """The copies of one plan's earlier sites. `site` is the plan's own, which need not exist on this host."""

    database: Database
    config: Config
    plan: Plan
    site: Site

    @property
    def are_possible(self) -> bool:
        return bool(self._on_servers(self.site))

    def in_use(self) -> list[LeftSite]:
        """List the sites whose copies are still there, and have been worked in."""
        with self.database.reading() as connection:
            found = left_sites.of(connection, self.plan.id)
        return [one for one in found if one.was_in_use and one.copies != "dropped"]

    def unchecked(self) -> list[LeftSite]:
        """List those of them that are not known to hold work, and that no running host will see to."""
        with self.database.reading() as connection:
            running = left_sites.live_keys(connection)
        return [one for one in self.in_use() if one.copies == "unchecked" and one.key not in running]

    def drop_those_without_work(self, left: LeftSite) -> bool:
        """Compare a site's copies with the snapshot that the plan went on from. Returns True if all could go."""
        with scratch(self.site.home, self.plan.id) as place:
            site = replace(self.site, elsewhere=place, baseline=left.base)
            site.make(self.plan.resources)
            sandboxes = [one for one in self._on_servers(site) if one.name in left.sandboxes]
            for sandbox in sandboxes:
                sandbox.aim_at(left.sandboxes[sandbox.name])
            parcel = self._fetch(place / "parcel") if any(one.exists() for one in sandboxes) else None
            with_work = each(sandboxes, lambda one: self._may_hold_work(one, left, parcel))
            each(sandboxes, lambda one: one.drop_site(but_for_sandbox=with_work[one.name]))
        self._note("kept" if any(with_work.values()) else "dropped", left.key)
        return not any(with_work.values())

    def drop_all(self) -> None:
        """Drop every copy of a plan that has ended, whatever it holds, and any marker."""
        each(self._movable(self.site), lambda one: one.drop_all_sites(self.plan.sandboxes.get(one.name)))
        self.note_none()

    def note_none(self) -> None:
        """Note that no site has any copy left, so that `gc` need not look again."""
        self._note("dropped")

    def drop_markers(self) -> None:
        each(self._movable(self.site), lambda one: one.drop_all_markers(self.plan.sandboxes.get(one.name)))

    def addresses(self, left: LeftSite) -> list[str]:
        return [str(left.sandboxes[one.name].url) for one in self._on_servers(self.site) if one.name in left.sandboxes]

    def _may_hold_work(self, sandbox: OnServer, left: LeftSite, parcel: Path | None) -> bool:
        resource = sandbox.resource.into_parent() if self.plan.parent else sandbox.resource
        if not (resource.apply and sandbox.exists()):  # nothing in a scratch copy would ever land
            return False
        snapshot = FROZEN if left.was_frozen else left.checkpoint
        if not parcel or (snapshot and snapshot not in arriving.Facts.of(parcel).snapshots):
            return True
        try:
            sandbox.unpack_records(parcel / sandbox.name)
            return sandbox.has_work_since(snapshot or START)
        except (Unsupported, Conflict, FileNotFoundError) as error:
            log.info("a left copy cannot be compared, and is kept", plan=self.plan.id, cause=str(error))
            return True

    def _fetch(self, folder: Path) -> Path | None:
        with self.database.reading() as connection:
            digest = parcels.find(connection, self.plan.id, "saved")
        if not (digest and (store := ParcelStore.of(self.config))):
            return None
        try:
            store.fetch(digest, folder)
        except Lost:
            return None
        return folder

    def _note(self, copies: left_sites.Copies, key: str | None = None) -> None:
        with self.database.writing() as connection:
            for left in left_sites.of(connection, self.plan.id):
                if key in {None, left.key}:
                    left_sites.rewrite(connection, self.plan.id, left.model_copy(update={"copies": copies}))

    def _movable(self, site: Site) -> list[Movable]:
        return [one for one in SandboxManager(site, self.plan.resources).sandboxes if isinstance(one, Movable)]

    def _on_servers(self, site: Site) -> list[OnServer]:
        return [one for one in self._movable(site) if isinstance(one, OnServer)]
