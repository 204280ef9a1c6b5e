"""Carries what an applied plan changed through the store, so that any host can show it and revert it."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from planyard.config import Config
from planyard.events.values import Applied
from planyard.home import Home
from planyard.jobs.frozen import unpack_frozen
from planyard.jobs.job import Job
from planyard.jobs.scratch import scratch
from planyard.parcels.store import Parcel, ParcelStore
from planyard.plans import parcels
from planyard.plans.records import Plan
from planyard.plans.store.database import Database
from planyard.sandbox import reverts
from planyard.sandbox.host import disk

# A parcel has only files, so this one lists its folders.
_FOLDERS = ".folders"


def keep(job: Job, applied: Mapping[str, Applied]) -> None:
    """Save on this host what the job's plan changed, if the host has its records."""
    plan = job.plan
    if plan.moves:
        _forget_namesake(job.sandboxes.site.home, plan)
    if job.sandboxes.are_whole() and job.sandboxes.has_records() and not plan.arriving:
        reverts.keep(job.sandboxes, applied)


def send(job: Job, applied: Mapping[str, Applied]) -> None:
    """Put in the store what `keep` has saved. If that was nothing, it is worked out from the plan's frozen work."""
    plan, site, store = job.plan, job.sandboxes.site, ParcelStore.of(job.config)
    if not store:
        return
    with job.work.database.reading() as connection:
        frozen, landed = (parcels.find(connection, plan.id, kind) for kind in ("frozen", "landed"))
    folder = site.home.landed / plan.id
    if frozen and not (landed or folder.exists()):
        with scratch(site.home, plan.id) as place:
            reverts.keep(unpack_frozen(store, frozen, replace(site, elsewhere=place), plan.resources), applied)
    if folder.exists() and not landed:
        digest = store.send(_packed(folder))
        with job.work.transaction() as (connection, _):
            parcels.record(connection, plan.id, "landed", digest)


def bring(database: Database, home: Home, config: Config, plan: Plan) -> None:
    """Fetch what an applied plan changed, if the store has that and this host does not. Raises Busy."""
    if not (store := ParcelStore.of(config)):
        return
    with database.reading() as connection:
        digest = parcels.find(connection, plan.id, "landed")
    folder = home.landed / plan.id
    if not digest or (folder.exists() and not _is_older(folder, plan)):
        return
    with scratch(home, plan.id) as place:
        _forget_namesake(home, plan)
        if not folder.exists():
            store.fetch(digest, draft := place / "landed")
            for name in disk.load(draft / _FOLDERS, list[str]):
                if (draft / name).resolve().is_relative_to(draft.resolve()):
                    (draft / name).mkdir(parents=True, exist_ok=True)
            (draft / _FOLDERS).unlink()
            disk.flush([draft, *draft.rglob("*")])
            # `gc` counts the retention from this time.
            os.utime(draft, (plan.updated_at.timestamp(),) * 2)
            draft.rename(folder)


def _packed(folder: Path) -> Parcel:
    # A diff that runs just now has a temporary folder inside a resource's.
    temporary = tempfile.gettempprefix()
    tops = [*folder.iterdir(), *(each for each in folder.glob("*/*") if not each.name.startswith(temporary))]
    paths = [*tops, *(path for top in tops if top.parent != folder for path in top.rglob("*"))]
    named = {str(path.relative_to(folder)): path for path in paths}
    files: dict[str, Path | bytes] = {name: path for name, path in named.items() if not path.is_dir()}
    return files | {_FOLDERS: msgspec.msgpack.encode(sorted(named.keys() - files.keys()))}


def _forget_namesake(home: Home, plan: Plan) -> None:
    """Remove what this host keeps of an earlier plan with the same id. Only the host that opens a plan has done so."""
    if (folder := home.landed / plan.id).exists() and _is_older(folder, plan):
        reverts.forget(home, plan.id)


def _is_older(folder: Path, plan: Plan) -> bool:
    return folder.stat().st_mtime < plan.created_at.timestamp()
