"""Chooses the host that a new plan's sandboxes live on."""

import socket
from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from planyard import sources
from planyard.drivers.interface import Source
from planyard.errors import BadRequest, BadSource, NotFound, Unavailable
from planyard.events.values import Resource
from planyard.plans.fleet import hosts
from planyard.plans.fleet.hosts import Host


class Placement:
    """A placement examines sources and chooses a host. This one is for a local yard, which is its own only host."""

    def examine(self, address: str, configured_as: str | None) -> Source:  # noqa: ARG002
        """Look at a source, and say which strategies suit it."""
        return sources.examine(address)

    def choose(self, resources: Sequence[Resource], demanded: str | None, near: str | None) -> str:  # noqa: ARG002
        """Return the name of the new plan's host. `demanded` must be obeyed, and `near` is only a preference."""
        if demanded not in {None, own := socket.gethostname()}:
            raise NotFound(f"there is no host {demanded!r}", hint=f"the local yard has only {own!r}")
        return own


class FleetPlacement(Placement):
    """A fleet's placement goes by what its hosts last reported. It never chooses one of those named in `without`."""

    def __init__(self, connection: Connection, without: Collection[str] = ()) -> None:
        self._connection = connection
        self._hosts = [host for host in hosts.every(connection) if host.name not in without]
        self._none = "there is no other" if without else "none has joined"

    def examine(self, address: str, configured_as: str | None) -> Source:
        """Use the hosts' reports for a path, since that is on their disks, which the server may not see."""
        reports = [host.resources[configured_as] for host in self._hosts if configured_as in host.resources]
        if not sources.path_of(address) or not reports:
            return sources.examine(address)
        if strategies := next((report.strategies for report in reports if report.strategies), None):
            return Source(address, str(configured_as), strategies)
        raise BadSource(f"no host can use {configured_as!r}: {reports[0].fault}", hint="see `planyard status`")

    def choose(self, resources: Sequence[Resource], demanded: str | None, near: str | None) -> str:
        names = [str(resource.configured_as) for resource in resources]
        if demanded:
            if obstacle := _obstacle(hosts.get(self._connection, demanded), names):
                raise BadRequest(obstacle, hint="name another with --host; `planyard status` lists them")
            return demanded
        if not (fit := [host for host in self._hosts if not _obstacle(host, names)]):
            obstacles = "; ".join(str(_obstacle(host, names)) for host in self._hosts[:5]) or self._none
            raise Unavailable(f"no host can take the plan: {obstacles}", hint="see `planyard status`")

        def rank(host: Host) -> tuple[bool, bool, bool, float]:
            lacks_store = bool(host.store and host.store.fault)
            # A resource that is new in the config may not have been looked at yet.
            return lacks_store, not host.resources.keys() >= set(names), host.name != near, host.plans / host.workers

        return min(fit, key=rank).name


def _obstacle(host: Host, names: Sequence[str]) -> str | None:
    """Say why a host cannot take a plan with these resources. Returns None if it can."""
    if not host.live or host.draining:
        return f"the host {host.name!r} is {'draining' if host.live else 'down'}"
    for name in names:
        if (found := host.resources.get(name)) and found.fault:
            return f"the host {host.name!r} cannot reach {name!r} ({found.fault})"
    return None
