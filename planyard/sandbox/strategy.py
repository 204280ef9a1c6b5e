"""What every strategy offers. Each operation can be run twice."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from pydantic import TypeAdapter

from planyard.errors import LimitExceeded, readable
from planyard.events.values import Applied, Diff, Resource, SandboxRef
from planyard.home import Home
from planyard.sandbox import disk, locks

# The snapshot that an apply takes and carries over.
FROZEN = "frozen"

_RESOURCES = TypeAdapter(list[Resource])


@dataclass(frozen=True)
class Site:
    """One plan's place on this host."""

    home: Home
    plan: str
    disk_limit: int

    # The file by which a plan's folder can be cleaned up even if its yard has forgotten it.
    RESOURCES: ClassVar[str] = "resources.json"

    @property
    def folder(self) -> Path:
        return self.home.plans / self.plan

    @property
    def sandboxes(self) -> Path:
        return self.folder / "sandboxes"

    @property
    def records(self) -> Path:
        return self.folder / "records"

    def resources(self) -> list[Resource]:
        return _RESOURCES.validate_json((self.folder / self.RESOURCES).read_bytes())

    def make(self, resources: list[Resource]) -> None:
        self.sandboxes.mkdir(parents=True, exist_ok=True)
        for resource in resources:
            (self.records / resource.name / "attempts").mkdir(parents=True, exist_ok=True)
        disk.write(self.folder / self.RESOURCES, _RESOURCES.dump_json(resources))
        disk.flush([self.records, self.folder.parent])

    def database_file(self, resource: str) -> Path:
        return self.sandboxes / f"{resource}.sqlite"

    def stored(self) -> int:
        """The bytes that the plan's checkpoints hold, beyond its start."""
        saved = [
            file.stat()
            for pattern in ("content/*.pack", "c-*.db", "c-*.dump/*")
            for file in self.records.glob(f"*/{pattern}")
        ]
        return sum({found.st_ino: found.st_size for found in saved}.values())

    def check_room(self, needed: int, culprit: bytes | str) -> None:
        if needed > self.disk_limit:
            raise LimitExceeded(
                f"saving {readable(culprit)} would take the plan past its disk limit of {self.disk_limit:,} bytes",
                hint="delete or `exclude` what is large, or raise `limits.plan_disk` in the config",
            )


class Change(Protocol):
    """A prepared change. Both ways go by compare-and-set, from wherever a crash left it."""

    def commit(self) -> None: ...

    def undo(self) -> None: ...

    def abandon(self) -> None:
        """After an undo that failed: leave all as it is, but for planyard's own locks and temporary names."""


class Sandbox(ABC):
    """One plan's private version of one resource.

    An `attempt` is a fresh folder in which a change is prepared, durably, and from which it is later loaded.
    """

    # Lower ranks commit first; what is hardest to undo goes last.
    rank: ClassVar[int] = 0

    def __init__(self, resource: Resource, site: Site) -> None:
        self.resource = resource
        self.site = site
        self.name = resource.name
        self.records = site.records / resource.name

    @property
    def identity(self) -> str:
        """The same for all plans whose applies could get in each other's way."""
        return self.resource.source

    @property
    def shelf(self) -> Path:
        """Where the plans on this source keep what they share."""
        return locks.named(self.site.home.bases, self.identity)

    def scratch(self) -> Path:
        """An empty folder for work that only looks. Not among the attempts, as an open journal may need those."""
        folder = self.records / "scratch"
        disk.remove(folder)
        folder.mkdir()
        return folder

    @abstractmethod
    def ref(self) -> SandboxRef: ...

    @abstractmethod
    def create(self) -> list[str]:
        """Copy the source; this is the origin. Returns warnings."""

    @abstractmethod
    def mark_start(self) -> None:
        """Take what is here now as the plan's start."""

    @abstractmethod
    def snapshot(self, name: str) -> None: ...

    @abstractmethod
    def has_work_since(self, name: str) -> bool:
        """Whether the sandbox holds work that the snapshot lacks."""

    @abstractmethod
    def diff(self, attempt: Path, *, patch: bool) -> Diff: ...

    @abstractmethod
    def prepare_restore(self, attempt: Path, present: str, target: str | None) -> None:
        """Save the snapshot `present`, and prepare to go from it to `target`, or to the start."""

    @abstractmethod
    def prepared_restore(self, attempt: Path) -> Change: ...

    @abstractmethod
    def prepare_apply(self, attempt: Path, message: str) -> Applied:
        """Take the snapshot `FROZEN` and merge it with the source, which does not change. Raises Conflict."""

    @abstractmethod
    def prepared_apply(self, attempt: Path) -> Change: ...

    def revive(self) -> None:  # noqa: B027
        """Bring back what does not outlast a restart of the machine."""

    def settle(self) -> None:  # noqa: B027
        """Remove from the source what an apply needed there until its outcome was recorded."""

    def clean_up(self) -> None:  # noqa: B027
        """Remove what the sandbox has outside the plan's folder, however far `create` came."""
