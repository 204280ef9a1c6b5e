"""Reads plans from the state database."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import Field
from pydantic_core import from_json
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Executable,
    Select,
    Text,
    bindparam,
    cast,
    exists,
    func,
    select,
)

from planyard.drivers import registry
from planyard.errors import BadRequest, NotFound
from planyard.events.approvals import Approval
from planyard.events.moves import KeptWork, Move
from planyard.events.values import Applied, Checkpoint, Error, Pushed, Resource, SandboxRef, Value
from planyard.parts import Part, parse
from planyard.plans import search
from planyard.plans.activity import Agent, Progress
from planyard.plans.states import UNFINISHED, Cleanup, State
from planyard.plans.store import tables
from planyard.plans.store.tables import plans

IS_UNFINISHED = plans.c.state.in_(UNFINISHED) | (plans.c.cleanup == "pending")
IS_UNREACHABLE = exists().where(tables.hosts.c.name == plans.c.host, ~tables.hosts.c.live)
# These are fetched as text, since the drivers' own parsing would be a third of the time that a list takes.
_JSON = [column.name for column in plans.c if isinstance(column.type, JSON)]
_COLUMNS: dict[str, Any] = {column.name: cast(column, Text) if column.name in _JSON else column for column in plans.c}
_COLUMNS["unreachable"] = IS_UNREACHABLE.label("unreachable")
_ahead = tables.line.alias("ahead")
_PLACES = (
    select(tables.line.c.plan_id, func.count(_ahead.c.plan_id.distinct()))
    .join(_ahead, (_ahead.c.lane == tables.line.c.lane) & (_ahead.c.sequence <= tables.line.c.sequence))
    .group_by(tables.line.c.plan_id)
)


class _Queries(NamedTuple):
    """The queries that load some plans are one for their rows, and one for each list that a plan has."""

    rows: Executable
    labels: Executable
    checkpoints: Executable
    places: Executable

    @classmethod
    def of(cls, query: Select[Any], among: Callable[[Column[str]], ColumnElement[bool]]) -> "_Queries":
        label, saved = tables.labels.c, tables.checkpoints.c
        return cls(
            query.with_only_columns(*_COLUMNS.values()),
            select(label.plan_id, label.key, label.value).where(among(label.plan_id)),
            select(saved.plan_id, saved.number, saved.name, saved.created_at)
            .where(among(saved.plan_id))
            .order_by(saved.plan_id, saved.number),
            _PLACES.where(among(tables.line.c.plan_id)),
        )


# Here and elsewhere, statements that every request runs are built once, as that takes longer than running them.
_ONE = _Queries.of(select(plans).where(plans.c.id == bindparam("plan")), lambda key: key == bindparam("plan"))
_SEVERAL = _Queries.of(select(plans).where(plans.c.id.in_(bindparam("plans"))), lambda key: key.in_(bindparam("plans")))
_ID = select(plans.c.id).where(plans.c.id == bindparam("plan"))
_COUNT_UNFINISHED = select(func.count()).where(IS_UNFINISHED)


class Plan(Value):
    """A plan is one agent's piece of work, with a sandbox for each of its resources."""

    id: str
    state: State
    version: int
    title: str | None
    labels: dict[str, str]
    host: str
    # Whether its host is down.
    unreachable: bool = False
    sandboxes: dict[str, SandboxRef]
    ports: dict[str, int]
    created_at: datetime
    updated_at: datetime
    expires_at: datetime
    applied: dict[str, Applied] | None
    checkpoints: list[Checkpoint]
    error: Error | None
    cleanup: Cleanup | None
    retained_until: datetime | None
    retained_reason: str | None
    reverts: str | None
    parent: str | None = None
    forked_from: str | None = None
    # The ancestor that an applied child's work went into. It is null if the work went to the sources.
    applied_into: str | None = None
    agent: Agent | None = None
    progress: Progress | None = None
    # How many of its files and tables other unfinished plans change too. It is filled in only when plans are listed.
    overlaps: int = 0
    # Where its last push went, by resource.
    pushed: dict[str, Pushed] | None = None
    # Whether its work needs approval to reach the sources, as a worker last found, and the newest approval.
    needs_approval: bool = False
    approval: Approval | None = None
    # Its last move between hosts, and the work that its earlier hosts have kept because no move carried it.
    move: Move | None = None
    kept_work: list[KeptWork] = []
    # These three are filled in only when one plan is asked for. The first is the ancestor that an apply would go into.
    applies_into: str | None = None
    children: list[str] = []
    forks: list[str] = []
    # The plan that is about to revert it, or has. It too is filled in only when one plan is asked for.
    reverted_by: str | None = None
    # Its place in line while its apply is pending. The head of the line is 1.
    place: int | None = None
    # What its pending request waits for, in words. It is filled in only when one plan is asked for.
    waits_for: str | None = None
    # The fields from here on are the yard's own, and users do not see them. `base` names the plan's baseline.
    base: str | None = Field(exclude=True)
    abandoned: dict[str, Any] | None = Field(exclude=True)
    resources: list[Resource] = Field(exclude=True)
    number: int = Field(exclude=True)
    fence: int = Field(exclude=True)
    ttl: float = Field(exclude=True)
    moves: int = Field(default=0, exclude=True)

    @property
    def arriving(self) -> bool:
        """Whether it has been given to its host, which has not made its sandboxes yet."""
        return self.move is not None and not self.move.done

    @property
    def variables(self) -> dict[str, str]:
        """The variables that commands in the plan find in their environment."""
        variables = {"PLANYARD_PLAN": self.id} | {
            f"PLANYARD_PORT_{name}": str(port) for name, port in self.ports.items()
        }
        for resource in self.resources:
            ref = self.sandboxes[resource.name]
            variables[variable_for(resource.name)] = ref.path or _usable(ref.url, resource.source) or ""
            if resource.env:
                variables[resource.env] = ref.path or _usable(ref.url, resource.source, as_spelt=True) or ""
        return variables

    def shown(self, *, passwords: bool) -> "Plan":
        """Return the plan for a caller. Its URLs are stored without passwords, and get them back with `passwords`."""
        if not (passwords and any(ref.url for ref in self.sandboxes.values())):
            return self
        given = {resource.name: resource.source for resource in self.resources}
        refs = {
            name: ref.model_copy(update={"url": _usable(ref.url, given[name])}) for name, ref in self.sandboxes.items()
        }
        return self.model_copy(update={"sandboxes": refs})

    def commit_message(self, given: str | None) -> str:
        """Return the message that was given, or else the plan's title, or else a default."""
        return next(text for text in (given, self.title, f"Apply plan {self.id}") if text and text.strip())

    @property
    def next_checkpoint(self) -> str:
        """The id that the plan's next checkpoint will have. A fork counts on from the one that it was made from."""
        return f"c-{number_of(self.checkpoints[-1].id) + 1 if self.checkpoints else 1}"

    def parts(self, only: Iterable[str]) -> dict[str, Part]:
        """Read what `--only` names in the plan's sandboxes. Raises BadRequest."""
        paths = {name: ref.path for name, ref in self.sandboxes.items()}
        return parse(only, {each.name: paths.get(each.name) for each in self.resources})

    def checkpoint(self, wanted: str) -> Checkpoint:
        """Return the checkpoint with this id, or the newest with this name. Raises NotFound."""
        for checkpoint in reversed(self.checkpoints):
            if wanted in {checkpoint.id, checkpoint.name}:
                return checkpoint
        raise NotFound(f"there is no checkpoint {wanted!r}", hint=f"`planyard show {self.id}` lists the checkpoints")


