"""Prints plans, hosts, gates' runs and events for a person."""

from collections.abc import Sequence
from datetime import datetime
from itertools import compress

from planyard.cli import activity, results, terminal
from planyard.client import moves, outcome_warnings
from planyard.errors import PlanyardError
from planyard.transport import Json

_STATE_COLOURS = {"open": "cyan", "applied": "green", "cancelled": "dim", "failed": "red", "stuck": "bold red"}


def plans(found: Sequence[Json]) -> None:
    has_family = any(map(_descent, found))
    doing = [activity.cells(each) for each in found]
    filled = [any(column) for column in zip(*doing, strict=True)]
    terminal.table(
        [
            "PLAN",
            "STATE",
            *compress(activity.HEADINGS, filled),
            *["FAMILY"] * has_family,
            "OPENED",
            "RESOURCES",
            "TITLE",
            "LABELS",
        ],
        (
            [
                each["id"],
                _state(each),
                *(cell or "-" for cell in compress(cells, filled)),
                *[_descent(each)] * has_family,
                local(each["created_at"])[:-3],
                ", ".join(each["sandboxes"]),
                each["title"] or "",
                _labels(each),
            ]
            for each, cells in zip(found, doing, strict=True)
        ),
    )


def plan(found: Json) -> None:
    facts: dict[str, terminal.Cell | None] = {
        "plan": found["id"],
        "state": _state(found),
        "host": found["host"],
        "moved": moves.last(found),
        "kept work": moves.kept_work(found),
        "in line": found["place"] and ("first" if found["place"] == 1 else f"place {found['place']}"),
        "waits for": found.get("waits_for"),
        **activity.facts(found),
        "pushed": ", ".join(map(_push, (found.get("pushed") or {}).items())),
        "title": found["title"],
        "approval": _approval(found),
        "reverts": found["reverts"],
        "reverted by": found.get("reverted_by"),
        "parent": found.get("parent"),
        "applies to": _destination(found),
        "applied to": _went_to(found),
        "forked from": found.get("forked_from"),
        "children": " ".join(found.get("children", ())),
        "forks": " ".join(found.get("forks", ())),
        "labels": _labels(found),
        "ports": " ".join(f"{name}={port}" for name, port in found["ports"].items()),
        "opened": local(found["created_at"]),
        "updated": local(found["updated_at"]),
        "clean-up": results.kept(found) or found["cleanup"],
    }
    terminal.table(["", ""], ([(name, "bold"), value] for name, value in facts.items() if value))
    terminal.out()
    gone = found["cleanup"] == "done"
    terminal.table(
        ["RESOURCE", "STRATEGY", "SOURCE", "SANDBOX"],
        (
            [name, each["strategy"] or "", _source(each), "removed" if gone else each["path"] or each["url"] or ""]
            for name, each in found["sandboxes"].items()
        ),
    )
    if found["checkpoints"]:
        terminal.out()
        rows = ([each["id"], each["name"] or "", local(each["created_at"])] for each in found["checkpoints"])
        terminal.table(["CHECKPOINT", "NAME", "SAVED"], rows)
    if found["applied"]:
        terminal.out()
        for line in (f"applied{results.where_applied(found)}:", *results.landed(found["applied"])):
            terminal.out(line)
        for warning in outcome_warnings.of_applied(found["applied"]):
            terminal.out(f"warning: {warning}", "yellow")
    if doubt := moves.doubt(found):
        terminal.out()
        terminal.out(f"warning: {doubt}", "yellow")
    if found["error"]:
        terminal.out()
        results.show_error(PlanyardError.from_json(found["error"]), "last error", write=terminal.out)


def fleet(found: Json) -> None:
    from rich.filesize import decimal

    counts = ", ".join(f"{count} {state}" for state, count in found["plans"].items()) or "no unfinished plan"
    terminal.out(
        f"planyard {found['version']}: {counts}; {found['queue']} requests pending, {found['in_line']} in line."
    )
    if not found["hosts"]:
        terminal.out("No host has joined; start one with `planyard worker`.")
        return
    rows: list[list[terminal.Cell]] = []
    for host in found["hosts"]:
        state = ("down", "red") if not host["live"] else ("draining", "yellow") if host["draining"] else ("up", "green")
        numbers = [str(host[name]) for name in ("workers", "plans", "queue")]
        rows.append(
            [host["name"], state, *numbers, decimal(host["disk_free"]), local(host["last_seen"]), host["version"]]
        )
    terminal.table(["HOST", "STATE", "WORKERS", "PLANS", "QUEUE", "DISK FREE", "LAST SEEN", "VERSION"], rows)
    for host in found["hosts"]:
        for name, reach in host["resources"].items():
            if reach["fault"] and host["live"]:
                terminal.out(f"{host['name']} cannot reach {name}: {reach['fault']}", "yellow")
    _stores([host for host in found["hosts"] if host["live"]])


