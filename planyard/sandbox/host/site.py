"""Says where one plan keeps its sandboxes and records on this host."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import TypeAdapter

from planyard import formats
from planyard.drivers import registry
from planyard.errors import LimitExceeded, readable
from planyard.events.values import Resource
from planyard.home import Home
from planyard.sandbox.host import disk
from planyard.sandbox.host.ledger import Ledger

_RESOURCES = TypeAdapter(list[Resource])
_UNCOUNTED = "uncounted"


def host_mark(fleet: str, key: str = "") -> str:
    """Return the digits in the names of what a host keeps on a server for all its plans. `key` is its home's.

    Without a key, return the digits with which the marks of all the fleet's hosts begin.
    """
    return fleet[:8] + key[:8]


@dataclass(frozen=True)
class Site:
    """One plan's folder on this host.

    `baseline` names the refresh that the plan's work stands on, by the checkpoint that it took. It is None before any.
    """

    home: Home
    plan: str
    disk_limit: int
    baseline: str | None = None
    # Gate sandboxes have a site of their own, inside the plan's.
    is_for_gate: bool = False
    # How often the plan has moved. What it has outside a host, such as a database, gets a new name each time.
    moves: int = 0
    # With the plan's id, this tells the plan from those of all yards. Any host can work those names out from it.
    seed: str = ""
    # In a fleet, what `host_mark` gives for this host.
    host: str = ""
    # In such a fleet, where the ranges of ids of all hosts' plans are noted.
    ledger: Ledger | None = None
    # The folder of a site that only stands in for the plan's own, as in the batch of a leader on another host.
    elsewhere: Path | None = None

    # With this file a plan's folder can be cleaned up even if its yard has forgotten it.
    RESOURCES: ClassVar[str] = "resources.json"

    @property
    def folder(self) -> Path:
        return (self.elsewhere or self.home.plans / self.plan) / ("trial" if self.is_for_gate else "")

    @property
    def commands(self) -> Path:
        """Return the register of the commands that run here under `exec`."""
        return self.folder / "commands"

    @property
    def services(self) -> Path:
        """Return the register of the config's commands, and of what they have left running."""
        return self.folder / "services"

    @property
    def migrations(self) -> Path:
        """Return the register of the `migrate` commands. One that fails is stopped without the services."""
        return self.folder / "migrations"

    @property
    def members(self) -> Path:
        """Return the folder in which a leader unpacks the work of its batch's other plans, each in a site."""
        return self.folder / "members"

    @property
    def sandboxes(self) -> Path:
        return self.folder / "sandboxes"

    @property
    def records(self) -> Path:
        return self.folder / "records"

    def stored_format(self) -> int:
        """Return the format of the plan's records, which is the one that it was opened in. Raises NewerFormat."""
        return formats.of_folder(self.folder)

    def resources(self) -> list[Resource]:
        return _RESOURCES.validate_json((self.folder / self.RESOURCES).read_bytes())

    def make(self, resources: list[Resource]) -> None:
        self.sandboxes.mkdir(parents=True, exist_ok=True)
        for resource in resources:
            (self.records / resource.name / "attempts").mkdir(parents=True, exist_ok=True)
        if not (self.folder / self.RESOURCES).exists():
            formats.mark(self.folder)  # the next write flushes the folder
        disk.write(self.folder / self.RESOURCES, _RESOURCES.dump_json(resources))
        disk.flush([self.records, self.folder.parent])

    def database_file(self, resource: str) -> Path:
        """Return the sandbox of a database that is one file, to which the plan's folders may have links."""
        return self.sandboxes / f"{resource}.sqlite"

    def stored(self) -> int:
        """Count the bytes that go towards the plan's disk limit."""
        return sum({found.st_ino: found.st_size for found in self.counted().values()}.values())

    def counted(self) -> dict[Path, os.stat_result]:
        """List the files that count towards the disk limit: what the plan's checkpoints hold, beyond its start."""
        saved, uncounted = {}, self._uncounted()
        for pattern in {pattern for driver in registry.drivers() for pattern in driver.checkpoint_files}:
            # Another sandbox may be replacing its own just now.
            with suppress(FileNotFoundError):
                for file in self.records.glob(f"*/{pattern}"):
                    if uncounted.get(str(file.relative_to(self.records))) != (found := file.stat()).st_mtime_ns:
                        saved[file] = found
        return saved

    def discard(self, files: Collection[Path]) -> None:
        """Remove some of the files that `counted` lists. Where a pattern takes all of a folder's, the folder goes."""
        drivers = list(registry.drivers())
        # First go the records that say this content is stored, or a later snapshot would rely on it.
        for pattern in {pattern for driver in drivers for pattern in driver.checkpoint_indexes}:
            for index in self.records.glob(f"*/{pattern}"):
                index.unlink()
                disk.flush([index.parent])
        of_folders = [pattern for driver in drivers for pattern in driver.checkpoint_files if pattern.endswith("/*")]
        for file in files:
            disk.remove(file.parent if any(map(file.match, of_folders)) else file)

    def leave_uncounted(self, files: Collection[Path]) -> None:
        """Have the disk limit pass over these files. One that is written again counts again."""
        if added := {str(file.relative_to(self.records)): file.stat().st_mtime_ns for file in files}:
            disk.save(self.folder / _UNCOUNTED, self._uncounted() | added)

    def _uncounted(self) -> dict[str, int]:
        return disk.load(self.folder / _UNCOUNTED, dict[str, int]) if (self.folder / _UNCOUNTED).exists() else {}

    def check_room(self, needed: int, culprit: bytes | str) -> None:
        """Raise LimitExceeded if the plan may not store `needed` bytes in all."""
        if needed > self.disk_limit:
            raise LimitExceeded(
                f"saving {readable(culprit)} would take the plan past its disk limit of {self.disk_limit:,} bytes",
                hint="delete or `exclude` what is large, roll the plan back, or raise `limits.plan_disk` in the config",
            )