def number_of(checkpoint: str) -> int:
    """Return the number in a checkpoint's id."""
    return int(checkpoint.removeprefix("c-"))


def _usable(url: str | None, source: str, *, as_spelt: bool = False) -> str | None:
    """Return a sandbox's URL with its secrets; `as_spelt`, also in the application's own spelling."""
    if not url or not (driver := registry.driver_of(source)):
        return url
    return driver.as_spelt(url, source) if as_spelt else driver.with_secrets(url, source)


def variable_for(resource: str) -> str:
    """Return the name of the environment variable that holds a resource's sandbox."""
    return "PLANYARD_RESOURCE_" + resource.upper().replace("-", "_")


def find(connection: Connection, plan: str) -> Plan | None:
    """Return the plan with this id, or None."""
    return _load(connection, _ONE, {"plan": plan}).get(plan)


def by_id(connection: Connection, ids: Collection[str]) -> dict[str, Plan]:
    """Return those of the plans that exist, by their ids."""
    return _load(connection, _SEVERAL, {"plans": list(ids)}) if ids else {}


def get(connection: Connection, plan: str) -> Plan:
    """Return the plan with this id. Raises NotFound."""
    if found := find(connection, plan):
        return found
    raise _unknown(plan)


def resolve(connection: Connection, typed: str) -> Plan:
    """Return the plan that a user means by an id, or by a unique prefix of a generated id. Raises NotFound."""
    return find(connection, typed) or get(connection, full_id(connection, typed))


