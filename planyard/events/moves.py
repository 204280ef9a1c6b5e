"""Defines the values that describe a plan's move to another host."""

from datetime import datetime

from planyard.events.values import Value


class Move(Value):
    """A plan's last move between hosts."""

    from_host: str
    # Whether that host was lost. Any work after `checkpoint` has then stayed behind.
    host_lost: bool
    # The checkpoint that the sandboxes are made from. Null stands for the plan's start.
    checkpoint: str | None
    # Whether they are made instead from the work that a pending apply had frozen, so that it has lost nothing.
    frozen: bool = False
    at: datetime
    # Whether the sandboxes have been made on the new host.
    done: bool = False
    # Whether an apply must name a checkpoint in `expect`, as a move that nobody asked for may have dropped work.
    needs_expect: bool = False

    @property
    def point(self) -> str:
        """Say in words what the sandboxes are made from."""
        return f"checkpoint {self.checkpoint}" if self.checkpoint else "its start"


class KeptWork(Value):
    """Work that a host had beyond what a move carried. It is in the cancelled plan `plan`, or else in `path`."""

    host: str
    plan: str | None = None
    path: str | None = None
