"""Removes from the store what no recorded parcel needs. One host does this for the whole fleet."""

from contextlib import suppress
from typing import Any

from planyard import config
from planyard.errors import StoreFailed
from planyard.parcels.content import KEPT, Content
from planyard.parcels.store import ParcelStore
from planyard.parcels.sweeping import Sweep
from planyard.plans import store_rounds
from planyard.plans.fleet import hosts
from planyard.plans.yard import Yard

_NAMED = 5


def collect_store(yard: Yard, *, dry_run: bool) -> dict[str, list[dict[str, Any]]]:
    """Do the store's part of `gc`, and report what was removed and what failed."""
    if not (store := ParcelStore.of(config.load(yard.home))):
        return {"removed": [], "failed": []}
    store_rounds.follow(yard.database, yard.home)
    content = store.content()
    if dry_run:
        owners, sweep = _recorded(yard), Sweep(content)
        garbage = sweep.sizes.keys() - sweep.needed_by(owners)
    else:
        owners, sweep, garbage = _sweep(yard, content)
    if sweep.unreadable:
        return {"removed": [], "failed": _unreadable(yard, sweep)}
    # The list of an earlier round is replaced by every run, which is no news.
    sizes = [sweep.sizes[name] for name in garbage if not name.endswith(KEPT)]
    removed = {"kind": "store", "name": f"{len(sizes):,} object{'s' * (len(sizes) != 1)}", "bytes": sum(sizes)}
    return {"removed": [removed] if sizes else [], "failed": _incomplete(yard, sweep, owners)}


def _sweep(yard: Yard, content: Content) -> tuple[dict[str, str], Sweep, set[str]]:
    """Begin a round, and remove the garbage unless a parcel is unreadable. Also returns the parcels it began with."""
    with yard.database.writing() as connection:
        number, owners = store_rounds.begin(connection)
    sweep, is_listed = Sweep(content), False
    kept = sweep.needed_by(owners) & sweep.sizes.keys()
    # A full store takes the list only once there is room. A host that finds none just sends more.
    with suppress(StoreFailed):
        content.note_kept(number, kept)
        is_listed = True
    with yard.database.writing() as connection:
        store_rounds.open_up(connection, number)
        needs, keys = store_rounds.close_unused(connection), hosts.keys_in_use(connection)
    garbage = sweep.garbage(sweep.needed_by(needs.digests), needs.oldest_open)
    if not sweep.unreadable:
        sweep.remove([*garbage, *sweep.probes_of_others(keys)])
    if not is_listed:
        content.note_kept(number, kept)
    return owners, sweep, garbage


def _recorded(yard: Yard) -> dict[str, str]:
    with yard.database.reading() as connection:
        return store_rounds.recorded(connection)


def _unreadable(yard: Yard, sweep: Sweep) -> list[dict[str, Any]]:
    """Report a parcel of which it is unknown what it needs. One that has been replaced since is no fault."""
    owners = _recorded(yard)
    lost = sorted(sweep.unreadable.keys() & owners.keys())
    if not lost:
        return []
    plans = sorted({owners[digest] for digest in lost})
    cause = sweep.unreadable[lost[0]]
    error = StoreFailed(
        f"nothing was removed from the store, as it has lost what it had of {_named(plans)}: {cause}",
        hint="after a change of `store.url`, copy the old store's content; or else `planyard checkpoint` each open"
        " plan, and name each ended one to `planyard gc`",
    )
    return [error.to_json()]


def _incomplete(yard: Yard, sweep: Sweep, owners: dict[str, str]) -> list[dict[str, Any]]:
    """Report the plans whose objects someone else has removed. Hosts send them again from this round on."""
    # Another `gc` may have begun to remove a parcel that has been replaced since.
    plans = sorted({plan for digest, plan in owners.items() & _recorded(yard).items() if not sweep.is_whole(digest)})
    error = StoreFailed(
        f"the store has lost some of what it had of {_named(plans)}",
        hint="see that only `gc` deletes there; `planyard checkpoint` sends an open plan again",
    )
    return [error.to_json()] if plans else []


def _named(plans: list[str]) -> str:
    rest = f" and {len(plans) - _NAMED:,} more" * (len(plans) > _NAMED)
    return f"plan{'s' * (len(plans) > 1)} {', '.join(plans[:_NAMED])}{rest}"
