"""The application: its routes, its limit on bodies, and how errors are shown."""

import time
from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

import planyard
from planyard.api import hosts, reading, requests
from planyard.api.bell import Bell
from planyard.api.context import Refusal, problem
from planyard.errors import BadRequest, LimitExceeded, PlanyardError, Unavailable
from planyard.events.requests import LARGEST_REQUEST, Word
from planyard.plans import collecting, records, trouble
from planyard.plans.broker import AWAY
from planyard.plans.yard import Yard


@dataclass
class _Clients:
    last_seen: float = field(default_factory=time.monotonic)


class _Collection(BaseModel):
    dry_run: bool = False
    all: bool = False
    plans: list[Word] = []


def build(yard: Yard, bell: Bell) -> FastAPI:
    app = FastAPI(title="planyard", version=planyard.__version__, docs_url=None, redoc_url=None)
    app.state.yard, app.state.bell = yard, bell
    clients = _Clients()
    app.include_router(requests.router)
    app.include_router(reading.router)
    app.include_router(hosts.router)
    app.add_middleware(_Door, clients=clients)
    for kind in (Refusal, PlanyardError, RequestValidationError, HTTPException, DBAPIError, *AWAY, Exception):
        app.add_exception_handler(kind, _show)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"version": planyard.__version__}

    @app.get("/v1/activity")
    def activity() -> dict[str, float]:
        with yard.database.reading() as connection:
            unfinished = records.count_unfinished(connection)
        return {"unfinished_plans": unfinished, "idle_seconds": time.monotonic() - clients.last_seen}

    @app.post("/v1/gc")
    def gc(asked: _Collection) -> dict[str, Any]:
        return collecting.collect(yard, asked.plans, everything=asked.all, dry_run=asked.dry_run)

    return app


class _Door:
    """Notes when a client last came, and turns away a body that is too large before it is read."""

    def __init__(self, app: ASGIApp, clients: _Clients) -> None:
        self._app, self._clients = app, clients

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if scope["path"] not in {"/healthz", "/v1/activity"}:
                self._clients.last_seen = time.monotonic()
            if b"transfer-encoding" in headers:
                app = problem(BadRequest("a request needs a Content-Length"), status=411)
            elif int(headers.get(b"content-length", 0)) > LARGEST_REQUEST:
                app = problem(LimitExceeded(f"the request is larger than {LARGEST_REQUEST:,} bytes"), status=413)
        await app(scope, receive, send)


def _show(request: Request, error: Exception) -> JSONResponse:
    match error:
        case Refusal():
            return problem(error.error, error.plan)
        case PlanyardError():
            return problem(error)
        case RequestValidationError():
            faults = (
                f"{(fault['loc'][1:2] and fault['loc'][1]) or 'body'}: {fault['msg']}" for fault in error.errors()[:5]
            )
            return problem(BadRequest("; ".join(faults)))
        case HTTPException():
            return problem(BadRequest(error.detail), status=error.status_code)
        case DBAPIError():
            hint = "free some space or mend that disk, and try again; `planyard doctor` checks it"
            return problem(PlanyardError(trouble.cause_of(request.app.state.yard, error), hint=hint), status=500)
    if isinstance(error, AWAY):
        return problem(Unavailable("Redis does not answer", hint="see `planyard status`"), status=503)
    return problem(
        PlanyardError(f"unexpected {type(error).__name__}", hint="the server's log has the details"), status=500
    )
