"""What a handler works with."""

from collections.abc import Callable
from dataclasses import dataclass

from planyard.config import Config
from planyard.events.values import Error
from planyard.plans.records import Plan
from planyard.sandbox.journal import Journal
from planyard.sandbox.manager import SandboxManager


@dataclass(frozen=True)
class Job:
    """`check_wanted` raises Cancelled once the plan is; `resumed` says that the journal is already written."""

    plan: Plan
    sandboxes: SandboxManager
    journal: Journal
    config: Config
    check_wanted: Callable[[], None]
    resumed: bool
    previous_error: Callable[[], Error | None]
