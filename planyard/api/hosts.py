"""Routes about the yard and its hosts."""

from fastapi import APIRouter
from pydantic import BaseModel

from planyard.api.context import TheYard
from planyard.plans import hosts, status

router = APIRouter(prefix="/v1")


class Draining(BaseModel):
    """False lets the host take new plans again."""

    draining: bool = True


@router.get("/status")
def show_status(yard: TheYard) -> status.Status:
    """Hosts, plans and queue depths."""
    return status.of(yard)


@router.post("/hosts/{host}/drain")
def drain(yard: TheYard, host: str, asked: Draining) -> hosts.Host:
    """Open no new plans on a host."""
    with yard.database.writing() as connection:
        return hosts.drain(connection, host, draining=asked.draining)
