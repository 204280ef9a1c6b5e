"""Gives a folder in which to unpack a parcel for a moment, of a plan that may have no site on this host."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from planyard.home import Home
from planyard.sandbox.host import disk, locks

_LOCK_SECONDS = 2


@contextmanager
def scratch(home: Home, plan: str, patience: float = _LOCK_SECONDS) -> Iterator[Path]:
    """Give an empty folder for the length of the block. Raises Busy while another worker has this plan's."""
    folder = home.store / "scratch" / plan
    with locks.hold(locks.named(home.locks, f"scratch {plan}"), patience=patience):
        disk.remove(folder)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            disk.remove(folder)


def remove_stale(home: Home) -> None:
    """Remove the folders that killed workers have left."""
    for folder in home.store.glob("scratch/*"):
        with suppress(locks.Busy), scratch(home, folder.name, patience=0):
            pass
