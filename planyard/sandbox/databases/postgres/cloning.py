"""Makes a scratch copy by cloning a shared one, which is made first if there is none that may be used."""

import hashlib
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from planyard.errors import PlanyardError
from planyard.events.values import Copying
from planyard.home import Home
from planyard.sandbox.databases import partial
from planyard.sandbox.databases.postgres import activity, dumping, filling, shared_copies, templates
from planyard.sandbox.databases.postgres.archive import Archive, definition
from planyard.sandbox.databases.postgres.copies import Copies
from planyard.sandbox.databases.postgres.server import ask, end_sessions
from planyard.sandbox.databases.postgres.shared_copies import Claim, Label, SharedCopy
from planyard.sandbox.host import disk, locks

# The longest wait for another open that is making the shared copy.
_PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Cloning:
    """The making of one scratch copy, `copies.name`. Its dump is put in the folder `origin`."""

    home: Home
    source: str
    copying: Copying
    settings: dict[str, str]
    copies: Copies
    origin: Path
    host: str = ""

    def run(self) -> list[str] | None:
        """Make the copy and return warnings. Returns None if the shared copy stayed busy, and nothing was made."""
        self.home.copies.mkdir(mode=0o700, exist_ok=True)
        shared = SharedCopy(self.home, locks.named(self.home.copies, repr((self.source, self.copying.tables))))
        # What is still being made after `copy_age` would be too old to use.
        deadline = time.monotonic() + min(self.copying.seconds, _PATIENCE_SECONDS)
        while True:
            with suppress(locks.Busy), shared.locked(shared=True):
                if label := self._usable(shared):
                    return self._clone(shared, label)
            with suppress(locks.Busy), shared.locked():
                return self._clone(shared, self._usable(shared) or self._make(shared))
            if time.monotonic() > deadline:
                return None
            time.sleep(0.05 + secrets.randbelow(50) / 1000)  # unevenly, or two that look at once keep each other out

    def _usable(self, shared: SharedCopy) -> Label | None:
        """Return the label of a copy that is whole and young, and has the schema and history that the source has."""
        claim, label, evidence = shared.claim(), shared.label(), dumping.evidence_of(shared.dump)
        if not (claim and label and evidence and label.is_younger_than(self.copying.seconds)):
            return None
        with self.copies.server.connect(self.copies.server.source) as connection:
            exists = ask(connection, "SELECT 1 FROM pg_database WHERE datname = %s", claim.database)
            if not exists or activity.era(connection) != evidence.census.era:
                return None
        present, _ = filling.dump_some(self.copies, self.origin, ())
        return label if self._fingerprint(present) == label.fingerprint else None

    def _make(self, shared: SharedCopy) -> Label:
        shared_copies.make_room(self.home, shared)
        name, server = shared_copies.new_name(self.host), self.copies.server
        shared.begin(Claim(self.source, name))
        began, database, dumped = time.time(), Copies(server, name), shared.folder / "source.dump"
        try:
            warnings = filling.fill(database, name, dumped, self.settings, self.copying)
            source = Archive(dumped)
            fingerprint = self._fingerprint(source)
            disk.remove(dumped)
            with server.connect(name) as connection:
                # Or every clone would write all its pages again, as it first reads them.
                ask(connection, "VACUUM (FREEZE, ANALYZE)")
            evidence = dumping.dump(database, shared.dump.folder)
            disk.flush([*shared.dump.folder.iterdir(), shared.dump.folder])
            disk.save(shared.dump.folder / dumping.EVIDENCE, evidence)
            with server.connect(server.source) as connection:
                ask(connection, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
                end_sessions(connection, name)
        except Exception:
            with suppress(PlanyardError, OSError):  # it stays claimed, for `gc`
                shared.remove()
            raise
        warnings += templates.warnings(source.schema, shared.dump.archive.schema)
        shared.finish(label := Label(began, self.copying.seconds, fingerprint, warnings))
        return label

    def _clone(self, shared: SharedCopy, label: Label) -> list[str]:
        claim, evidence = shared.claim(), dumping.evidence_of(shared.dump)
        assert claim and evidence  # noqa: S101, PT018 - a copy with a label has both
        number = self.copies.clone(claim.database, self.copies.name)
        self.copies.give_settings(self.copies.name, self.settings)
        dumping.link(shared.dump, self.origin)
        disk.flush([self.origin])
        # A clone's rows bear the same transaction ids, so the census holds for it too.
        census = msgspec.structs.replace(evidence.census, database=number)
        disk.save(self.origin / dumping.EVIDENCE, dumping.Evidence(census, None))
        return label.warnings

    def _fingerprint(self, source: Archive) -> str:
        """Digest what any migration changes, even one of data alone: the schema, or the tool's history."""
        schema = sorted((name, definition(item)) for name, item in source.schema.items())
        history = {
            table: sorted(source.rows(table).read_bytes().split(b"\n"))
            for table, item in sorted(source.tables.items())
            if partial.is_history(item.tag)
        }
        return hashlib.sha256(msgspec.msgpack.encode([schema, history, sorted(self.settings.items())])).hexdigest()
