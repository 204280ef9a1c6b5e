"""Rewrites an error's hint in terms of the MCP tools, since the yard's hints name commands."""

import re
from typing import Any

from pydantic import BaseModel, Field

from planyard import PlanyardError

_TOOL_FOR = {
    "apply": "apply_plan",
    "cancel": "cancel_plan",
    "diff": "diff",
    "exec": "run_command",
    "fork": "fork_plan",
    "list": "list_plans",
    "logs": "show_plan",
    "open": "open_plan",
    "push": "push_plan",
    "refresh": "refresh",
    "revert": "revert_plan",
    "rollback": "rollback",
    "show": "show_plan",
    "wait": "wait_for_plan",
}
_FLAGS = {
    r"--prefer ([\w|]+)": r"prefer=\1",
    r"--reset ([\w-]+)": r'reset=["\1"]',
    r"--skip ([\w-]+)": r'skip=["\1"]',
    r'"\] skip=\["': '", "',
    r"`--only ([^`]+)`": r'only=["\1"]',
    r"--only\b": "`only`",
    r"--expect ([\w-]+)": r"expect=\1",
    r"--expect\b": "expect",
    r"--stop\b": "stop=true",
    r"--branch(?=,)": "`branch`",
    r"--remote ([^\s`]+)`": r"remote=\1`",
    r"--remote\b": "`remote`",
    r"--branch\b( NAME=BRANCH)?": "`branches`",
    r"--parent ([\w.-]+)": r"parent=\1",
    r"--dirty\b": "`dirty`",
    r"`-r( NAME)?`|(?<= )-r NAME=SOURCE": "`resources`",
    r"(?<= )-r ([\w-]+)": r'resources=["\1"]',
    r"--strategy\b( \S+=\w+)?": "`strategies`",
}
_NEXT_STEP = {
    "conflict": "When the conflicts are settled, call `apply_plan`.",
    "gate_failed": "Mend the cause in the sandbox, then call `apply_plan` again.",
    "migration_failed": "Mend the migration in the sandbox, then call `apply_plan` again.",
    "cancelled": "Call `open_plan` to start anew.",
    "bad_source": "`list_sources` has the configured ones; give a folder by its absolute path.",
    "stuck": "No tool can mend this. Tell a person, and leave the sources alone.",
    "setup_failed": "The setup comes from a config, so tell a person.",
    "bad_config": "A config is not yours to mend, so tell a person.",
    "untrusted": "Only the project's owner can trust its config, so tell a person.",
    "unauthorized": "Tell a person that this server needs a valid token.",
    "forbidden": "Leave the plan open, and give its id to a person who may do this.",
}
# The yard's hint for these speaks to a person, and an agent should not follow it.
_IN_PLACE_OF_THE_HINT = {
    "not_approved": "You cannot approve, by a tool or by a command. Finish the work, give the plan's id to a person who"
    " may approve it, and call `apply_plan` again once they have. Any change after that needs a new approval,"
    " unless you `rollback` to the checkpoint that `show_plan` gives under `approval`.",
}
_NOT_YOURS = "The source's uncommitted edits are someone else's: ask a person to do that."
_OTHERWISE = "Mend what the message names and call again, or tell a person."
_COMMAND = re.compile(r"`planyard (\w+)([^`]*)`")


class Failure(BaseModel):
    """Why a request failed."""

    code: str
    message: str
    next: str = Field(description="What to do about it.")
    plan: str | None = None
    resource: str | None = None
    rolled_back: list[str] = []
    conflicts: list[dict[str, Any]] = []
    conflict_count: int = 0


def explain(error: PlanyardError) -> Failure:
    """Return the error as a model should see it, with what to do next."""
    hint = _IN_PLACE_OF_THE_HINT.get(error.code) or (error.hint and reworded(error.hint))
    steps = [hint, _NEXT_STEP.get(error.code)]
    if any(each["kind"] == "uncommitted_in_source" for each in error.conflicts):
        steps.insert(1, _NOT_YOURS)
    return Failure(**error.to_json(), plan=error.plan, next=" ".join(filter(None, steps)) or _OTHERWISE)


def reworded(hint: str) -> str:
    """Return a hint as a sentence that names tools in place of commands."""
    text = _COMMAND.sub(_as_a_call, hint)
    for flag, argument in _FLAGS.items():
        text = re.sub(flag, argument, text)
    return f"{text[0].upper()}{text[1:]}."


def _as_a_call(command: re.Match[str]) -> str:
    if not (tool := _TOOL_FOR.get(command[1])):
        return f"{command[0]} (a command for a person)"
    words, _, flags = command[2].partition(" --")
    if tool == "rollback" and (checkpoint := words.split()[1:]):
        return f"`rollback` with `checkpoint={checkpoint[0]}`"
    return f"`{tool}` with `--{flags}`" if flags else f"`{tool}`"
