"""Words the lists of paths in warnings."""

from collections.abc import Collection

from planyard.errors import readable

_PATHS_NAMED = 10
_CACHES = {b"__pycache__", b".cache", b".vite", b".vite-temp"}


def named(paths: Collection[bytes]) -> str:
    """Name the first few paths."""
    more = len(paths) - _PATHS_NAMED
    return ", ".join(map(readable, sorted(paths)[:_PATHS_NAMED])) + f" and {more} more" * (more > 0)


def is_cache(path: bytes) -> bool:
    """Say whether tools make a file again by themselves, so that its loss is not worth a warning."""
    return not _CACHES.isdisjoint(path.split(b"/"))
