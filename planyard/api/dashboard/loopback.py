"""The local yard's port for a browser. It opens when its owner asks, and closes, with its token, once unused."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import uvicorn
from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from planyard.api.clients import Clients
from planyard.errors import PlanyardError
from planyard.events.values import Value

UNUSED_SECONDS = 15 * 60

_ADDRESS = "127.0.0.1"


class PortWanted(BaseModel):
    """With no `port`, the one that is open already, or else any that is free."""

    port: Annotated[int, Field(ge=1, le=65_535)] | None = None


class Entrance(Value):
    """The page, and a token of the scope `all` that is good on this port alone."""

    url: str
    token: str


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, listening: socket.socket, token: str, clients: Clients) -> None:
        # A page whose own name has been pointed at this address still sends that name.
        app = TrustedHostMiddleware(app, [_ADDRESS, "localhost"], www_redirect=False)
        settings = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", proxy_headers=False, timeout_graceful_shutdown=1
        )
        super().__init__(settings)
        self.port: int = listening.getsockname()[1]
        self.token, self._clients = token, clients
        self.serving = asyncio.create_task(self.serve([listening]))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are for the server on the yard's socket."""
        yield

    async def on_tick(self, counter: int) -> bool:
        self.should_exit |= self._clients.idle_seconds > UNUSED_SECONDS
        return await super().on_tick(counter)


class Loopback:
    """`guarded` builds an app that takes the given token too. That token is never stored."""

    def __init__(self, guarded: Callable[[str, Clients], ASGIApp], yards_clients: Clients) -> None:
        self._guarded, self._clients = guarded, Clients(among=yards_clients)
        self._server: _Server | None = None
        self.router = APIRouter(prefix="/v1")
        self.router.post("/dashboard")(self.open_dashboard)

    async def open_dashboard(self, wanted: PortWanted) -> Entrance:
        """Serve the dashboard on loopback. Another port takes the place of the one before."""
        self._clients.note()
        server = self._server
        if not server or server.should_exit or server.serving.done() or wanted.port not in {None, server.port}:
            listening, token = _listen(wanted.port or 0), f"planyard_{secrets.token_hex(24)}"
            if server:
                server.should_exit = True
            server = self._server = _Server(self._guarded(token, self._clients), listening, token, self._clients)
        return Entrance(url=f"http://{_ADDRESS}:{server.port}/dashboard/", token=server.token)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_ADDRESS, port))
    except OSError as cause:
        message = f"the dashboard cannot listen on port {port}: {os.strerror(cause.errno or 0)}"
        raise PlanyardError(message, hint="choose another with --port, or leave that out") from cause
