"""Defines the errors. The CLI, the HTTP API and the events all show the same error object."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

CONFLICTS_LISTED = 100

_BY_CODE: dict[str, type["PlanyardError"]] = {}


class PlanyardError(Exception):
    """The root of all errors.

    It has a stable `code`, a message that names the thing, and a `hint` that names the way out.
    """

    code = "failed"
    exit_status: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):  # a class that only inherits a code does not stand for it
            _BY_CODE.setdefault(cls.code, cls)

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        resource: str | None = None,
        conflicts: Iterable[Mapping[str, Any]] = (),
        conflict_count: int | None = None,
    ) -> None:
        super().__init__(message)
        found = [dict(conflict) for conflict in conflicts]
        self.message = message
        self.hint = hint
        self.resource = resource
        self.rolled_back: list[str] = []
        # The id of the plan that the error is about. Only the Python client sets it.
        self.plan: str | None = None
        self.conflicts = found[:CONFLICTS_LISTED]
        self.conflict_count = len(found) if conflict_count is None else conflict_count

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": readable(self.message),
            "hint": self.hint and readable(self.hint),
            "resource": self.resource,
            "rolled_back": self.rolled_back,
            "conflicts": self.conflicts,
            "conflict_count": self.conflict_count,
        }

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "PlanyardError":
        """Rebuild the error that `to_json` described. An unknown code, from a newer yard, is kept on the root class."""
        error = _BY_CODE.get(fields["code"], PlanyardError)(
            fields["message"],
            hint=fields.get("hint"),
            resource=fields.get("resource"),
            conflicts=fields.get("conflicts", ()),
            conflict_count=fields.get("conflict_count"),
        )
        error.code = fields["code"]
        error.rolled_back = list(fields.get("rolled_back", ()))
        return error


def readable(name: bytes | str) -> str:
    """Return text that JSON can carry: a file name's bytes that are not UTF-8 become backslash escapes."""
    try:
        raw = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    except UnicodeEncodeError:  # half a surrogate pair, which JSON can spell and no file name can
        raw = str(name).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")


class AlreadyDone(PlanyardError):
    """What was asked for is the case already."""

    code = "already_done"
    exit_status = 0


class Unavailable(PlanyardError):
    """The yard, or a server that it needs, does not answer."""

    code = "unavailable"


class StoreFailed(Unavailable):
    """The store of `[store] url` is away, refuses, is full, or has lost something."""


class TimedOut(PlanyardError):
    """The caller stopped waiting; the request goes on."""

    code = "timed_out"


class SetupFailed(PlanyardError):
    """A resource's `setup` command failed."""

    code = "setup_failed"


class Unsupported(PlanyardError):
    """The plan holds something that planyard cannot carry."""

    code = "unsupported"


class LimitExceeded(PlanyardError):
    """A stated limit was passed."""

    code = "limit_exceeded"


class SourceMoved(PlanyardError):
    """Someone wrote between prepare and commit; preparing again may succeed."""

    code = "source_moved"


class Stalled(SourceMoved):
    """A worker stood still for so long that it lost its locks on a source. The request is tried again."""


class BusinessRuleViolation(PlanyardError):
    """A rollback could not restore every sandbox, so it restored none."""

    code = "business_rule_violation"


class CleanupIncomplete(PlanyardError):
    """Something of an ended plan could not be removed yet."""

    code = "cleanup_failed"


class BadRequest(PlanyardError):
    """The request makes no sense as written."""

    code = "bad_request"
    exit_status = 2


class BadConfig(BadRequest):
    """The config cannot be used."""

    code = "bad_config"


class Untrusted(BadConfig):
    """A project's config is new, has changed or has been deleted, and its owner has not trusted that."""

    code = "untrusted"


class BadSource(BadRequest):
    """No sandbox can be made of this source."""

    code = "bad_source"


class NotFound(BadRequest):
    """There is no such plan, checkpoint or resource."""

    code = "not_found"


class Unauthorized(BadRequest):
    """The request has no token that the yard knows."""

    code = "unauthorized"


class Forbidden(BadRequest):
    """The token's scope does not cover the request."""

    code = "forbidden"


class Conflict(PlanyardError):
    """The plan and a source changed the same thing."""

    code = "conflict"
    exit_status = 3


class WrongState(PlanyardError):
    """The plan cannot do that in its present state."""

    code = "wrong_state"
    exit_status = 4


class Cancelled(WrongState):
    """The plan is cancelled."""

    code = "cancelled"


class CommandRunning(WrongState):
    """A command is still running under `exec`."""

    code = "command_running"


class ResourceBlocked(WrongState):
    """Another plan is stuck on one of this plan's resources."""

    code = "resource_blocked"


class NotAsReviewed(WrongState):
    """The sandboxes differ from the checkpoint that an apply was told to expect."""

    code = "not_as_reviewed"


class NotApproved(WrongState):
    """The config asks for approval, and the plan's work has none or is not what was approved."""

    code = "not_approved"


class GateFailed(PlanyardError):
    """A resource's `gate` refused what would land."""

    code = "gate_failed"
    exit_status = 5


class SourceBroken(GateFailed):
    """The gate fails on the source as it is, and the plan does not mend that."""

    code = "source_broken"


class MigrationFailed(PlanyardError):
    """A database's `migrate` command failed, on a copy or on the source."""

    code = "migration_failed"
    exit_status = 5


class Stuck(PlanyardError):
    """An operation can neither finish nor be undone until a person removes the obstacle."""

    code = "stuck"
    exit_status = 6


class Abandoned(PlanyardError):
    """A person gave up a stuck operation, so something is left partly changed."""

    code = "abandoned"
    exit_status = 6


class CommandFailed(PlanyardError):
    """The command under `run` failed."""

    code = "command_failed"
    exit_status = 7
