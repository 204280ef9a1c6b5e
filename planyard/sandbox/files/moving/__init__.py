"""Packs a sandbox of files for the store, and makes it again on another host."""
