"""The shelves on which the plans on one source share content. A plan holds a hard link to each file that it uses."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from planyard.sandbox import disk, locks


@contextmanager
def using(shelf: Path) -> Iterator[None]:
    """Alone, so that plans that open together store the content once."""
    with locks.hold(shelf.with_suffix(".lock"), patience=math.inf, inherit=False):
        shelf.mkdir(exist_ok=True)
        yield


def clear_unused(bases: Path, *, dry_run: bool) -> dict[str, int]:
    """Returns the bytes freed on each shelf."""
    freed = {}
    for lock in sorted(bases.glob("*.lock")):
        shelf = lock.with_suffix("")
        with suppress(locks.Busy), locks.hold(lock, inherit=False):
            unused = {file: found.st_size for file in shelf.glob("*") if (found := file.lstat()).st_nlink == 1}
            if unused:
                freed[shelf.name] = sum(unused.values())
            if not dry_run:
                for file in unused:
                    file.unlink()
                disk.remove_if_empty(shelf)
                if not shelf.exists():
                    lock.unlink()
    return freed
