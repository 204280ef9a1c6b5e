"""Names in SQL. Both engines quote them alike."""

from collections.abc import Iterable


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def listed(columns: Iterable[str], alias: str = "") -> str:
    return ", ".join(f"{alias}.{quoted(column)}" if alias else quoted(column) for column in columns)


def matching(columns: Iterable[str], left: str, right: str) -> str:
    return " AND ".join(f"{left}.{quoted(column)} = {right}.{quoted(column)}" for column in columns)
