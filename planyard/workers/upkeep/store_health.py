"""Finds out whether this host can use the store, for its heartbeats to report."""

import time
from pathlib import Path

from planyard import config
from planyard.config.store import StoreSettings
from planyard.errors import BadConfig, StoreFailed
from planyard.parcels import backends
from planyard.parcels.content import prefix_of, probe_of
from planyard.plans import store_rounds
from planyard.plans.fleet.hosts import StoreReach
from planyard.plans.yard import Yard

# The store is tried again this long after it worked, or failed.
_GOOD_SECONDS, _BAD_SECONDS = 15, 3


class StoreHealth:
    """Keeps in `found` what the host last saw of the store. That is None if it has none, or has not looked yet."""

    def __init__(self, yard: Yard, key: str) -> None:
        self._yard, self._key = yard, key
        self._tried: StoreSettings | None = None
        self._expires = 0.0
        self.found: StoreReach | None = None

    def update(self) -> None:
        try:
            settings = config.load(self._yard.home).store
        except BadConfig:  # the host reports that of each resource
            return
        if not settings.url:
            self._tried = self.found = None
        elif settings != self._tried or time.monotonic() >= self._expires:
            fault = self._fault(settings)
            self._tried, self._expires = settings, time.monotonic() + (_BAD_SECONDS if fault else _GOOD_SECONDS)
            self.found = StoreReach(url=settings.url, fault=fault)

    def _fault(self, settings: StoreSettings) -> str | None:
        prefix = prefix_of(store_rounds.follow(self._yard.database, self._yard.home).fleet)
        if settings.folder:
            _link(self._yard.home.store_link, settings.folder / prefix)
        try:
            backends.probe(settings, f"{prefix}/{probe_of(self._key)}")
        except StoreFailed as error:
            return error.message
        return None


def _link(link: Path, target: Path) -> None:
    if not (link.is_symlink() and link.readlink() == target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
