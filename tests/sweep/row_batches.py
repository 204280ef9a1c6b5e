"""The sweep of a batch in which every plan has rows."""

from planyard.workers import diffs
from tests.sweep.scenarios import APPLY, CANCEL, OPEN, OTHER, REQUEST, Scenario, Undo
from tests.sweep.world import DATABASES, PLAN, query

_NEW_ROWS = {PLAN: 3, OTHER: 4}


class RowBatch(Scenario):
    """Two plans on two databases, behind a gate. Each inserts a row, and both delete the same one."""

    request = APPLY

    def arrange(self):
        world = self.world
        self.runs = world.root / "gate-runs"
        world.home.config.write_text(f'[resources.db]\nsource = "{world.urls["db"]}"\ngate = "echo >> {self.runs}"')
        for plan, row in _NEW_ROWS.items():
            with world.about(plan):
                world.do(OPEN, world.opening(*DATABASES))
                for url in world.sandbox_urls().values():
                    query(url, f"INSERT INTO t VALUES ({row}, '{plan}'); DELETE FROM t WHERE id = 2")
        query(world.sandbox_urls()["last"], "UPDATE t SET v = 'new' WHERE id = 1")
        world.send(APPLY, request=REQUEST)
        with world.about(OTHER):
            world.send(APPLY)

    def remember(self):
        """The outcomes say what must be there."""

    def learn(self):
        assert self._applied() == [PLAN, OTHER]
        assert self.runs.read_text() == "\n", "they did not land together"

    def check_outcome(self, outcome):
        for url in self.world.urls.values():
            assert bool(query(url, f"SELECT 1 FROM t WHERE v = '{PLAN}'")) == (outcome == "PLAN_APPLIED")

    def go_on(self):
        world, applied = self.world, self._applied()
        for url in world.urls.values():
            assert [row for (row,) in query(url, "SELECT id FROM t WHERE id > 1 ORDER BY 1")] == (
                [_NEW_ROWS[plan] for plan in applied] or [2]
            )
        for plan in applied:
            [kept] = diffs.diff(world.yard, plan, patch=True)["db"]["changes"]
            own_part = {"added": 1, "changed": 0, "removed": int(plan == applied[0])}
            assert kept["rows"] == own_part, "what a revert would take back is not the plan's own part"
        for plan in _NEW_ROWS:
            with world.about(plan):
                if plan not in applied:
                    assert query(world.sandbox_urls()["db"], "SELECT v FROM t WHERE id > 1") == [(plan,)]
                    world.do(CANCEL)
                if world.plan().cleanup == "retained":
                    world.do("PLAN_CLEANUP_REQUESTED")

    def _applied(self):
        found = []
        for plan in _NEW_ROWS:
            with self.world.about(plan):
                found += [plan] * (self.world.plan().state == "applied")
        return found


class UndoRowBatch(RowBatch):
    """One database refuses the leader's rows, so both plans' are taken out of the other, and the second lands alone."""

    arm = Undo.arm

    def learn(self):
        assert self._applied() == [OTHER]


SCENARIOS = {kind.__name__.lower(): kind for kind in (RowBatch, UndoRowBatch)}
