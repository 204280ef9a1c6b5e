"""Sends parcels to the store, and fetches them. Everything there is named by its SHA-256."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from obstore.store import from_url

from planyard.config import Config
from planyard.errors import PlanyardError

# Files by relative name, each given as a file on this host or as its content.
Parcel = Mapping[str, Path | bytes]


class ParcelStore:
    """The bucket or folder of `[store] url`."""

    def __init__(self, url: str) -> None:
        self._objects = from_url(url)

    @classmethod
    def of(cls, config: Config) -> "ParcelStore | None":
        return cls(config.store.url) if config.store.url else None

    def send(self, parcel: Parcel) -> str:
        """Upload what the store lacks of a parcel, and return the digest that names the whole."""
        names = {
            name: self._put(file.read_bytes() if isinstance(file, Path) else file) for name, file in parcel.items()
        }
        return self._put(msgspec.msgpack.encode(names, order="sorted"))

    def fetch(self, digest: str, folder: Path) -> None:
        """Write a parcel's files below a folder."""
        for name, content in msgspec.msgpack.decode(self._get(digest), type=dict[str, str]).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self._get(content))

    def _put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self._objects.put(f"content/{digest}", content)
        return digest

    def _get(self, digest: str) -> bytes:
        content = bytes(self._objects.get(f"content/{digest}").bytes())
        if hashlib.sha256(content).hexdigest() != digest:
            raise PlanyardError(f"the store's object {digest} is damaged")
        return content
