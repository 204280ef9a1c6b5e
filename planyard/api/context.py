"""What routes are given, and how they answer with an error."""

import uuid
from typing import Annotated

from fastapi import Depends, Header, Request
from fastapi.responses import JSONResponse

from planyard.api.bell import Bell
from planyard.errors import NotFound, PlanyardError
from planyard.plans import records
from planyard.plans.records import Plan
from planyard.plans.yard import Yard

_BY_EXIT_STATUS = {0: 409, 2: 400, 3: 409, 4: 409}


async def _yard(request: Request) -> Yard:
    yard: Yard = request.app.state.yard
    return yard


async def _bell(request: Request) -> Bell:
    bell: Bell = request.app.state.bell
    return bell


async def _request_id(idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None) -> str:
    return idempotency_key or str(uuid.uuid4())


TheYard = Annotated[Yard, Depends(_yard)]
TheBell = Annotated[Bell, Depends(_bell)]
RequestId = Annotated[str, Depends(_request_id)]


def _plan(yard: TheYard, plan: str) -> Plan:
    with yard.database.reading() as connection:
        return records.resolve(connection, plan)


ThePlan = Annotated[Plan, Depends(_plan)]


class Refusal(Exception):
    """An error about a plan, which the answer shows too."""

    def __init__(self, error: PlanyardError, plan: Plan | None) -> None:
        super().__init__(error)
        self.error, self.plan = error, plan


def problem(error: PlanyardError, plan: Plan | None = None, status: int | None = None) -> JSONResponse:
    status = status or (404 if isinstance(error, NotFound) else _BY_EXIT_STATUS.get(error.exit_status, 422))
    return JSONResponse({"error": error.to_json(), "plan": plan and plan.model_dump(mode="json")}, status)
