"""Reads server mode's settings: where a fleet's state database and Redis are, and which host this is."""

import os
import socket
from dataclasses import dataclass

from planyard import urls
from planyard.errors import BadConfig
from planyard.home import Home

DATABASE, REDIS = "PLANYARD_DATABASE_URL", "PLANYARD_REDIS_URL"


@dataclass(frozen=True, repr=False)
class Fleet:
    """The URLs of a fleet's state database and Redis. Both may hold a password."""

    database_url: str
    redis_url: str

    @classmethod
    def take(cls) -> "Fleet":
        """Read the URLs for `serve` or `worker`, and remove them from the environment.

        Otherwise a gate's tests would inherit them, and run against the fleet's own database.
        """
        database, redis = (_take(name) for name in (DATABASE, REDIS))
        if not redis.startswith(("redis://", "rediss://", "unix://")):
            raise BadConfig(f"{REDIS} is no URL of Redis", hint="write it as redis://HOST:6379/0, or rediss:// for TLS")
        return cls(checked(database), redis)

    @property
    def variables(self) -> dict[str, str]:
        return {DATABASE: self.database_url, REDIS: self.redis_url}


def checked(database_url: str) -> str:
    """Return the URL, or raise BadConfig if it is not a well-formed one of PostgreSQL."""
    if not urls.is_postgres(database_url) or urls.lacks_escapes(database_url):
        raise BadConfig(
            f"{DATABASE} is no URL of a PostgreSQL database",
            hint="write it as postgresql://USER:PASSWORD@HOST/DATABASE, with @ as %40 and / as %2F in its parts",
        )
    return database_url


def own_host(home: Home) -> str:
    """Return the name under which this home's workers run."""
    return home.host_file.read_text().split()[0] if home.host_file.exists() else socket.gethostname()


def own_key(home: Home) -> str:
    """Return the key that tells a host's home from others, also from earlier ones of the same host."""
    return home.host_file.read_text().split()[1]


def _take(name: str) -> str:
    conventional = name.removeprefix("PLANYARD_")
    found = os.environ.pop(name, "").strip() or os.environ.get(conventional, "").strip()
    if not found:
        raise BadConfig(f"neither {name} nor {conventional} is set", hint="server mode needs PostgreSQL and Redis")
    if os.environ.get(conventional, "").strip() == found:
        del os.environ[conventional]
    return found
