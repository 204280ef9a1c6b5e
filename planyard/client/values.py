"""What the Python client returns."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from planyard.client.transport import Json
from planyard.errors import PlanyardError


@dataclass(frozen=True)
class Sandbox:
    """A `path` to work in, or a `url` to connect to."""

    strategy: str
    source: str
    path: Path | None
    url: str | None = field(repr=False)
    branch: str | None

    @classmethod
    def _read(cls, given: Json) -> Self:
        return cls(**_known(cls, given | {"path": given["path"] and Path(given["path"])}))


@dataclass(frozen=True)
class Checkpoint:
    """A saved state of all of a plan's sandboxes."""

    id: str
    name: str | None
    created_at: datetime

    @classmethod
    def _read(cls, given: Json) -> Self:
        return cls(given["id"], given["name"], datetime.fromisoformat(given["created_at"]))


@dataclass(frozen=True)
class Change:
    """A file, a table's rows or a part of a schema that is `added`, `modified` or `deleted`."""

    path: str
    kind: str
    insertions: int | None
    deletions: int | None
    patch: str | None


@dataclass(frozen=True)
class Diff:
    """What an apply carries to one source, and the first of the paths that it leaves out."""

    changes: list[Change]
    left_out: list[str]
    left_out_count: int

    @classmethod
    def _read(cls, given: Json) -> Self:
        return cls(**_known(cls, given | {"changes": [Change(**_known(Change, each)) for each in given["changes"]]}))


@dataclass(frozen=True)
class Environment:
    """What a command needs to run in a plan. A container must have `mounts` at the same paths."""

    directory: Path | None
    variables: dict[str, str] = field(repr=False)
    mounts: list[Path]

    @classmethod
    def _read(cls, given: Json) -> Self:
        return cls(given["directory"] and Path(given["directory"]), given["variables"], [*map(Path, given["mounts"])])


@dataclass(frozen=True)
class Event:
    """An entry of the yard's log. `subject` is its plan's id."""

    sequence: int
    id: str
    type: str
    subject: str | None
    time: datetime
    causationid: str | None
    authid: str | None
    data: dict[str, Any]

    @property
    def error(self) -> PlanyardError | None:
        return PlanyardError.from_json(self.data["error"]) if self.data.get("error") else None

    @classmethod
    def _read(cls, given: Json) -> Self:
        parsed = {"sequence": int(given["sequence"]), "time": datetime.fromisoformat(given["time"])}
        return cls(**_known(cls, given | parsed))


def _known(kind: type, given: Json) -> Json:
    """Fields from a newer yard are left out."""
    return {each.name: given.get(each.name) for each in fields(kind)}