def full_id(connection: Connection, typed: str) -> str:
    """Return the id that a user means by an id, or by a unique prefix of a generated id. Raises NotFound."""
    if connection.scalar(_ID, {"plan": typed}):
        return typed
    has_prefix = func.substr(plans.c.id, 1, len(typed)) == typed
    ids = connection.scalars(select(plans.c.id).where(has_prefix, plans.c.generated).limit(4)).all() if typed else []
    if len(ids) > 1:
        raise BadRequest(f"{typed!r} begins several plans' ids, such as {', '.join(ids)}", hint="type more of it")
    if not ids:
        raise _unknown(typed)
    return str(ids[0])


def _unknown(plan: str) -> NotFound:
    return NotFound(f"there is no plan {plan!r}", hint="`planyard list` shows the plans")


@dataclass(frozen=True)
class Selection:
    """A selection takes the plans that are in any of the `states`, have all of the `labels`, and match `words`."""

    states: Collection[str] = ()
    labels: Sequence[tuple[str, str]] = ()
    host: str | None = None
    newest_first: bool = False
    # The ids of the only plans that the caller may see.
    among: Collection[str] | None = None
    words: str = ""
    # Whether to take only the unfinished plans whose host is down.
    unreachable: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        """Return what a row of the table `plans` must meet to be selected."""
        found, label = search.conditions(self.words), tables.labels.alias().c
        if self.states:
            found.append(plans.c.state.in_(self.states))
        if self.among is not None:
            found.append(plans.c.id.in_(list(self.among)))
        if self.host is not None:
            found.append(plans.c.host == self.host)
        if self.unreachable:
            found.append(IS_UNREACHABLE & IS_UNFINISHED)
        for key, value in self.labels:
            found.append(exists().where(label.plan_id == plans.c.id, label.key == key, label.value == value))
        return found


def matching(connection: Connection, wanted: Selection, after: int, limit: int) -> list[Plan]:
    """Return a page of the selected plans. `after` is the number of the last plan of the page before, or 0."""
    number = plans.c.number
    query = select(plans).where(*wanted.conditions()).limit(limit)
    query = query.order_by(number.desc() if wanted.newest_first else number)
    if after:
        query = query.where(number < after if wanted.newest_first else number > after)
    # For many plans, selecting their ids again is quicker than sending them back one by one.
    ids = query.with_only_columns(plans.c.id)
    return list(_load(connection, _Queries.of(query, lambda key: key.in_(ids)), {}).values())


def count_unfinished(connection: Connection) -> int:
    return connection.execute(_COUNT_UNFINISHED).scalar_one()


def load(connection: Connection, query: Select[Any]) -> list[Plan]:
    """Return the plans that a query of the table `plans` selects, in its order."""
    ids = connection.scalars(query.with_only_columns(plans.c.id)).all()
    found = by_id(connection, ids)
    return [found[plan] for plan in ids]


def _load(connection: Connection, queries: _Queries, given: dict[str, Any]) -> dict[str, Plan]:
    found: dict[str, dict[str, Any]] = {}
    for row in connection.execute(queries.rows, given).all():
        fields: dict[str, Any] = dict(zip(_COLUMNS, row, strict=True), labels={}, checkpoints=[])
        for name in _JSON:
            fields[name] = fields[name] and _parsed(fields[name])
        found[fields["id"]] = fields
    if not found:
        return {}
    for plan, key, value in connection.execute(queries.labels, given).all():
        found[plan]["labels"][key] = value
    for plan, number, name, created_at in connection.execute(queries.checkpoints, given).all():
        found[plan]["checkpoints"].append({"id": f"c-{number}", "name": name, "created_at": created_at})
    if applying := {plan for plan, fields in found.items() if fields["state"] == "applying"}:
        for plan, place in connection.execute(queries.places, given).all():
            found[plan]["place"] = place if plan in applying else None
    return {plan: Plan.model_validate(fields) for plan, fields in found.items()}


def _parsed(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:  # a name that is not UTF-8, spelt with half a surrogate pair
        return json.loads(text)
