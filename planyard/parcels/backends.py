"""Opens the bucket or folder that the config names, and checks that it works."""

from functools import lru_cache

from planyard.config.store import StoreSettings
from planyard.parcels.objects import Objects


@lru_cache(maxsize=4)
def objects_of(settings: StoreSettings) -> Objects:
    """Return a store's objects. They are kept for the life of the process, and with them their connections.

    A process that has used a bucket must not use one in a forked child, which lacks obstore's threads.
    """
    if folder := settings.folder:
        from planyard.parcels.folder import Folder

        return Folder(settings, folder)
    from planyard.parcels.bucket import Bucket

    return Bucket(settings)


def probe(settings: StoreSettings, name: str) -> None:
    """Write, read and remove an object of this name. Raises StoreFailed."""
    objects = objects_of(settings)
    objects.put(name, name.encode())
    found = objects.get(name)
    objects.delete([name])
    if found != name.encode():
        raise objects.failure("does not give back what it was sent", "check the server, and any cache before it")
