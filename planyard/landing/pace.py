"""Chooses how many plans one run of the gates takes in, from how often plans have failed of late.

Halving finds a rare bad plan in few runs, but wastes runs where many are bad. So from the second bad plan on, the gates
go through a batch in strides, each of which is likely to pass. At the worst a stride is one plan.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

# After so many good plans in a row, the bad ones before them are forgotten.
_MEMORY = 128
# A batch is so many strides long, as none of its plans lands before the last of them is gated.
_STRIDES = 4
# A stride is this part of the distance between bad plans.
_STRIDE = 0.6
# The weight of the newest distance in their running mean.
_WEIGHT = 0.3


@dataclass(frozen=True)
class Pace:
    """What a line has learnt: how many plans were `bad`, how far `apart` they were, and how many were `good` since."""

    bad: int = 0
    apart: float = 0
    good: int = 0

    @property
    def largest_batch(self) -> int | None:
        """The number of plans beyond which a batch should not grow, if there is one."""
        return _STRIDES * self._stride(0) if self._goes_in_strides else None

    def count_passing(self, size: int, passes: Callable[[int], bool]) -> int:
        """Return a count of plans that passes, or 0, such that one more fails. If all pass, that is `size`.

        `passes` runs the gates on the first so many plans of the batch.
        """
        good, failing = 0, size + 1
        while failing - good > 1:
            if failing > size:
                count = min(size, good + self._stride(good)) if self._goes_in_strides else size
            elif self.bad == 1:  # this is the second, and if many are bad it is near the front
                count = min((good + failing) // 2, good + max(good, self._stride(good)))
            else:
                count = (good + failing) // 2
            good, failing = (count, failing) if passes(count) else (good, count)
        return good

    def after(self, good: int, *, then_bad: bool) -> "Pace":
        """Return the pace once so many more plans have passed, and perhaps the next has failed."""
        good += self.good
        if not then_bad:
            return replace(self, good=good) if self.bad and good < _MEMORY else Pace()
        weight = max(_WEIGHT, 1 / (self.bad + 1))
        return Pace(self.bad + 1, self.apart + weight * (good + 1 - self.apart))

    @property
    def _goes_in_strides(self) -> bool:
        return self.bad > 1

    def _stride(self, passed: int) -> int:
        """Return the number of plans to add to those that have `passed`. It grows for as long as plans are good."""
        return max(1, int(self.apart * _STRIDE), (self.good + passed) // 2)
