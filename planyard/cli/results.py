"""Waits for requests on the user's behalf, and tells how each ended."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from planyard.cli import terminal
from planyard.client import moves, outcome_warnings, waiting
from planyard.client.connection import Connection
from planyard.client.waiting import Result, Ticket
from planyard.errors import PlanyardError
from planyard.transport import Json, Refused

_SCHEMA_LISTED = 10
_LEFT_OUT_LISTED = 5


class Interrupted(PlanyardError):
    """The user pressed Ctrl-C."""

    code = "interrupted"
    exit_status = 130


@contextmanager
def _interruptible(doing: str, message: str, hint: str) -> Iterator[Callable[[str | None], None] | None]:
    try:
        with terminal.progress(doing) as tell:
            yield tell
    except KeyboardInterrupt:
        raise Interrupted(message, hint=hint) from None


def collect(
    connection: Connection,
    doing: str,
    requests: Sequence[Callable[[], Ticket]],
    *,
    no_wait: bool = False,
    deadline: float = math.inf,
) -> Iterator[Result]:
    """Send every request before waiting for any; one that is refused does not hold up the others."""
    sent: list[Ticket | Result] = []
    with _interruptible(doing, "interrupted; a request that was stored goes on", "`planyard list` shows the plans"):
        for send in requests:
            try:
                sent.append(send())
            except Refused as refusal:
                sent.append(Result(refusal.plan, refusal.error))
    for place, each in enumerate(sent):
        if isinstance(each, Result):
            yield each
        elif no_wait:
            yield each.result()
        else:
            left = [ticket.receipt["plan"]["id"] for ticket in sent[place:] if isinstance(ticket, Ticket)]
            ids = " ".join(left)
            hint = f"`planyard wait {ids}` waits again; `planyard cancel {ids}` discards the work"
            if (plan := each.receipt["plan"]).get("unreachable") and each.result().pending:
                down = f"the host {plan['host']!r} of plan {plan['id']} is down"
                terminal.note(f"warning: {down}; waiting for it or, in a fleet with a store, for another", "yellow")
            with _interruptible(f"{doing} {left[0]}", f"stopped waiting; the yard goes on with {ids}", hint) as tell:
                result = waiting.wait(connection, each, deadline, tell)
            yield result


def report(result: Result, *, as_json: bool, tell: Callable[[str], None] = terminal.out) -> int:
    """Print a result, and give the exit status that it calls for."""
    warn(result)
    if result.error:
        show_error(result.error)
    if as_json:
        added = {"error": result.error and result.error.to_json(), "warnings": _warnings(result)}
        terminal.emit((result.plan or {}) | {name: value for name, value in added.items() if value})
    elif result.plan and not result.error:
        for line in _summary(result, result.plan):
            tell(line)
    return result.error.exit_status if result.error else 0


def _warnings(result: Result) -> list[str]:
    return outcome_warnings.of_outcome(result.outcome, None if result.error else result.plan)


def warn(result: Result) -> None:
    """Print a result's warnings to standard error."""
    for warning in _warnings(result):
        show_warning(warning)
    if left := result.outcome.get("data", {}).get("left"):
        show_error(PlanyardError.from_json(left), "warning", "yellow")
    if result.cleanup_error:
        show_error(result.cleanup_error, "warning", "yellow")


def show_warning(warning: str) -> None:
    """Print a warning. A command's output keeps its lines; any other line break, as in a file's name, is escaped."""
    said, ends, output = warning.partition("its output ends:\n")
    terminal.note(f"warning: {said}{ends.rstrip()}", "yellow")
    for line in output.split("\n") if ends else ():
        terminal.note(f"    {line}")


def show_error(
    error: PlanyardError,
    label: str = "error",
    colour: str = "red",
    write: Callable[[str, str | None], None] = terminal.note,
) -> None:
    """Print an error with its conflicts, what was rolled back, and its hint."""
    first, *more = error.message.rstrip("\n").split("\n")
    write(f"{label}: {first}", colour)
    details = [f"  {line}" for line in more]
    for conflict in error.conflicts:
        kind = conflict.get("kind", "conflict").replace("_", " ")
        details.append(f"{conflict.get('resource')}: {conflict.get('path')} ({kind})")
    if (unlisted := error.conflict_count - len(error.conflicts)) > 0:
        details.append(f"and {unlisted} more")
    if error.rolled_back:
        details.append(f"rolled back: {', '.join(error.rolled_back)}")
    if error.hint:
        # Conflicts in several resources may have a line for each.
        details += [f"hint: {line}" for line in (error.hint.split("\n") if error.conflicts else [error.hint])]
    for line in details:
        write(f"  {line}", None)


def left_out(resource: Json) -> str | None:
    """Return a line that names the paths that an apply does not carry, or None if there are none."""
    if not (count := resource.get("left_out_count")):
        return None
    listed = resource["left_out"][:_LEFT_OUT_LISTED]
    more = f" and {count - len(listed)} more (see `planyard diff --whole`)" if count > len(listed) else ""
    return f"left out: {', '.join(listed)}{more}"


