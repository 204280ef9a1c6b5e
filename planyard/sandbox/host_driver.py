"""Defines `HostDriver`, the half of a driver that runs in workers and makes its sandboxes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from datetime import timedelta
from pathlib import Path

from planyard.events.values import Resource
from planyard.home import Home
from planyard.sandbox.host.site import Site
from planyard.sandbox.interface import Sandbox

# Something that `gc` removes has a kind, a name and, if that is known, a size in bytes.
Garbage = tuple[str, str, int | None]


class HostDriver(ABC):
    """What a host does for one kind of source. The light `Driver` names it in `on_host`."""

    @abstractmethod
    def sandbox(self, resource: Resource, site: Site) -> Sandbox:
        """Return the sandbox of a resource, whose strategy is one of the driver's. It need not exist yet."""

    def probe(self, address: str) -> None:  # noqa: B027
        """Raise BadSource if this host cannot reach a source on a server."""

    def drop_shared(self, address: str, fleet: str, spared: Collection[str], *, dry_run: bool) -> list[str]:  # noqa: ARG002
        """Remove and name what a fleet's hosts keep on a source's server for all their plans, but for the `spared`.

        The fleet and those hosts are known by their `host_mark`.
        """
        return []

    def salvage(self, home: Home, ended: Path, most: int) -> None:  # noqa: B027
        """Take what later plans can use from an ended plan's site in the trash, keeping at `most` so many of a kind."""

    def drop_salvaged(self, home: Home, age: timedelta, *, dry_run: bool) -> list[str]:  # noqa: ARG002
        """Move to the trash what `salvage` took and no plan has used for `age`, and name its sources."""
        return []

    def collect_garbage(self, home: Home, age: timedelta, *, dry_run: bool) -> Iterable[Garbage]:  # noqa: ARG002
        """Remove what the driver keeps outside the plans' sites and no plan has needed for `age`, and list it."""
        return []
