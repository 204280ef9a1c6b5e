"""Sends a plan's frozen work to another host, and stands in for its worktree there."""