def landed(applied: Json | None) -> Iterator[str]:
    """Yield the lines that say what an apply changed in each resource."""
    for name, resource in (applied or {}).items():
        unit = "rows: " if resource.get("tables") else ""
        counts = [f"{resource[kind]} {kind}" for kind in ("added", "modified", "deleted") if resource.get(kind)]
        counts[:1] = [unit + count for count in counts[:1]]
        if schema := resource.get("schema_changes"):
            counts.append(f"schema: {len(schema)} changed")
        if resource.get("migrated"):
            counts.insert(0, "migrated")
        line = f"  {name}: {', '.join(counts) or 'no changes'}"
        if resource.get("after") not in {None, resource.get("before")}:
            line += f" ({resource['branch']} {resource['before'][:8]}..{resource['after'][:8]})"
        yield line
        if schema and resource.get("migrated"):
            more = f" and {len(schema) - _SCHEMA_LISTED} more" if len(schema) > _SCHEMA_LISTED else ""
            yield f"    {', '.join(schema[:_SCHEMA_LISTED])}{more}"
        if skipped := left_out(resource):
            yield f"    {skipped}"


def where_applied(plan: Json) -> str:
    """Return the words after "applied" that say where a child's work went. Other plans need none."""
    if plan.get("applied_into"):
        return f" into plan {plan['applied_into']}"
    return " to the sources" if plan.get("parent") and plan["state"] == "applied" else ""


def kept(plan: Json) -> str | None:
    """Return a line that says why and how long a plan's sandboxes are kept, or None if they are not."""
    if plan.get("cleanup") != "retained":
        return None
    reason = f" ({plan['retained_reason']})" if plan.get("retained_reason") else ""
    until = f" until {plan['retained_until']}" if plan.get("retained_until") else ""
    return f"the sandboxes are kept{until}{reason}; `planyard gc {plan['id']}` removes them"


def _migration_patches(applied: Json) -> Iterator[str]:
    for name, resource in applied.items():
        for change in resource.get("migration", ()):
            yield f"  {name}: {change['path']} ({change['kind']})"
            # The first two lines only repeat its name.
            yield from (f"    {line}" for line in (change["patch"] or "").split("\n")[2:-1] if line[:1] != "@")


def _need_of_approval(data: Json) -> Iterator[str]:
    """Yield what the outcome of a dry run or of an approval has to add about the need for one."""
    if isinstance(found := data.get("approval"), str):
        yield f"  approval: needed, and {found}"
    elif found and not data["needs_approval"]:
        yield "  the config asks for no approval of it, so other work can land too"


def _moved(name: str, data: Json) -> Iterator[str]:
    others = f", with {', '.join(data['relatives'])}" if data["relatives"] else ""
    yield f"Moved {name} from {data['move']['from_host']} to {data['host']} at {moves.point(data['move'])}{others}."
    yield from (f"  {each}: {sandbox['path'] or sandbox['url']}" for each, sandbox in data["sandboxes"].items())


def _summary(result: Result, plan: Json) -> Iterator[str]:
    name, kind, data = plan["id"], result.outcome.get("type"), result.outcome.get("data", {})
    if result.pending:
        yield f"Requested; `planyard wait {name}` waits for the outcome."
    elif kind == "CHECKPOINT_CREATED":
        saved = data["checkpoint"]
        yield f"Saved {name} as checkpoint {saved['id']}" + (f" ({saved['name']})." if saved["name"] else ".")
    elif kind == "CHECKPOINT_SKIPPED":
        yield f"Saved nothing: {name} is as at {(data['checkpoint'] or {}).get('id', 'its start')}."
    elif kind == "CHECKPOINT_ROLLED_BACK":
        what = f"{', '.join(data['only'])} of {name}" if data.get("only") else name
        yield f"Rolled {what} back to {data['restored'] or 'its start'}."
        yield f"  to undo this: `planyard rollback {name} {data['saved']['id']}`"
    elif kind == "PLAN_REFRESHED":
        yield f"Refreshed {name}."
        yield f"  to undo this: `planyard rollback {name} {data['saved']['id']}`"
    elif kind == "PLAN_DRY_RUN_PASSED":
        yield f"Plan {name} would apply{f' into plan {into}' if (into := data.get('into')) else ''} with no conflict."
        yield from landed(data["applied"])
        yield from _migration_patches(data["applied"])
        yield from _need_of_approval(data)
    elif kind == "PLAN_APPROVED":
        yield f"Approved {name} as at checkpoint {data['approval']['checkpoint']}."
        yield from _need_of_approval(data)
    elif kind == "PLAN_MOVED":
        yield from _moved(name, data)
    elif kind == "PLAN_PUSHED":
        yield f"Pushed {name}, which stays open."
        yield from (
            f"  {each}: {to['remote']} {to['branch']} at {to['commit'][:8]}" for each, to in data["pushed"].items()
        )
    else:
        yield from _state(result, plan)


def _state(result: Result, plan: Json) -> Iterator[str]:
    name, data = plan["id"], result.outcome.get("data", {})
    yield f"Plan {name} {'was already' if result.repeated else 'is'} {plan['state']}{where_applied(plan)}."
    yield from landed(plan.get("applied"))
    if data.get("into"):
        yield f"  to undo this: `planyard rollback {data['into']} {data['saved']['id']}`"
    elif data.get("saved"):
        yield f"  its work from before the rollback: `planyard rollback {name} {data['saved']['id']}`"
    if retention := kept(plan):
        yield f"  {retention}"
