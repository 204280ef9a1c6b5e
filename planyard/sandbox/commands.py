"""Running one of the operator's commands in a sandbox."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from planyard import durations, processes
from planyard.errors import readable

OUTPUT_KEPT = 256 << 10
_OUTPUT_IN_AN_ERROR = 4000


@dataclass(frozen=True)
class Ran:
    """`failure` says how the command failed, if it did. `output` is the end of what it printed."""

    failure: str | None
    output: str

    @property
    def ending(self) -> str:
        tail = self.output[-_OUTPUT_IN_AN_ERROR:].strip()
        return f"{self.failure}; its output ends:\n{tail}" if tail else str(self.failure)


def run(
    command: str,
    where: Path,
    variables: Mapping[str, str],
    *,
    register: Path,
    limit: timedelta,
    check: Callable[[], None],
) -> Ran:
    """`check` raises to stop it early."""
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
        cut = output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_KEPT))
        # No database takes NUL in text.
        tail = f"[{cut:,} earlier bytes are not kept]\n" * bool(cut) + readable(output.read(OUTPUT_KEPT)).replace(
            "\0", "\\0"
        )
    ending = f"ran past its limit of {durations.spell(limit)}" if status is None else f"exited with status {status}"
    return Ran(None if status == 0 else ending, tail)
