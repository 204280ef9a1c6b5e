"""The `overlay` strategy."""
