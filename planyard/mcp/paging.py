"""Cuts a diff into pages that fit a model's context."""

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import asdict

from pydantic import BaseModel, Field

from planyard import BadRequest, Diff

PAGE_CHARACTERS = 16_000
LEFT_OUT_SHOWN = 20
# About what a change takes as JSON, besides its path and patch.
_OVERHEAD = 160
_CURSOR = re.compile(r"(\w+)-(\d{1,9})-(\d{1,9})")


class Change(BaseModel):
    """A file, a table's rows or a part of a schema."""

    resource: str
    path: str
    kind: str
    insertions: int | None
    deletions: int | None
    patch: str | None = Field(description="Only a note if it is binary or too large. Null if not asked for.")
    continues: bool = Field(default=False, description="The rest of this patch is on the next page.")


class Page(BaseModel):
    """A part of what an apply would carry over."""

    changes: list[Change]
    total: int = Field(description="The number of changes on all pages.")
    left_out: dict[str, list[str]] = Field(description="By resource, the first paths that an apply leaves out.")
    next_cursor: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")


def page(diffs: Mapping[str, Diff], under: str, cursor: str | None) -> Page:
    wanted = posixpath.normpath(under)
    if wanted.startswith("/") and wanted.strip("/"):
        # It would match nothing, which reads as a file with no changes.
        raise BadRequest(f"{under!r} is an absolute path", hint="give it from the sandbox's root")
    changes = [
        Change(resource=resource, **asdict(change))
        for resource, diff in diffs.items()
        for change in diff.changes
        if _concerns(change.path, wanted)
    ]
    version = hashlib.sha256(repr(changes).encode()).hexdigest()[:8]
    index, offset = _place(cursor, version) if cursor else (0, 0)
    shown: list[Change] = []
    room = PAGE_CHARACTERS
    while index < len(changes):
        change = changes[index]
        rest = change.patch and change.patch[offset:]
        room -= _OVERHEAD + len(change.path)
        if len(rest or "") > room:
            if not shown and rest:
                room = max(room, _OVERHEAD)
                piece = rest[: rest.rfind("\n", 0, room) + 1 or room]
                shown.append(change.model_copy(update={"patch": piece, "continues": True}))
                offset += len(piece)
            if shown:
                break
        shown.append(change.model_copy(update={"patch": rest}))
        room -= len(rest or "")
        index, offset = index + 1, 0
    return Page(
        changes=shown,
        total=len(changes),
        left_out={name: diff.left_out[:LEFT_OUT_SHOWN] for name, diff in diffs.items() if diff.left_out},
        next_cursor=f"{version}-{index}-{offset}" if index < len(changes) else None,
    )


def _concerns(path: str, wanted: str) -> bool:
    is_table = path in {f"rows of {wanted}", f"table {wanted}"}
    return wanted in {".", "/"} or is_table or f"{path}/".startswith(f"{wanted}/")


def _place(cursor: str, version: str) -> tuple[int, int]:
    found = _CURSOR.fullmatch(cursor)
    if not found or found[1] != version:
        raise BadRequest(
            "the cursor is of another diff: the sandboxes or the arguments have changed since",
            hint="call `diff` again without a cursor",
        )
    return int(found[2]), int(found[3])
