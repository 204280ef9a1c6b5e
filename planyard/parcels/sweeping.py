"""Finds which of a fleet's objects its parcels need, and removes the others."""

import re
import sys
from collections.abc import Collection, Iterable
from functools import partial

from planyard.errors import StoreFailed
from planyard.parcels.content import KEPT, Content, Lost, probe_of, round_of
from planyard.parcels.transfers import Transfers

# The suffix is that of a file that a host was still writing when it died.
_OWN = re.compile(rf"[0-9]+/([0-9a-f]{{64}}|{KEPT})(\.[0-9a-f]{{16}})?")
_DELETED_AT_ONCE = 500


class Sweep:
    """One look at a fleet's objects. `sizes` has those that were there when it began."""

    def __init__(self, content: Content) -> None:
        self._content = content
        listed = content.objects.below(content.prefix)
        found = {name.removeprefix(f"{content.prefix}/"): size for name, size in listed}
        self.sizes = {name: size for name, size in found.items() if _OWN.fullmatch(name)}
        self._probes = [name for name in found if name.startswith(probe_of(""))]
        self._needs: dict[str, list[str]] = {}
        # By digest, why it is unknown what a parcel needs.
        self.unreadable: dict[str, StoreFailed] = {}

    def needed_by(self, digests: Collection[str]) -> set[str]:
        """Name the objects of these parcels, but for those that end up in `unreadable`."""
        with Transfers() as transfers:
            for digest in set(digests) - self._needs.keys() - self.unreadable.keys():
                transfers.begin(partial(self._read, digest))
        return {name for digest in digests for name in self._needs.get(digest, ())}

    def garbage(self, needed: Collection[str], before_round: int) -> set[str]:
        return {name for name in self.sizes if round_of(name) < before_round and name not in needed}

    def probes_of_others(self, keys: Collection[str]) -> list[str]:
        """Name what hosts without any of these keys have left, as they died while they tried the store."""
        return [name for name in self._probes if not name.startswith(tuple(map(probe_of, keys)))]

    def is_whole(self, digest: str) -> bool:
        """Say whether all objects were there of a parcel that `needed_by` has read."""
        return all(name in self.sizes for name in self._needs[digest])

    def remove(self, names: Iterable[str]) -> None:
        full = [f"{self._content.prefix}/{name}" for name in names]
        for start in range(0, len(full), _DELETED_AT_ONCE):
            self._content.objects.delete(full[start : start + _DELETED_AT_ONCE])

    def _read(self, digest: str) -> None:
        try:
            # Many parcels need the same objects, whose names are then kept only once.
            self._needs[digest] = [digest, *map(sys.intern, self._content.root(digest).objects)]
        except Lost as error:
            self.unreadable[digest] = error
