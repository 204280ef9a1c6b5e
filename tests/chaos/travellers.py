"""Agents in a fleet, whose plans move between hosts and may lose their host at any moment."""

from contextlib import suppress

from planyard.transport import Refused
from tests.chaos.actors import contents, places_in
from tests.chaos.relatives import Relative
from tests.support.yards import eventually


class Traveller(Relative):
    """What goes wrong for an agent is excused only if its host was lost. Then no part of its work may land."""

    def __init__(self, yard, sources, seed, number):
        super().__init__(yard, sources, seed, number)
        self.was_displaced = False
        self._vouched = None

    def live(self, work=None):
        try:
            super().live(work)
        except Exception:
            if not self._has_lost_its_host():
                raise
            self.was_displaced = True
            self._give_up()

    def _edit(self, places):
        super()._edit(places)
        if not self.parent and self.random.random() < 0.15:
            work = {name: contents(name, place) for name, place in places.items()}
            places.update(places_in(self._done(self._ask("move"))))
            assert {name: contents(name, place) for name, place in places.items()} == work, "the move changed it"

    def _end(self, plan=None, places=None):
        """Some name a checkpoint in their apply, which may then land although their host is lost."""
        self._vouched = None
        if not (plan or self.relatives) and self.random.random() < 0.4:
            saved = self._done(self._ask("checkpoints"))["plan"]
            assert not _has_dropped_work(saved), "the checkpoint is of another host"
            self._vouched = saved["checkpoints"][-1]["id"]
        return super()._end(plan, places)

    def _ask(self, verb, plan=None, **data):
        vouching = {"expect": self._vouched} if verb == "apply" and self._vouched else {}
        return super()._ask(verb, plan, **data, **vouching)

    def _has_lost_its_host(self):
        relatives = [each.id for each in (self, self.parent, self.original, *self.relatives) if each]
        for plan in filter(None, (*relatives, self.reverted_by)):
            with suppress(Refused):  # it was never opened
                shown = self.yard.get(f"/v1/plans/{plan}")
                if _has_dropped_work(shown) or shown["unreachable"] or self.yard.has_lost(shown):
                    return True
        return False

    def _give_up(self):
        plan = self.reverted_by or self.id
        with suppress(Refused):  # it was never opened, or has ended
            eventually(lambda: self.yard.get(f"/v1/plans/{plan}")["state"] != "stuck", patience=self.yard.patience)
            self._cancel(plan)


def _has_dropped_work(plan):
    return bool(plan["move"] and plan["move"]["host_lost"])
