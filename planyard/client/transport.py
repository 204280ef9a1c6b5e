"""One JSON exchange with a yard, on its unix socket or over the network."""

import json
import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from planyard.errors import BadConfig, PlanyardError, Unavailable

Json = dict[str, Any]

_CONNECTING_SECONDS = 5
_FIRST_REFUSAL = 400
# Too many requests, and what a server or its proxy says while it restarts.
_PASSING = {429, 502, 503, 504}


class Refused(Exception):
    """The yard answered with an error, and with the plan that it concerns, if any."""

    def __init__(self, error: PlanyardError, plan: Json | None = None) -> None:
        super().__init__(error.message)
        self.error = error
        self.plan = plan


@dataclass(frozen=True)
class Server:
    """An API on the network."""

    url: SplitResult
    token: str = field(repr=False)

    @classmethod
    def at(cls, url: str, token: str) -> "Server":
        try:
            parts = urlsplit(url)
            is_plain = parts.hostname and parts.port != 0 and "@" not in parts.netloc
            is_sound = parts.scheme in {"http", "https"} and is_plain
        except ValueError:
            is_sound = False
        if not is_sound:
            raise BadConfig("PLANYARD_URL is no address of a server", hint="write it as https://HOST:PORT")
        if not re.fullmatch(r"[!-~]*", token := token.strip()):
            raise BadConfig("PLANYARD_TOKEN is no token", hint="set it to what `planyard token create` printed")
        return cls(parts, token)


def exchange(address: Path | Server, target: str, body: Json | None = None, *, key: str = "", timeout: float) -> Json:
    """GET `target`, or POST `body` to it. Raises Unavailable where trying again may help, else Refused."""
    headers = {} if body is None else {"Content-Type": "application/json", "Idempotency-Key": key}
    if re.fullmatch(r"[!-~]+", traceparent := os.environ.get("TRACEPARENT", "").strip()):
        headers["traceparent"] = traceparent
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    if isinstance(address, Server):
        return _understand(*_over_network(address, method, target, headers, content, timeout))
    try:
        return _understand(*_on_socket(address, method, target, headers, content or "", timeout))
    except OSError as cause:
        raise Unavailable(f"the yard does not answer: {cause}") from cause


def _on_socket(
    path: Path, method: str, target: str, headers: dict[str, str], content: str, timeout: float
) -> tuple[int, bytes]:
    """By hand, as only our own server is there, and importing `http.client` is a quarter of a command's time."""
    fields = {"Host": "planyard", "Content-Length": len(content), **headers}
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", content]
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as answer:
        link.settimeout(timeout)
        link.connect(str(path))
        link.sendall("\r\n".join(lines).encode())
        head = b""
        while (line := answer.readline()).strip():
            head += line
        status, length = re.match(rb"HTTP/1\.[01] (\d+)", head), re.search(rb"(?im)^content-length: *(\d+)", head)
        found = answer.read(int(length[1]) if length else -1)
    if not (status and line) or (length and len(found) < int(length[1])):
        raise ConnectionError("it closed the connection")
    return int(status[1]), found


def _over_network(
    server: Server, method: str, target: str, headers: dict[str, str], content: str | None, timeout: float
) -> tuple[int, bytes]:
    import http.client
    import ssl

    kind = http.client.HTTPSConnection if server.url.scheme == "https" else http.client.HTTPConnection
    link, where = kind(server.url.netloc, timeout=_CONNECTING_SECONDS), server.url.geturl()
    token = {"Authorization": f"Bearer {server.token}"} if server.token else {}
    try:
        link.connect()
        link.sock.settimeout(timeout)
        link.request(method, server.url.path.rstrip("/") + target, content, headers | token)
        response = link.getresponse()
        return response.status, response.read()
    except ssl.SSLCertVerificationError as cause:
        hint = "set SSL_CERT_FILE to the certificate of the authority that signed it"
        distrust = BadConfig(f"the certificate at {where} is not trusted: {cause.verify_message}", hint=hint)
        raise Refused(distrust) from cause
    except (OSError, http.client.HTTPException) as cause:
        raise Unavailable(f"the yard does not answer at {where}: {cause}") from cause
    finally:
        link.close()


def _understand(status: int, content: bytes) -> Json:
    try:
        answer: Json = json.loads(content)
        if status < _FIRST_REFUSAL:
            return answer
        refusal = Refused(PlanyardError.from_json(answer["error"]), answer.get("plan"))
    except (ValueError, LookupError, TypeError):
        text = content[:200].decode(errors="replace")
        hint = "`planyard status` says where its logs are"
        refusal = Refused(PlanyardError(f"the yard answered with HTTP status {status}: {text}", hint=hint))
    if status in _PASSING:
        raise Unavailable(refusal.error.message, hint=refusal.error.hint)
    raise refusal
