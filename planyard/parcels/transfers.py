"""Runs a parcel's uploads or downloads side by side, with only a few in memory at a time."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

_AT_ONCE = 8


class Transfers:
    """A block at whose end every transfer has succeeded. After the first error no other is begun."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._running: set[Future[object]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._pool:
            while self._running and not kind:
                self._wait_for_one()

    def begin(self, transfer: Callable[[], object]) -> None:
        if len(self._running) >= _AT_ONCE:
            self._wait_for_one()
        self._running.add(self._pool.submit(transfer))

    def _wait_for_one(self) -> None:
        ended, self._running = wait(self._running, return_when=FIRST_COMPLETED)
        for each in ended:
            each.result()
