"""Packs a git sandbox for the store, and makes it again in another host's repository."""
