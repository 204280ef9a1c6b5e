"""The log files of the yard's processes."""

import os
import shutil
from pathlib import Path

from planyard.home import Home

LARGEST = 20_000_000
_TAIL_BYTES = 4000
_TAIL_LINES = 12


def path(home: Home, role: str) -> Path:
    return home.logs / f"{role}.log"


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])


def rotate(home: Home) -> None:
    """Keep one older generation of each log. Copied and cut, since its writers keep the file open."""
    for log in home.logs.glob("*.log"):
        if log.stat().st_size > LARGEST:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            os.truncate(log, 0)