def _stores(hosts: list[Json]) -> None:
    """Say whether the store works on these hosts, and warn if they do not all have the same."""
    stores = {host["name"]: store for host in hosts if (store := host.get("store"))}
    for url in sorted({store["url"] for store in stores.values()}):
        working = [name for name, store in stores.items() if store["url"] == url and not store["fault"]]
        if working:
            where = "all hosts" if len(working) == len(hosts) else ", ".join(working)
            terminal.out(f"The store {url} works on {where}.")
    for name in (host["name"] for host in hosts if stores):
        if name not in stores:
            terminal.out(f"{name} reports no store, so its plans would be lost with it.", "yellow")
        elif stores[name]["fault"]:
            terminal.out(f"{name}: {stores[name]['fault']}", "red")
    if len({store["url"] for store in stores.values()}) > 1:
        terminal.out("The hosts name different stores; give all hosts the same config.", "yellow")


def gate_run(run: Json) -> None:
    count = len(run["plans"])
    merged = run["plans"][0] if count == 1 else f"{count} plans, the last {run['plans'][-1]}" if count else "no plan"
    heading = f"{local(run['started_at'])}  {run['step']} of {run['resource']}, with {merged}"
    verdict = f"{run['failure'] or 'passed'} after {run['seconds']:.1f} s"
    terminal.out(f"{heading}: {verdict}", "red" if run["failure"] else "green", bold=True)
    for line in run["output"].splitlines():
        terminal.out(line)


def command(found: Json) -> None:
    said, colour = activity.ending(found)
    if found["ended_at"] and found["exit_status"] is not None:
        taken = datetime.fromisoformat(found["ended_at"]) - datetime.fromisoformat(found["started_at"])
        said += f" after {taken.total_seconds():.1f} s"
    terminal.out(f"{local(found['started_at'])}  {found['line']}: {said}", colour, bold=True)
    if found["output"] is None:
        terminal.out("[it had a terminal, so its output was not kept]")
    elif found["bytes_left_out"]:
        terminal.out(f"[the first {found['bytes_left_out']:,} bytes were not kept]")
    if lines := (found["output"] or "").splitlines():
        terminal.out_all((line, None, False) for line in lines)


def event(found: Json) -> None:
    error = (found.get("data") or {}).get("error")
    line = f"{int(found['sequence']):>5}  {local(found['time'])}  {found.get('subject') or '-'}  {found['type']}"
    terminal.out(f"{line}  {error['message']}" if error else line, "red" if error else None)


def _state(found: Json) -> terminal.Cell:
    if found.get("unreachable") and found["cleanup"] != "done" and found["state"] != "failed":
        return f"{found['state']} (unreachable)", "red"
    return found["state"], _STATE_COLOURS.get(found["state"], "yellow")


def _descent(found: Json) -> str:
    relatives = {"child of": found.get("parent"), "fork of": found.get("forked_from")}
    return ", ".join(f"{relation} {other}" for relation, other in relatives.items() if other)


def _approval(found: Json) -> str | None:
    need = "needed" if found.get("needs_approval") else "not needed"
    if given := found.get("approval"):
        return f"{need}; given for the work of {given['checkpoint']} by {given['by']}, {local(given['at'])}"
    if not found.get("needs_approval"):
        return None
    return f"needed only without plan {into}" if (into := found.get("applies_into")) else "needed, and not given"


def _destination(found: Json) -> str | None:
    """Say where the work of a child that has not ended would go."""
    if not found.get("parent") or found["state"] in {"applied", "cancelled", "failed"}:
        return None
    return f"plan {found['applies_into']}" if found.get("applies_into") else "the sources"


def _went_to(found: Json) -> str | None:
    """Say where the work of an applied child went."""
    if not found.get("parent") or found["state"] != "applied":
        return None
    return f"plan {found['applied_into']}" if found.get("applied_into") else "the sources"


def _push(named: tuple[str, Json]) -> str:
    name, pushed = named
    return f"{name} to {pushed['branch']} on {pushed['remote']} ({pushed['commit'][:12]})"


def _source(sandbox: Json) -> str:
    return f"{sandbox['source']} ({sandbox['branch']})" if sandbox.get("branch") else str(sandbox["source"])


def _labels(found: Json) -> str:
    return " ".join(f"{key}={value}" for key, value in found["labels"].items())


def local(moment: str) -> str:
    """Format an ISO time in the local time zone."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"
