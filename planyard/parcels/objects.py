"""Defines the few things that planyard asks of a bucket or a folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from planyard.config.store import StoreSettings
from planyard.errors import StoreFailed


class Objects(ABC):
    """The objects below a store's URL. Every call ends within about `store.timeout`, or raises StoreFailed."""

    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings

    @abstractmethod
    def put(self, name: str, content: bytes) -> None:
        """Write an object, whole and durably."""

    @abstractmethod
    def get(self, name: str) -> bytes | None:
        """Return an object's content, or None if there is no such object."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def below(self, prefix: str) -> Iterator[tuple[str, int]]:
        """Yield the name and size of each object in a folder and its subfolders."""

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """Remove these objects. One that is gone already is no error."""

    def failure(self, what: str, hint: str) -> StoreFailed:
        return StoreFailed(f"the store {self.settings.url} {what}", hint=hint)
