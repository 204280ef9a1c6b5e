"""What an apply changed, kept for `revert` and `diff`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from planyard.events.values import Applied, Diff

if TYPE_CHECKING:
    from planyard.sandbox.directory import DirectorySandbox


@dataclass(frozen=True)
class LandedFiles:
    """Implements `Landed`."""

    sandbox: "DirectorySandbox"
    folder: Path
    applied: Applied

    def keep(self) -> None:
        """Keep."""

    def diff(self, *, patch: bool) -> Diff:
        raise NotImplementedError

    def create(self) -> list[str]:
        raise NotImplementedError

    def take_back(self) -> None:
        raise NotImplementedError
