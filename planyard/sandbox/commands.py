"""Running one of the operator's commands in a sandbox."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from planyard import durations, processes
from planyard.errors import readable

_TAIL_BYTES = 4000


def run(
    command: str,
    where: Path,
    variables: Mapping[str, str],
    *,
    register: Path,
    limit: timedelta,
    check: Callable[[], None],
) -> str | None:
    """Returns None, or how the command failed and the end of its output. `check` raises to stop it early."""
    register.mkdir(exist_ok=True)
    deadline = time.monotonic() + limit.total_seconds()
    with (
        tempfile.TemporaryFile(dir=register) as output,
        subprocess.Popen(
            ["sh", "-c", command],
            cwd=where,
            env=processes.environment(register, {**variables, "PWD": str(where)}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            processes.enrol(register, process.pid)
            while process.returncode is None and time.monotonic() < deadline:
                check()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
            status = process.returncode
        finally:
            if process.returncode != 0:
                processes.stop(register)
        if status == 0:
            return None
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = readable(output.read()).strip()
    ending = f"ran past its limit of {durations.spell(limit)}" if status is None else f"exited with status {status}"
    return f"{ending}; its output ends:\n{tail}" if tail else ending
