"""Notes which of a plan's deletions the source had made too, by their lines' numbers in the frozen files of rows."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from planyard.sandbox.databases.postgres.changeset import Changeset
from planyard.sandbox.databases.revert import CHANGESET
from planyard.sandbox.host import disk


def copy_to_fit(frozen: Path, folder: Path) -> Changeset:
    """Load a frozen changeset with its old rows copied to the folder, as a rehearsal takes some out of them."""
    found = disk.load(frozen / CHANGESET, Changeset)
    for sides in found.merged.values():
        sides["old"].file = str(shutil.copy(sides["old"].file, folder))
    return found


def left_out(frozen: Changeset, fitted: Changeset) -> dict[str, list[int]]:
    """Return, by table, the numbers of the old rows that a changeset has and its fitted copy lacks."""
    numbers = {}
    for table, sides in frozen.merged.items():
        whole, rest = Path(sides["old"].file), Path(fitted.merged[table]["old"].file)
        if whole.stat().st_size != rest.stat().st_size:
            with whole.open("rb") as rows, rest.open("rb") as others:
                kept = set(others)
                numbers[table] = [number for number, row in enumerate(rows) if row not in kept]
    return numbers


def leave_out(frozen: Path, folder: Path, numbers: Mapping[str, Sequence[int]]) -> Changeset:
    """Load a frozen changeset without the old rows that have these numbers. The rest are written to the folder."""
    found = disk.load(frozen / CHANGESET, Changeset)
    for table, each in numbers.items():
        old, gone = found.merged[table]["old"], set(each)
        rest = folder / Path(old.file).name
        with Path(old.file).open("rb") as rows, rest.open("wb") as kept:
            kept.writelines(row for number, row in enumerate(rows) if number not in gone)
        old.file = str(rest)
    return found
