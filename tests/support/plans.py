"""Plans without a server: `SandboxManager`, driven directly."""

from pathlib import Path

from planyard.events.values import Resource
from planyard.home import Home
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.strategy import Site


class Killed(BaseException):
    """Stands for the death of the process."""


class MemoryJournal:
    """`on_begin` holds what happens between prepare and commit, one function for each try."""

    def __init__(self):
        self.entry = None
        self.on_begin = []

    def read(self):
        return self.entry

    def begin(self, entry, _identities):
        self.entry = entry
        if self.on_begin:
            self.on_begin.pop(0)()

    def rewrite(self, entry):
        self.entry = entry

    def close(self):
        self.entry = None

    def check_unclaimed(self, _identities):
        pass


def die():
    raise Killed


def resource(source, strategy, name="code", **settings):
    return Resource(name=name, source=str(source), strategy=strategy, **settings)


class Plan:
    """Each step gets a new manager, as it does in a worker."""

    def __init__(self, home, *resources, plan="p-1", disk_limit=1 << 30):
        self.site = Site(Home(Path(home)), plan, disk_limit)
        for folder in (self.site.home.locks, self.site.home.bases, self.site.home.plans):
            folder.mkdir(parents=True, exist_ok=True)
        self.resources = resources
        self.journal = MemoryJournal()
        self.warnings = []
        self._checkpoints = 0

    @property
    def manager(self):
        return SandboxManager(self.site, self.resources)

    @property
    def path(self):
        return self.path_of(self.resources[0].name)

    def path_of(self, name):
        return self.site.sandboxes / name

    def open(self, setup=None):
        manager = self.manager
        self.warnings = manager.create_all(self.journal)
        if setup:
            setup(self)
        manager.start_all()
        return self

    def checkpoint(self):
        self.manager.checkpoint_all(name := self._next_checkpoint())
        return name

    def rollback(self, target=None):
        """Returns the checkpoint that undoes it."""
        self.manager.rollback_all(self.journal, present := self._next_checkpoint(), target)
        self.journal.close()
        return present

    def diff(self):
        return self.manager.diff_all(patch=True)[self.resources[0].name]

    def apply(self):
        """Returns what changed in the first resource."""
        applied = self.manager.commit_all(self.journal, "Do the work")
        self.journal.close()
        return applied[self.resources[0].name]

    def prepared(self):
        """The first resource's part of an apply whose worker died once the journal was written."""
        self.journal.on_begin = [die]
        try:
            self.apply()
        except Killed:
            sandbox = self.manager.sandboxes[0]
            return sandbox.prepared_apply(sandbox.records / "attempts" / self.journal.entry.attempt)
        raise AssertionError("the journal was not begun")

    def _next_checkpoint(self):
        self._checkpoints += 1
        return f"c-{self._checkpoints}"


def conflicts(raised):
    """The paths and kinds in what `pytest.raises` caught."""
    return {conflict["path"]: conflict["kind"] for conflict in raised.value.conflicts}
