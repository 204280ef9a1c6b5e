"""Gives sandboxes, checkpoints and all-or-nothing applies to fleets of agents.

The names in `__all__` are public, and nothing else in the package is.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from planyard.errors import (
    BadRequest,
    Cancelled,
    Conflict,
    GateFailed,
    MigrationFailed,
    NotFound,
    PlanyardError,
    Stuck,
    TimedOut,
    Unavailable,
    WrongState,
)

if TYPE_CHECKING:
    from planyard.client.asynchronous import AsyncPlan, AsyncYard
    from planyard.client.plan import Plan
    from planyard.client.rows import Column, RowChange, RowPage, TableRows
    from planyard.client.values import Captured, Change, Checkpoint, Commit, Diff, Environment, Event, Rename, Sandbox
    from planyard.client.yard import Yard

__all__ = [
    "AsyncPlan",
    "AsyncYard",
    "BadRequest",
    "Cancelled",
    "Captured",
    "Change",
    "Checkpoint",
    "Column",
    "Commit",
    "Conflict",
    "Diff",
    "Environment",
    "Event",
    "GateFailed",
    "MigrationFailed",
    "NotFound",
    "Plan",
    "PlanyardError",
    "Rename",
    "RowChange",
    "RowPage",
    "Sandbox",
    "Stuck",
    "TableRows",
    "TimedOut",
    "Unavailable",
    "WrongState",
    "Yard",
]
__version__ = "0.3.0"

if not TYPE_CHECKING:
    # The client's classes are loaded on first use, as the command line needs none of them to start.
    _MODULES = {"AsyncPlan": "asynchronous", "AsyncYard": "asynchronous", "Plan": "plan", "Yard": "yard"}
    _MODULES |= dict.fromkeys(("Column", "RowChange", "RowPage", "TableRows"), "rows")

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"planyard.client.{_MODULES.get(name, 'values')}"), name)
