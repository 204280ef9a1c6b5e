"""Finding and removing what no plan needs on this host."""

from typing import Any

from planyard.plans.yard import Yard
from planyard.sandbox import shelves


def collect(yard: Yard, *, dry_run: bool) -> list[dict[str, Any]]:
    freed = shelves.clear_unused(yard.home.bases, dry_run=dry_run)
    return [{"kind": "base", "name": name, "bytes": size} for name, size in freed.items()]
