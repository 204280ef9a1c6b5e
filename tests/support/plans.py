"""Plans without a server: `SandboxManager`, driven directly."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from planyard.events.values import Resource
from planyard.home import Home
from planyard.landing.batch import Member
from planyard.landing.land import land, resume
from planyard.plans.queue.assignment import StartOver
from planyard.sandbox import children, opening, pushing, refreshing, reverts
from planyard.sandbox.host.site import Site
from planyard.sandbox.manager import SandboxManager
from planyard.workers.upkeep import purging


class Killed(BaseException):
    """Stands for the death of the process."""


class MemoryJournal:
    """`on_begin` holds what happens between prepare and commit, one function for each try."""

    def __init__(self):
        self.entry = None
        self.on_begin = []

    def read(self):
        return self.entry

    def send_attempt(self, _attempt):
        return None

    def begin(self, entry, _identities):
        self.entry = entry
        if self.on_begin:
            self.on_begin.pop(0)()

    def rewrite(self, entry):
        self.entry = entry

    def check_ours(self):
        pass

    def note_sent(self, _resource, *, is_sent):
        pass

    def close(self):
        self.entry = None

    def holding(self, _identities, *, shared):
        return nullcontext(shared)

    def check_unclaimed(self, _identities):
        pass


class MemoryCollector:
    """Stands in for the line, with these frozen plans behind the leader."""

    def __init__(self, members=()):
        self.waiting = list(members)
        self.refused = {}

    def collect(self):
        members, self.waiting = self.waiting, []
        return members

    def refuse(self, errors):
        self.refused |= errors

    def save_destination(self):
        return {}


def land_together(leader, *others):
    """Lands plans as one batch, with no gate. Returns the journal's entry, and leaves the journal open."""
    return land(leader.freeze(), MemoryCollector(plan.freeze() for plan in others), None, leader.journal)


def die():
    raise Killed


def resource(source, strategy, name="code", **settings):
    return Resource(name=name, source=str(source), strategy=strategy, **settings)


class Plan:
    """Each step gets a new manager, as it does in a worker."""

    def __init__(self, home, *resources, plan="p-1", disk_limit=1 << 30):
        self.site = Site(Home(Path(home)), plan, disk_limit)
        for folder in ("locks", "bases", "plans", "landed", "pool", "trash"):
            getattr(self.site.home, folder).mkdir(parents=True, exist_ok=True)
        self.resources = resources
        self.journal = MemoryJournal()
        self.warnings = []
        self.applied = None
        # For a child, the ancestor that it is aimed at.
        self.into = None
        self._bases = {None: None}

    @property
    def manager(self):
        return SandboxManager(self.site, self.resources, self.into and self.into.manager)

    @property
    def path(self):
        return self.path_of(self.resources[0].name)

    def path_of(self, name):
        return self.site.sandboxes / name

    def open(self, setup=None, reverting=None):
        manager = self.manager
        kept = reverts.of(manager, reverting.site.plan, reverting.applied) if reverting else {}
        self.warnings = opening.create_all(manager, self.journal, kept)
        if setup:
            setup(self)
        self.warnings += opening.start_all(manager, kept, was_set_up=bool(setup))
        return self

    def child(self, plan="p-child"):
        """A new plan, open, that starts from this one as it is and is aimed at it."""
        child = Plan(self.site.home.path, *self.resources, plan=plan, disk_limit=self.site.disk_limit)
        child.into = self
        children.nest(self.manager, self.checkpoint(), child.site, child.resources)
        return child

    def checkpoint(self):
        self.manager.checkpoint_all(name := self._next_checkpoint())
        return name

    def rollback(self, target=None):
        """Returns the checkpoint that undoes it."""
        self.manager.rollback_all(self.journal, present := self._next_checkpoint(), target)
        self.journal.close()
        self.site = replace(self.site, baseline=self._bases[target])
        return present

    def refresh(self, prefer=None, reset=()):
        """Returns the paths and kinds of the conflicts that it leaves. Its checkpoint is `site.baseline`."""
        present = list(self._bases)[-1] if self.journal.entry else self._next_checkpoint()
        left = refreshing.refresh_all(self.manager, self.journal, present, prefer, reset)
        self.journal.close()
        self.site = replace(self.site, baseline=present)
        return {conflict["path"]: conflict["kind"] for conflict in left.conflicts} if left else {}

    def push(self, remote=None, branch=None, expected=None):
        return pushing.push_all(self.manager, remote, branch, "Do the work", expected=expected)[self.resources[0].name]

    def freeze(self, expected=None):
        manager = self.manager
        return Member(manager, "Do the work", manager.freeze_all(expected))

    def end(self):
        """The clean-up after an apply."""
        self.manager.finish_apply_all()
        reverts.keep(self.manager, self.applied)
        self.clean_up()

    def clean_up(self, keeping=timedelta(days=1)):
        """With what follows it in the background. Checkouts stay in the pool for `keeping`."""
        self.manager.cleanup_all()
        assert purging.collect(self.site.home, keeping, dry_run=False)[1] == []

    def landed_diff(self):
        return reverts.diff(self.manager, self.applied, patch=True)[self.resources[0].name]

    def revert(self, plan="p-revert", setup=None):
        """A new plan, open, with the inverse changes of this one, which has ended."""
        resources = [each.writable() for each in self.resources]
        return Plan(self.site.home.path, *resources, plan=plan).open(setup, reverting=self)

    def diff(self):
        return self.manager.diff_all(patch=True)[self.resources[0].name]

    def apply(self, expected=None):
        """Returns what changed in the first resource."""
        entry = None
        if self.journal.read():
            with suppress(StartOver):
                entry = resume(self.manager, self.journal)
        self.applied = (entry or land(self.freeze(expected), MemoryCollector(), None, self.journal)).applied
        self.journal.close()
        return self.applied[self.resources[0].name]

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
        name = f"c-{len(self._bases)}"
        self._bases[name] = self.site.baseline
        return name


def conflicts(raised):
    """The paths and kinds in what `pytest.raises` caught."""
    return {conflict["path"]: conflict["kind"] for conflict in raised.value.conflicts}
