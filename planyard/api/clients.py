"""When a server last dealt with a client."""

import time
from dataclasses import dataclass, field


@dataclass
class Clients:
    """Those of one listener. They also count `among` those of another."""

    among: "Clients | None" = None
    last_seen: float = field(default_factory=time.monotonic)

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self.last_seen

    def note(self) -> None:
        self.last_seen = time.monotonic()
        if self.among:
            self.among.note()
