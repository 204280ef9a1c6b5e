"""Publishes a plan's work from every sandbox that can push."""

from planyard.errors import BadRequest
from planyard.events.values import Pushed
from planyard.sandbox import capabilities, vanished
from planyard.sandbox.capabilities import Pushable, PushCheck
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each, most_pressing, try_each


def push_all(
    manager: SandboxManager,
    remote: str | None,
    branch: str | None,
    message: str,
    check: PushCheck = lambda *_: None,
    *,
    expected: str | None = None,
) -> dict[str, Pushed]:
    """Publish the work of every sandbox that can push. Raises BadRequest if none can.

    With `expected`, the work of all sandboxes must be as at that checkpoint, and what was compared is what is sent.
    """
    each(manager.applicable, vanished.refuse)
    if not (able := [sandbox for sandbox in manager.applicable if isinstance(sandbox, Pushable)]):
        lacks = "".join(f"; {capabilities.lack(sandbox, 'push')}" for sandbox in manager.applicable)
        raise BadRequest(f"none of its resources is a git repository{lacks}", hint="review it with `planyard diff`")
    if expected:
        manager.freeze_all(expected)
    else:
        each(able, lambda sandbox: sandbox.freeze())
    pushed, errors = try_each(able, lambda sandbox: sandbox.push(remote, branch, message, check))
    if errors:
        error = most_pressing(errors)
        error.message += "".join(f"; {name!r} was pushed to {to.remote} {to.branch}" for name, to in pushed.items())
        raise error
    return pushed
