"""Defines the commands of server mode. Unlike the other commands, most of these are the yard, not its client."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from planyard import fleet
from planyard.cli import moving, options, terminal, views
from planyard.cli.options import example
from planyard.errors import BadConfig, BadRequest, Unavailable
from planyard.home import Home

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from planyard.plans.store.database import Database

_FILE = click.Path(exists=True, dir_okay=False)
_HIGHEST_PORT = 65_535


@contextmanager
def _explaining_outages() -> Iterator[None]:
    from redis import RedisError
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except RedisError as error:
        raise Unavailable(f"Redis failed: {error}", hint=f"check it, and {fleet.REDIS}") from None
    except DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        raise Unavailable(f"the state database failed: {cause}", hint=f"check it, and {fleet.DATABASE}") from None


def _database() -> "Database":
    """Return a fleet's state database if one is named, or else the local yard's."""
    from planyard.plans.store.database import PostgresDatabase, SqliteDatabase

    if url := os.environ.get(fleet.DATABASE, "").strip():
        return PostgresDatabase(fleet.checked(url))
    if os.environ.get("PLANYARD_URL"):
        raise BadConfig(f"this needs the fleet's state database, and {fleet.DATABASE} is not set", hint="run it there")
    options.local_yard().check_home()
    (home := options.local_yard().home).prepare()
    (local := SqliteDatabase(home.database)).migrate()
    return local


@contextmanager
def _writing() -> Iterator["Connection"]:
    with _explaining_outages():
        (database := _database()).check_migrated()
        with database.writing() as connection:
            yield connection


@click.command(epilog=example("PLANYARD_DATABASE_URL=postgresql:///planyard planyard migrate"))
@options.as_json
def migrate(*, as_json: bool) -> None:
    """Create or upgrade the state database."""
    with _explaining_outages():
        (database := _database()).migrate()
    if as_json:
        terminal.emit({"database": database.name})
    else:
        terminal.out(f"{database.name} is up to date.")


@click.command(epilog=example("planyard serve --bind 0.0.0.0:8470 --tls-cert cert.pem --tls-key key.pem"))
@click.option("--bind", metavar="HOST:PORT", default="127.0.0.1:8470", show_default=True, help="Where to listen.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key, if that is in another file.")
def serve(bind: str, tls_cert: str | None, tls_key: str | None) -> None:
    """Run a fleet's HTTP API, with the intake, the sweeper and the webhooks."""
    from planyard import config
    from planyard.service import server

    host, _, port = bind.rpartition(":")
    if not port.isdecimal() or int(port) > _HIGHEST_PORT:
        raise BadRequest(f"--bind {bind!r} has no port", hint="write it as HOST:PORT")
    config.load(Home.locate())
    listening = {"host": host.strip("[]") or "127.0.0.1", "port": int(port)}
    with _explaining_outages():
        server.serve(fleet.Fleet.take(), **listening, ssl_certfile=tls_cert, ssl_keyfile=tls_key)


@click.command(epilog=example("PLANYARD_HOME=/var/lib/planyard planyard worker --host build-1"))
@click.option("--host", metavar="NAME", help="Its name in the fleet (default: the last one, or the machine's).")
def worker(host: str | None) -> None:
    """Run one host's workers. On SIGTERM they finish their current steps."""
    from planyard.service.plan_socket import serve_for_host
    from planyard.workers.host import run

    with _explaining_outages():
        run(fleet.Fleet.take(), host, serve_for_host)


@click.command(
    epilog=example("planyard drain build-1", "planyard drain build-1 --move", "planyard drain build-1 --undo")
)
@click.argument("host")
@click.option("--undo", is_flag=True, help="Let it take new plans again.")
@click.option("--move", is_flag=True, help="Also move its plans to other hosts.")
@moving.stop
@options.as_json
def drain(host: str, *, undo: bool, move: bool, stop: bool, as_json: bool) -> int:
    """Open no new plans on a host. Those that it has go on there, unless they are moved."""
    found: dict[str, Any]
    status = 0
    if (move and undo) or (stop and not move):
        raise BadRequest("--move cannot go with --undo" if move else "--stop needs --move")
    if os.environ.get("PLANYARD_URL"):
        found = (connection := options.connect()).drain(host, draining=not undo)
        if move:
            status = moving.move_all(connection, host, stop=stop, as_json=as_json)
            found = connection.drain(host, draining=True)
    elif move:
        raise BadRequest("--move sends its requests to a fleet's server", hint="set PLANYARD_URL and PLANYARD_TOKEN")
    else:
        from planyard.plans.fleet import hosts

        with _writing() as database:
            found = hosts.drain(database, host, draining=not undo).model_dump(mode="json")
    if as_json:
        terminal.emit(found)
    else:
        terminal.out(f"{host} takes {'' if undo else 'no '}new plans; it has {found['plans']} unfinished.")
    return status


@click.group(epilog=example("planyard token create agents --scope work", "planyard token revoke agents"))
def token() -> None:
    """Create, list and revoke bearer tokens."""


@token.command("create", epilog=example("export PLANYARD_TOKEN=$(planyard token create agents --scope work)"))
@click.argument("name")
@click.option(
    "--scope", type=click.Choice(["read", "work", "all"]), default="all", help="`work` may not apply or revert."
)
@options.as_json
def create(name: str, scope: Any, *, as_json: bool) -> None:  # noqa: ANN401
    """Print a new token. It is shown only this once."""
    from planyard.plans.fleet import tokens

    with _writing() as connection:
        secret = tokens.create(connection, name, scope)
    if as_json:
        terminal.emit({"name": name, "scope": scope, "token": secret})
    else:
        terminal.out(secret)


@token.command("list")
@options.as_json
def list_(*, as_json: bool) -> None:
    """List the tokens' names and scopes."""
    from planyard.plans.fleet import tokens

    with _writing() as connection:
        found = [each.model_dump(mode="json") for each in tokens.every(connection)]
    if as_json:
        for each in found:
            terminal.emit(each)
    else:
        terminal.table(
            ["TOKEN", "SCOPE", "CREATED"], ([t["name"], t["scope"], views.local(t["created_at"])] for t in found)
        )


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Refuse a token from now on."""
    from planyard.plans.fleet import tokens

    with _writing() as connection:
        tokens.revoke(connection, name)
    terminal.out(f"Revoked {name}.")
