"""Agents that open a plan, take two checkpoints and apply it, over and over, with a pause before each request."""

import random
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from planyard.errors import Unavailable
from planyard.transport import Refused, exchange

_WAIT_SECONDS = 30
_STEPS = ("checkpoints", "checkpoints", "apply")


@dataclass(frozen=True)
class Answered:
    verb: str
    ended: float
    seconds: float


class Agents:
    """`pause` is the mean of an agent's pauses, and may be changed while they work."""

    def __init__(self, server, count, resources):
        self.server, self.resources = server, resources
        self.pause, self.answered, self.errors, self.applied = None, [], Counter(), []
        self._is_over = False
        self._changed = threading.Condition()
        self._threads = [threading.Thread(target=self._live, args=(number,), daemon=True) for number in range(count)]

    def go_on(self, pause):
        with self._changed:
            is_first, self.pause = self.pause is None, pause
            self._changed.notify_all()
        for thread in self._threads if is_first else ():
            thread.start()

    def stop(self):
        """Wait for the requests under way, and send no more."""
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _live(self, number):
        chance, resource = random.Random(number), self.resources[number % len(self.resources)]  # noqa: S311
        # The first plans are of different lengths, so that the agents are out of step from the start.
        steps = _STEPS[number // len(self.resources) % len(_STEPS) :]
        while self._rest(chance):
            with suppress(Refused):
                plan = self._ask("open", "/v1/plans", {"resources": [resource]})["plan"]["id"]
                for verb in steps:
                    if not self._rest(chance):
                        return
                    self._ask(verb, f"/v1/plans/{plan}/{verb}", {})
                self.applied.append(plan)
            steps = _STEPS

    def _rest(self, chance):
        """Pause, and say whether to go on. Pauses have no memory, so one can begin anew when their mean changes."""
        with self._changed:
            while not self._is_over and self._changed.wait(chance.expovariate(1 / self.pause)):
                pass
            return not self._is_over

    def _ask(self, verb, target, body):
        began = time.monotonic()
        receipt = self._exchange(target, body, str(uuid.uuid4()))
        while not receipt["done"]:
            receipt = self._exchange(f"/v1/requests/{receipt['request']}?wait={_WAIT_SECONDS}")
        if receipt["error"]:
            self.errors[receipt["error"]["code"]] += 1
            raise Refused(Unavailable(receipt["error"]["message"]))
        self.answered.append(Answered(verb, ended := time.monotonic(), ended - began))
        return receipt

    def _exchange(self, target, body=None, key=""):
        while True:
            try:
                return exchange(self.server, target, body, key=key, timeout=2 * _WAIT_SECONDS)
            except Unavailable:
                self.errors["no answer, and sent again"] += 1
                time.sleep(1)
            except Refused as refusal:
                self.errors[refusal.error.code] += 1
                raise
