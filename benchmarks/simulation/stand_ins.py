"""A strategy that does no work, so that all else in a fleet can be measured.

Its source is a file that lists the plans which have landed. Each step writes one small record at most.
"""

from dataclasses import dataclass
from pathlib import Path

from planyard.drivers.interface import Driver, Source, Strategy
from planyard.events.values import Applied, Diff, SandboxRef
from planyard.sandbox.capabilities import Stackable
from planyard.sandbox.host_driver import HostDriver
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.portable import Movable, Sendable

PREFIX = "stand-in://"


def install(folder):
    """Write the entry point by which a Python with this folder on its path finds the driver."""
    (about := folder / "stand_ins-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: stand-ins\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[planyard.drivers]\nstand_in = {__name__}:StandInDriver\n")
    return folder


class StandInDriver(Driver):
    strategies = (Strategy("stand_in"),)
    on_host = f"{__name__}:StandIns"

    def recognises(self, address):
        return address.startswith(PREFIX)

    def examine(self, address):
        return Source(address, "work", ("stand_in",))


class StandIns(HostDriver):
    def sandbox(self, resource, site):
        return StandIn(resource, site)


class StandIn(Stackable, Movable, Sendable):
    @property
    def source(self):
        return Path(self.resource.source.removeprefix(PREFIX))

    def ref(self):
        return SandboxRef(strategy=self.resource.strategy, source=self.resource.source, path=str(self.place))

    def create(self):
        self.place.mkdir(exist_ok=True)
        return []

    def snapshot(self, name):
        """There is nothing to save."""

    def has_work_since(self, name):
        return name != FROZEN

    def froze_as(self, _name):
        return False

    def diff(self, _attempt, **_):
        return Diff(changes=[])

    def prepare_restore(self, *_):
        raise NotImplementedError("these agents ask for no rollback and no move")

    prepared_restore = unpack_saved = prepare_restore

    def prepare_apply(self, attempt, _message):
        (attempt / "plans").write_text(f"{self.site.plan}\n")
        return Applied(added=1)

    def prepared_apply(self, attempt):
        return Appending(self.source, (attempt / "plans").read_text())

    def stack(self):
        return ListOfPlans(self.source)

    def pack_saved(self, checkpoints):
        return {name: f"{self.site.plan} {name}".encode() for name in checkpoints}

    def pack_frozen(self):
        return self.pack_saved([FROZEN])

    def unpack_frozen(self, parcel):
        assert (parcel / FROZEN).read_text() == f"{self.site.plan} {FROZEN}"


class ListOfPlans:
    def __init__(self, source):
        self._source, self._plans = source, []
        self.source_version = str(source.stat().st_size)

    def add(self, count, sandbox, _message):
        self._plans[count:] = [sandbox.site.plan]

    def has_moved(self):
        return self.source_version != str(self._source.stat().st_size)

    def changes_anything(self, count):
        return bool(count)

    def changed_paths(self, _count):
        return ()

    def lay_out(self, _count, throwaway):
        throwaway.create()
        return throwaway.ref()

    def prepare(self, count, attempt):
        (attempt / "plans").write_text("".join(f"{plan}\n" for plan in self._plans[:count]))
        return [Applied(added=1)] * count


@dataclass(frozen=True)
class Appending:
    source: Path
    lines: str

    def commit(self):
        with self.source.open("a") as source:
            source.write(self.lines)

    def undo(self):
        raise NotImplementedError("no stand-in refuses")

    abandon = undo
