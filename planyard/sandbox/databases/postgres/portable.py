"""Lets another host make a PostgreSQL sandbox again, land its frozen work, or finish its apply."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from planyard.events.values import SandboxRef
from planyard.sandbox.databases import packing, tokens
from planyard.sandbox.databases.packing import Packing
from planyard.sandbox.databases.portable import PortableDatabase
from planyard.sandbox.databases.postgres import fencing, nesting, parcels, remains
from planyard.sandbox.databases.postgres.server import Connection, Server
from planyard.sandbox.databases.postgres.snapshots import Snapshots
from planyard.sandbox.databases.sandbox import NOTHING, START
from planyard.sandbox.host import disk
from planyard.sandbox.portable import OnServer, Parcel, Resumable

# Without this file nothing was made there, and clean-up need not wait for a server that may never let it in.
ON_SERVER = "on-server"
# The words that name the enum values which an apply has committed ahead of its merge or migration.
STAYING = "staying"
# This file is there while an apply is in the store, so that more than one host may be at work on it.
_SHARED = "shared-apply"
_ATTEMPT, _RECORDS = "attempt", "records"


class PortablePostgres(PortableDatabase[Connection], OnServer, Resumable):
    """The part of a PostgreSQL sandbox that a fleet with a store uses."""

    def unpack_frozen(self, parcel: Path) -> None:
        super().unpack_frozen(parcel)
        parcels.settle_changeset(self._frozen_changes)

    def pack_attempt(self, attempt: Path) -> Parcel:
        disk.write(self.records / _SHARED, b"")
        packed = Packing()
        packed.add(f"{_RECORDS}/{tokens.FILE}", self.token.encode())
        packed.add_matching(self.records, STAYING, into=_RECORDS)
        packed.add_matching(attempt, NOTHING, into=_ATTEMPT)
        if found := parcels.add_changeset(packed, attempt, _ATTEMPT):
            # The site that takes it over has no baseline, so the current start becomes its start.
            start, origin = self._snapshots.saved(self.current_start), nesting.source_schema(self._snapshots)
            parcels.add_snapshot(packed, start, f"{_RECORDS}/{START}.dump", parcels.altered_tables(found))
            packed.add(f"{_RECORDS}/{START}.source.schema", msgspec.msgpack.encode(origin))
        return packed.parcel()

    def unpack_attempt(self, parcel: Path, attempt: Path) -> None:
        packing.unpack(parcel, self.records, below=_RECORDS)
        packing.unpack(parcel, disk.make_folder(attempt), below=_ATTEMPT)
        parcels.settle_changeset(attempt)
        disk.write(self.records / _SHARED, b"")
        if not (attempt / NOTHING).exists():
            self.note_commit()  # as the first host may have

    def finish_apply(self) -> None:
        super().finish_apply()
        (self.records / _SHARED).unlink(missing_ok=True)

    def clean_up(self) -> None:
        # Another host may be finishing the apply, and would make it a second time if the marker went.
        if not (self.records / _SHARED).exists():
            super().clean_up()

    def aim_at(self, ref: SandboxRef) -> None:
        disk.write(self.records / tokens.FILE, remains.token_in(ref).encode())

    def unpack_records(self, parcel: Path) -> None:
        packing.unpack(parcel, self.records)

    def drop_site(self, *, but_for_sandbox: bool) -> None:
        remains.drop_site(self._snapshots.server, self.token, but_for_sandbox=but_for_sandbox)

    def drop_all_markers(self, ref: SandboxRef | None) -> None:
        remains.drop_markers(self._snapshots.server, remains.digits_of_plan(self.site, self.name, ref))

    def drop_all_sites(self, ref: SandboxRef | None) -> None:
        remains.drop_copies(self._snapshots.server, remains.digits_of_plan(self.site, self.name, ref))
        super().drop_all_sites(ref)

    @contextmanager
    def _changing(self, server: Server) -> Iterator[Connection]:
        """Connect to the source of `server` for a step of an apply, which no earlier worker can then interfere with."""
        token = self.token if (self.records / _SHARED).exists() else None
        with server.locking_source(token) as connection:
            if token:
                fencing.take_turn(connection, token)
            yield connection

    def _pack_snapshots(self, packed: Packing, names: Sequence[str]) -> None:
        dumps = (pattern for name in names for pattern in (f"{name}.dump/*", f"{name}.*.dump/*"))
        packed.add_matching(self.records, *dumps, "copied/*", "ranges", self._snapshots.removable_columns.name)

    def _pack_changes(self, packed: Packing) -> None:
        start, origin = self._snapshots.saved(self.current_start), self._snapshots.origin_of(self.current_start)
        found = parcels.add_changeset(packed, self._frozen_changes, self._frozen_changes.name)
        tables = [*(found.merged if found else ()), *parcels.altered_tables(found)]
        parcels.add_snapshot(packed, start, start.folder.name, tables)
        parcels.add_snapshot(packed, origin, origin.folder.name)
        packed.add_matching(self.records, f"{self.current_start}.source.schema")

    def _make_again(self, snapshot: str) -> None:
        saved, copies = self._snapshots.saved(snapshot), self._snapshots.copies
        disk.write(self.records / ON_SERVER, b"")
        copies.make(copies.name, saved.archive, saved.facts.settings)
        copies.comment((self.records / "ranges").read_text())

    @property
    @abstractmethod
    def _snapshots(self) -> Snapshots: ...
