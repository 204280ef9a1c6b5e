"""Defines the values that events and plans are made of."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from planyard.drivers import registry
from planyard.errors import PlanyardError, readable
from planyard.events import extent
from planyard.events.rows import Column, RowChange

ChangeKind = Literal["added", "modified", "deleted"]
Side = Literal["source", "plan"]
ReasonLeftOut = Literal["ignored", "empty_folder", "included", "excluded", "installed", "database"]


class Value(BaseModel):
    """An immutable model. Fields from a newer yard are ignored."""

    model_config = ConfigDict(frozen=True)


class Copying(Value):
    """How a scratch copy of a database is made, where that is not a whole and fresh one."""

    # The tables that keep their rows, besides the migration tools' history. None stands for all.
    tables: tuple[str, ...] | None = None
    # How old a shared copy may be, for the scratch copy to be made from it.
    seconds: float = 0
    # Whether the copy for a gate and for the rehearsal of `migrate` is made in this way too.
    for_gates: bool = True


class Resource(Value):
    """A resource as a plan was opened with it. Its source may hold a password, so it goes into no event."""

    name: str
    source: str
    strategy: str
    branch: str | None = None
    configured_as: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    env: str | None = None
    apply: bool = True
    # Whether an apply runs the config's `migrate` on the source. The sandbox is then a scratch copy: `apply` is False.
    migrates: bool = False
    # Whether a SQLite sandbox counts its ids in a range of its own. None stands for "if another plan is open".
    id_ranges: bool | None = None
    copying: Copying | None = None
    # Whether the plan begins with the uncommitted work of the source's checkout.
    dirty: bool = False
    # The SQLite files in this resource that are resources of the plan themselves: each one's path, and its name.
    databases: dict[str, str] = {}
    # What the config said at the open. A plan stays confined, and its network closed, whatever it says later.
    confine: bool = False
    network: bool = True

    def copying_for(self, *, gate: bool) -> Copying | None:
        """Say how the plan's own copy, or else a gate's, is made. None stands for a whole and fresh one."""
        return self.copying if self.copying and (self.copying.for_gates or not gate) else None

    def into_parent(self) -> "Resource":
        """Return this resource as it goes into an ancestor, where a scratch copy lands too, unless it is migrated."""
        return self.model_copy(update={"apply": not self.migrates})

    def writable(self) -> "Resource":
        """Return this resource with a strategy whose sandbox planyard itself can fill."""
        return self.model_copy(update={"strategy": registry.strategy(self.strategy).writable_instead or self.strategy})


class SandboxRef(Value):
    """Where a sandbox is. Passwords are hidden."""

    # An installed driver can add to these.
    strategy: str = Field(
        examples=list(dict.fromkeys(one.name for each in registry.BUILT_IN for one in each.strategies))
    )
    source: str
    path: str | None = None
    url: str | None = None
    branch: str | None = None


class Checkpoint(Value):
    """A saved state of all of a plan's sandboxes."""

    id: str
    name: str | None
    created_at: datetime


class Error(Value):
    """A `PlanyardError` as data."""

    code: str
    message: str
    hint: str | None = None
    resource: str | None = None
    rolled_back: list[str] = []
    conflicts: list[dict[str, Any]] = []
    conflict_count: int = 0

    @classmethod
    def of(cls, error: PlanyardError) -> "Error":
        return cls.model_validate(error.to_json())

    def about(self, plan: str, what: str) -> "Error":
        """Return this error with the plan's id in its message, and in a hint that could only call it PLAN."""
        hint = self.hint and self.hint.replace("planyard refresh PLAN", f"planyard refresh {plan}")
        return self.model_copy(update={"message": f"plan {plan} {what}: {self.message}", "hint": hint})

    def exception(self) -> PlanyardError:
        return PlanyardError.from_json(self.model_dump())


class LeftOut(Value):
    """What a plan changed and an apply does not carry."""

    left_out: list[str] = []
    left_out_count: int = 0

    @staticmethod
    def listing(paths: Iterable[bytes]) -> dict[str, Any]:
        """Return this model's fields for these paths: the first of them in order, and their count."""
        ordered = sorted(paths)
        listed = ordered[: extent.current().left_out_paths]
        return {"left_out": [readable(path) for path in listed], "left_out_count": len(ordered)}


class RowCounts(Value):
    """What changed in one table."""

    added: int
    changed: int
    removed: int


class SchemaChange(Value):
    """A part of a schema that a `migrate` changed. `patch` is None once there is too much text."""

    path: str
    kind: ChangeKind
    insertions: int | None = None
    deletions: int | None = None
    patch: str | None = None


class Applied(LeftOut):
    """What an apply changed in one source."""

    added: int = 0
    modified: int = 0
    deleted: int = 0
    branch: str | None = None
    before: str | None = None
    after: str | None = None
    tables: dict[str, RowCounts] = {}
    schema_changes: list[str] = []
    # Whether the config's `migrate` changed this database, be it only its rows.
    migrated: bool = False
    migration: list[SchemaChange] = []
    warnings: list[str] = []
    # A note of the plan's changes that the source had already, and which a revert leaves. It is in no event or answer.
    already_made: SkipJsonSchema[str | None] = Field(default=None, exclude=True)

    def stored(self) -> dict[str, Any]:
        """Return this value as the journal and the plan's row keep it, with the note that only the yard reads."""
        return self.model_dump(mode="json") | ({"already_made": self.already_made} if self.already_made else {})


class Pushed(Value):
    """Where a plan's git work was published."""

    remote: str
    branch: str
    commit: str
    warnings: list[str] = []


class Rename(Value):
    """How a renamed file differs from the one at its old path."""

    old_path: str
    insertions: int | None = None
    deletions: int | None = None
    patch: str | None = None
    cut_short: bool = False


class Difference(Value):
    """One changed thing. Lines are not counted in binary or large files.

    A renamed file is two of these: its old path is deleted and has `renamed_to`, its new one is added and has `rename`.
    """

    path: str
    kind: ChangeKind
    insertions: int | None = None
    deletions: int | None = None
    patch: str | None = None
    table: str | None = None
    rows: RowCounts | None = None
    columns: list[Column] | None = None
    # The columns by which old and new rows were paired.
    key: list[str] | None = None
    # The first rows of each kind. `more_rows` is true if the pages of rows have more of them, or more of a value.
    row_changes: list[RowChange] | None = None
    more_rows: bool = False
    # In octal, as git writes them: 100755 is an executable file, 120000 a link and 160000 a submodule.
    old_mode: str | None = None
    new_mode: str | None = None
    # A file's size in bytes.
    old_size: int | None = None
    new_size: int | None = None
    # Where a link points, or a submodule's commit.
    old_target: str | None = None
    new_target: str | None = None
    binary: bool = False
    # True if `diff --whole` may show more of this change.
    cut_short: bool = False
    # If digests were asked for and this change is not shown in full, a name for all of it, which any edit changes.
    digest: str | None = None
    renamed_to: str | None = None
    rename: Rename | None = None


class Commit(Value):
    """A commit that an agent made, and that an apply adds to the branch as it is."""

    id: str
    author: str
    subject: str


class Diff(LeftOut):
    """What an apply would carry to one source."""

    changes: list[Difference]
    # Oldest first.
    commits: list[Commit] = []
    # Files that those commits add to the branch's history, though the final result does not have them.
    only_in_commits: list[Difference] = []
    # Why each path in `left_out` is.
    left_out_reasons: dict[str, ReasonLeftOut] = {}
    warnings: list[str] = []
