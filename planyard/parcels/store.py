"""Sends parcels to the store, and fetches them."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from planyard.config import Config
from planyard.config.store import StoreSettings
from planyard.errors import PlanyardError
from planyard.home import Home
from planyard.parcels import fetching
from planyard.parcels.backends import objects_of
from planyard.parcels.content import Content, round_of
from planyard.parcels.index import index_at
from planyard.parcels.rounds import Round
from planyard.parcels.sending import Sending, Vanished

# Files by relative name, each given as a file on this host or as its content.
Parcel = Mapping[str, Path | bytes]


class ParcelStore:
    """The bucket or folder of `[store] url`, as one host of a fleet uses it. Its methods raise StoreFailed."""

    def __init__(self, settings: StoreSettings, home: Home) -> None:
        self._settings, self._home = settings, home

    @classmethod
    def of(cls, config: Config) -> "ParcelStore | None":
        """Return this host's store, if it has one. A local yard has none, as no other host could use it."""
        if not config.store.url:
            return None
        home = Home.locate()
        return cls(config.store, home) if home.host_file.exists() else None

    def send(self, parcel: Parcel) -> str:
        """Upload what the store lacks of a parcel, and return the digest that names the whole."""
        for name in parcel:
            if not fetching.is_plain(os.fsencode(name)):
                raise PlanyardError(f"a sandbox has packed a file as {name!r}, which is no plain relative path")
        content, round_ = self.content(), self._round().number
        index = index_at(self._index_file(content))
        index.enter(round_, lambda: content.kept(round_))
        try:
            return Sending(content, index, round_).run(parcel)
        except Vanished:
            index.distrust()
        try:
            return Sending(content, index, round_).run(parcel)
        except Vanished:
            raise content.objects.failure("loses what it is sent", "see that only `gc` deletes there") from None

    def fetch(self, digest: str, folder: Path) -> None:
        """Write a parcel's files below a folder."""
        content, round_ = self.content(), self._round().number
        pieces = fetching.fetch(content, digest, folder)
        # Whether an older object may be relied on is for `gc` to say.
        current = {piece.object for piece in pieces.values() if round_of(piece.object) == round_}
        index_at(self._index_file(content)).learn(round_, current, pieces, {})

    def content(self) -> Content:
        return Content(objects_of(self._settings), self._round().fleet)

    def _round(self) -> Round:
        if found := Round.of(self._home):
            return found
        raise PlanyardError("this host has not yet learnt its fleet's name in the store", hint="try again")

    def _index_file(self, content: Content) -> Path:
        place = repr((self._settings.url, self._settings.endpoint, content.fleet))
        return self._home.store / f"{hashlib.sha256(place.encode()).hexdigest()[:16]}.db"
