"""What a handler works with."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from planyard.config import Config
from planyard.plans.assignment import Assignment
from planyard.plans.records import Plan
from planyard.sandbox import locks
from planyard.sandbox.journal import Journal
from planyard.sandbox.manager import SandboxManager


@dataclass(frozen=True)
class Job:
    """`resumed` says that the journal is already written; `announce` publishes what has been logged."""

    work: Assignment
    sandboxes: SandboxManager
    journal: Journal
    config: Config
    resumed: bool
    announce: Callable[[], None]
    in_fleet: bool

    @property
    def plan(self) -> Plan:
        return self.work.plan

    @contextmanager
    def turn_for_commands(self, *, needed: bool) -> Iterator[None]:
        """For setups and gates. Raises Busy rather than wait, so that other workers stay free for cancels."""
        with ExitStack() as held:
            for slot in range(self.config.yard.setups if needed else 0):
                with suppress(locks.Busy):
                    held.enter_context(locks.hold(self.sandboxes.site.home.locks / f"setup-{slot}", inherit=False))
                    needed = False
                    break
            if needed:
                raise locks.Busy
            yield
