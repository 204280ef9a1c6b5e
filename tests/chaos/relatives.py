"""Agents that fork their plans, and hand work to children."""

import random
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from planyard.transport import Refused
from tests.chaos.actors import Agent, contents, places_in, put
from tests.support import habits
from tests.support.repos import git
from tests.support.yards import eventually

DEEPEST = 2
# With any other, a child would hand its parent the files of plans that may yet be reverted.
_HABITS_UNDER_A_PARENT = (habits.commit_all, habits.take_back_the_last_commit, habits.amend)


class Relative(Agent):
    """Of an original and its fork only one is applied. A child ends before its parent, beside it, or after it."""

    def __init__(self, yard, sources, seed, number):
        super().__init__(yard, sources, seed, number)
        self.seed, self.parent, self.original, self.relatives = seed, None, None, []
        self.depth, self.has_logged_in = 0, self.logs_in
        # The children whose work it has taken out again by a rollback.
        self.undone = set()
        # A child's sandboxes, once it is open and edited.
        self.places = None

    def family(self):
        return [self, *(each for relative in self.relatives for each in relative.family())]

    def shown(self):
        return self.yard.get(f"/v1/plans/{self.id}")

    def _relative(self, ending):
        other = type(self)(self.yard, self.sources, self.seed, 0)
        other.id = other.mark = f"{self.mark}-{ending}"
        other.random, other.resources = random.Random(f"{self.seed}/{other.mark}"), self.resources
        other.parent, other.depth, other.is_bad = self.parent, self.depth, self.is_bad
        other.logs_in, other.has_logged_in = self.logs_in, None
        self.relatives.append(other)
        return other

    def _finish(self, places):
        choice = self.random.random()
        if choice < 0.15 and not self.original:
            self._fork(places)
        elif choice > 0.8 and self.depth < DEEPEST:
            self._lead(places)
        else:
            super()._finish(places)

    def _perhaps_revert(self):
        if not self.parent:
            super()._perhaps_revert()

    def _fork(self, places):
        work, asked = {name: contents(name, place) for name, place in places.items()}, {}
        if is_of_the_past := self.random.random() < 0.5:
            self._done(self._ask("checkpoints", name=asked.setdefault("checkpoint", "forked")))
            for name, place in places.items():
                put(name, place, self.mark, "spoilt")
        [receipt] = self.yard.post(f"/v1/plans/{self.id}/forks", f"{self.mark}/fork", **asked)["receipts"]
        fork = self._relative("fork")
        fork.id, fork.original = receipt["plan"]["id"], self
        is_chosen = is_of_the_past or self.random.random() < 0.5
        fork.live(partial(fork.try_another_way, receipt, work, is_chosen=is_chosen))
        if is_chosen:
            self._cancel()
        else:
            super()._finish(places)

    def try_another_way(self, receipt, work, *, is_chosen):
        places = places_in(self._done(receipt))
        assert {name: contents(name, place) for name, place in places.items()} == work, "the fork differs"
        if is_chosen:
            self.original._cancel()  # noqa: SLF001
        for name, place in places.items():
            put(name, place, self.mark, "whole")
        if is_chosen:
            self._finish(places)
        else:
            self._cancel()

    def _lead(self, places):
        children = {"before": [], "beside": [], "after": []}
        for number in range(self.random.randint(1, 3)):
            when = self.random.choice(["before", "before", "beside", "after"])
            children[when].append(child := self._relative(f"c{number}"))
            child.parent, child.depth, child.is_bad = self, self.depth + 1, False
            # One that lands while its parent settles a conflict in the log would race with that edit.
            child.logs_in = child.has_logged_in = None if when == "beside" else self.random.choice([None, self.logs_in])
            child.live(child.open_under_parent)
        with ThreadPoolExecutor() as pool:
            working = [pool.submit(child.live, child.end_before_parent) for child in children["before"]]
            self._keep_working(places, working)
            self._look_over(places)
            racing = [pool.submit(child.live, child.end_beside_parent) for child in children["beside"]]
            is_applied = self._end(places=places)
            for future in racing:
                future.result()
        for child in children["after"]:
            child.live(child.end_after_parent if is_applied else child.expect_cancelled)
        if is_applied:
            self._perhaps_revert()

    def _keep_working(self, places, children):
        """Write and commit while the children land. No write may be lost."""
        count = 0
        while wait(children, timeout=0.2).not_done:
            count += 1
            for name, place in places.items():
                put(name, place, self.mark, f"draft {count}")
            if "code" in places:  # this fails while a child's apply holds the index
                git(places["code"], "add", "-A", check=False)
                git(places["code"], "commit", "-qm", "Meanwhile", check=False)
        for future in children:
            future.result()
        last = {contents(name, place)[self.mark] for name, place in places.items()}
        assert last == {f"draft {count}" if count else "whole"}, f"it has lost a write: {last}"

    def _look_over(self, places):
        """Perhaps undo the last child. Then each child's work must be in all of the sandboxes, or in none."""
        plan = self.shown()
        saved = [each["name"] for each in plan["checkpoints"] if (each["name"] or "").startswith("before-")]
        if saved and self.random.random() < 0.25:
            self._done(self._ask("rollback", checkpoint=saved[-1]))
            self.undone.add(saved[-1].removeprefix("before-"))
        for name, place in places.items():
            put(name, place, self.mark, "whole")
        for child in self.relatives:
            if child.places and not any(each.original for each in child.relatives):
                is_in = child.shown()["applied_into"] == self.id and child.id not in self.undone
                found = {contents(name, place).get(child.mark) for name, place in places.items()}
                assert found == {"whole" if is_in else None}, f"{child.id} is {found}"

    def open_under_parent(self):
        places = places_in(self._done(self._ask("", id=self.id, parent=self.parent.id)))
        found = {contents(name, place).get(self.parent.mark) for name, place in places.items()}
        assert found == {"whole"}, f"{self.id} began with {found}"
        self._edit(places)
        if "code" in places and self.random.random() < 0.5:
            self._use_git(places["code"], _HABITS_UNDER_A_PARENT)
        self.places = places

    def end_before_parent(self):
        if self.places:
            if self.random.random() < 0.5:
                self._refresh(self.places)
            self._finish(self.places)

    def end_beside_parent(self):
        try:
            self._end()
        except Refused as refusal:
            if refusal.error.code not in {"wrong_state", "cancelled"}:
                raise
            self.expect_cancelled()

    def end_after_parent(self):
        if self.places:
            if self.random.random() < 0.4:
                self._refresh(self.places)
            if "code" in self.places and not self.parent.parent and self.random.random() < 0.5:
                self._use_git(self.places["code"])
            self._end(places=self.places)

    def expect_cancelled(self):
        if self.places:
            eventually(lambda: self.shown()["state"] == "cancelled", lambda: f"{self.id} is not cancelled")
