"""Sandboxes, checkpoints and all-or-nothing applies for fleets of agents."""

from planyard.errors import PlanyardError

__all__ = ["PlanyardError"]
__version__ = "0.1.0"
