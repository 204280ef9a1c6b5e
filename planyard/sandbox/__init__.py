"""Sandboxes: the manager that moves them together, and a strategy for each kind of source."""
