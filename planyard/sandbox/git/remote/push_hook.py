"""Installs the pre-push hook by which `unanswered_pushes` learns whether a push has begun to send."""

from pathlib import Path

PATH = "planyard-hooks/pre-push"
_SCRIPT = b"""#!/bin/sh
exec mv "$PLANYARD_PUSH.permit" "$PLANYARD_PUSH.sent"
"""


def install(mirror: Path) -> None:
    """Write the hook into a new mirror.

    It is not kept in a plan's folder, since a push that was called off may outlast that, and git skips a hook that is
    gone.
    """
    hook = mirror / PATH
    hook.parent.mkdir()
    hook.write_bytes(_SCRIPT)
    hook.chmod(0o700)
