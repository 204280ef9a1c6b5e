"""Holds the `HostDriver` of each built-in driver. This is where a strategy's name meets its sandbox."""

from collections.abc import Collection, Iterator
from datetime import timedelta
from pathlib import Path

from planyard.drivers.folder import CLONE, COPY, OVERLAY, WORKTREE
from planyard.errors import BadSource, Unavailable
from planyard.events.values import Resource
from planyard.home import Home
from planyard.sandbox.databases.sqlite.sandbox import SqliteSandbox
from planyard.sandbox.files import shared_content, spare_copies
from planyard.sandbox.folder.sandbox import DirectorySandbox
from planyard.sandbox.git.clone.sandbox import CloneSandbox, RemoteCloneSandbox
from planyard.sandbox.git.remote import mirrors
from planyard.sandbox.git.remote.sandbox import RemoteSandbox
from planyard.sandbox.git.sandbox import GitSandbox
from planyard.sandbox.git.worktree import pool
from planyard.sandbox.host.site import Site
from planyard.sandbox.host_driver import Garbage, HostDriver
from planyard.sandbox.interface import Sandbox
from planyard.sandbox.overlay.sandbox import OverlaySandbox

_OF_A_FOLDER: dict[str, type[Sandbox]] = {
    WORKTREE.name: GitSandbox,
    CLONE.name: CloneSandbox,
    COPY.name: DirectorySandbox,
    OVERLAY.name: OverlaySandbox,
}
_OF_A_REMOTE: dict[str, type[Sandbox]] = {WORKTREE.name: RemoteSandbox, CLONE.name: RemoteCloneSandbox}


class Folders(HostDriver):
    """The host driver for folders. It keeps the pool of checkouts and the shared content, for git remotes too."""

    def sandbox(self, resource: Resource, site: Site) -> Sandbox:
        return _OF_A_FOLDER[resource.strategy](resource, site)

    def salvage(self, home: Home, ended: Path, most: int) -> None:
        spare_copies.restock(home, ended, most)  # first, as a checkout is cleared of all that git does not hold
        pool.restock(home, ended, most)

    def drop_salvaged(self, home: Home, age: timedelta, *, dry_run: bool) -> list[str]:
        return pool.clear_unused(home, age, dry_run=dry_run)

    def collect_garbage(self, home: Home, age: timedelta, *, dry_run: bool) -> list[Garbage]:  # noqa: ARG002
        return [("base", name, size) for name, size in shared_content.clear_unused(home.bases, dry_run=dry_run).items()]


class GitRemotes(HostDriver):
    """The host driver for git remotes, each of which has a mirror on the host."""

    def sandbox(self, resource: Resource, site: Site) -> Sandbox:
        return _OF_A_REMOTE[resource.strategy](resource, site)

    def probe(self, address: str) -> None:
        if not mirrors.can_reach(address):
            raise BadSource(f"`git ls-remote {address}` fails there")

    def collect_garbage(self, home: Home, age: timedelta, *, dry_run: bool) -> list[Garbage]:
        return [("mirror", name, None) for name in mirrors.clear_unused(home, age, dry_run=dry_run)]


class SqliteFiles(HostDriver):
    """The host driver for SQLite files."""

    def sandbox(self, resource: Resource, site: Site) -> Sandbox:
        return SqliteSandbox(resource, site)


class PostgresDatabases(HostDriver):
    """The host driver for PostgreSQL databases. It imports its parts late, as psycopg is an extra."""

    def sandbox(self, resource: Resource, site: Site) -> Sandbox:
        from planyard.sandbox.databases.postgres.sandbox import PostgresSandbox

        return PostgresSandbox(resource, site)

    def probe(self, address: str) -> None:
        from planyard.sandbox.databases.postgres.server import Server

        server = Server(address)
        try:
            with server.connect(server.source):
                pass
        except Unavailable as error:
            raise BadSource(error.message) from error

    def drop_shared(self, address: str, fleet: str, spared: Collection[str], *, dry_run: bool) -> list[str]:
        from planyard.sandbox.databases.postgres import shared_copies

        return shared_copies.drop_of_hosts(address, fleet, spared, dry_run=dry_run)

    def collect_garbage(self, home: Home, age: timedelta, *, dry_run: bool) -> Iterator[Garbage]:
        if any(home.copies.glob("*")):
            from planyard.sandbox.databases.postgres import shared_copies

            for source in shared_copies.collect(home, age, dry_run=dry_run):
                yield "copy", source, None
