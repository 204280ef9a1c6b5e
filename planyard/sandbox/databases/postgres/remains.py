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


def token_in(ref: SandboxRef) -> str:
    return urls.database(str(ref.url)).removeprefix(COPY)


def digits_of_plan(site: Site, resource: str, ref: SandboxRef | None) -> set[str]:
    """Return the digits that begin the names of all a plan's copies and markers."""
    known = [tokens.stem(site, resource), *([token_in(ref)] if ref and ref.url else [])]
    return {token[: tokens.OF_PLAN] for token in known}


def drop_site(server: Server, token: str, *, but_for_sandbox: bool) -> None:
    """Drop the copies of the site whose sandbox has this token, with those of its gates."""
    name = COPY + token[: tokens.OF_SITE]
    Copies(server, name).drop(name, but=[COPY + token] if but_for_sandbox else [])


def drop_copies(server: Server, of_plan: set[str]) -> None:
    for digits in of_plan:
        Copies(server, COPY + digits).drop(COPY + digits)


def drop_markers(server: Server, of_plan: set[str]) -> None:
    if Copies(server, server.source).exists():
        with server.connect(server.source) as source:
            for digits in of_plan:
                query = "SELECT nspname FROM pg_namespace WHERE starts_with(nspname, %s)"
                for (marker,) in ask(source, query, MARKER + digits):
                    ask(source, event_triggers.unseen(f"DROP SCHEMA IF EXISTS {quoted(marker)}"))
