"""One JSON exchange over a unix socket."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any

from planyard.errors import PlanyardError, Unavailable

Json = dict[str, Any]


class Refused(Exception):
    """The yard answered with an error, and with the plan that it concerns, if any."""

    def __init__(self, error: PlanyardError, plan: Json | None = None) -> None:
        super().__init__(error.message)
        self.error = error
        self.plan = plan


def exchange(address: Path, target: str, body: Json | None = None, *, key: str = "", timeout: float) -> Json:
    """GET `target`, or POST `body` to it. Raises Unavailable where trying again may help, else Refused."""
    link = http.client.HTTPConnection("planyard")
    try:
        link.sock = socket.socket(socket.AF_UNIX)
        link.sock.settimeout(timeout)
        link.sock.connect(str(address))
        if body is None:
            link.request("GET", target)
        else:
            link.request("POST", target, json.dumps(body), {"Content-Type": "application/json", "Idempotency-Key": key})
        response = link.getresponse()
        content = response.read()
    except (OSError, http.client.HTTPException) as cause:
        raise Unavailable(f"the yard does not answer: {cause}") from cause
    finally:
        link.close()
    return _understand(response.status, content)


def _understand(status: int, content: bytes) -> Json:
    try:
        answer: Json = json.loads(content)
        if status < http.HTTPStatus.BAD_REQUEST:
            return answer
        refusal = Refused(PlanyardError.from_json(answer["error"]), answer.get("plan"))
    except (ValueError, LookupError, TypeError):
        text = content[:200].decode(errors="replace")
        hint = "`planyard status` says where its logs are"
        refusal = Refused(PlanyardError(f"the yard answered with HTTP status {status}: {text}", hint=hint))
    if status == http.HTTPStatus.SERVICE_UNAVAILABLE:
        raise Unavailable(refusal.error.message, hint=refusal.error.hint)
    raise refusal
