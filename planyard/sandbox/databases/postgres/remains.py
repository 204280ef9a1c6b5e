"""Drops what other hosts have left on a source's server. It is found by name, as their records may be gone."""

from planyard import urls
from planyard.events.values import SandboxRef
from planyard.sandbox.databases import tokens
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.postgres import event_triggers
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.server import Server, ask
from planyard.sandbox.databases.sandbox import MARKER
from planyard.sandbox.host.site import Site

COPY = "planyard_"


def drop_site(server: Server, site: Site, resource: str, moves: int) -> None:
    """Drop the copies of the site that the plan had after so many moves, with those of its gates."""
    if moves != site.moves:
        name = COPY + tokens.of_site(site, resource, moves)
        Copies(server, name).drop(name)


def drop_all(server: Server, site: Site, resource: str, ref: SandboxRef | None) -> None:
    """Drop the copies and markers of every site of a plan that has ended."""
    known = [tokens.stem(site, resource), *([urls.database(ref.url).removeprefix(COPY)] if ref and ref.url else [])]
    for digits in {token[: tokens.OF_PLAN] for token in known}:
        copies = Copies(server, COPY + digits)
        copies.drop(copies.name)
        if Copies(server, server.source).exists():
            with server.connect(server.source) as source:
                markers = ask(
                    source, "SELECT nspname FROM pg_namespace WHERE starts_with(nspname, %s)", MARKER + digits
                )
                for (marker,) in markers:
                    ask(source, event_triggers.unseen(f"DROP SCHEMA IF EXISTS {quoted(marker)}"))
