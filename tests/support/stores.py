"""Stores for a fleet's config."""


def folder_store(path):
    """The `[store]` table of a new folder, for `RunningFleet(..., store=...)`."""
    path.mkdir(parents=True, exist_ok=True)
    return f'[store]\nurl = "file://{path}"\n'
