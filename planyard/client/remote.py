"""A fleet's server, as `PLANYARD_URL` names it."""

import os
from dataclasses import dataclass

from planyard.client.transport import Server


@dataclass(frozen=True)
class RemoteYard:
    """Implements `Host`. Keeping it running is its operator's business."""

    address: Server

    @classmethod
    def from_environment(cls) -> "RemoteYard | None":
        url = os.environ.get("PLANYARD_URL", "").strip()
        return cls(Server.at(url, os.environ.get("PLANYARD_TOKEN", ""))) if url else None

    def ensure(self) -> None:
        """Nothing can be started from here."""

    def check(self) -> None:
        """Nor can it be known whether it will come back."""
