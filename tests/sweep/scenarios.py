"""The operations that are swept, and what must hold after each, whatever went wrong on the way."""

import json
from collections import Counter
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from planyard.events.streams import EVENTS
from planyard.plans.queue.assignment import Assignment
from planyard.sandbox.built_in import PostgresDatabases
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree.pooled_checkout import PooledCheckout
from planyard.sandbox.installs import results
from planyard.workers import diffs
from planyard.workers.upkeep import purging
from tests.support.plans import Plan, resource
from tests.support.repos import commit, git
from tests.support.trees import texts, tree, write
from tests.sweep.world import FILES, PLAN, STRATEGIES, query

OPEN, CHECKPOINT, ROLLBACK = "PLAN_OPEN_REQUESTED", "CHECKPOINT_REQUESTED", "CHECKPOINT_ROLLBACK_REQUESTED"
APPLY, CANCEL = "PLAN_APPLY_REQUESTED", "PLAN_CANCELLED"
REQUEST, OTHER = "swept", "q"
_NOTICES = {"PLAN_STUCK", "PLAN_CLEANUP_FAILED"}


class Scenario:
    """`arrange` runs once, and `act` in the process in which a step goes wrong."""

    request = ""

    def __init__(self, world):
        self.world = world
        self.data = None

    def arrange(self):
        self.world.do(OPEN, self.world.opening())
        self.world.edit("first")

    def remember(self):
        self.old, self.work = self.world.sources(), self.world.plan() and self.world.sandboxes()

    def restore(self, name):
        self.world.restore(name)

    def learn(self):
        """After a clean run."""

    def arm(self, steps):
        steps.armed = True

    def while_the_world_moves(self):
        """Around the recovery."""
        return nullcontext()

    def outcome(self):
        """Its type, or None while there is none."""
        events = map(json.loads, self.world.events())
        answers = [event["type"] for event in events if event.get("causationid") == REQUEST]
        return next((kind for kind in answers if kind not in _NOTICES), None)

    def check_outcome(self, outcome):
        """Holds from the moment that there is one."""
        assert self.world.sources() == self.old, f"a source changed, with {outcome}"

    def go_on(self):
        """Use what the operation left."""

    def check_the_pool(self):
        """The trash can be emptied, and the next plan gets what a new checkout would hold."""
        world, code = self.world, self.world.paths["code"]
        assert purging.collect(world.home, timedelta(days=1), dry_run=False) == ([], [])
        assert not (left := list(world.home.trash.iterdir())), left
        if any(world.home.pool.iterdir()):
            plan = Plan(world.home.path, resource(code, "git_worktree"), plan="next").open()
            assert git(plan.path, "status", "--porcelain", "--ignored") + git(plan.path, "clean", "-ndx") == ""
            assert plan.manager.sandboxes[0].files.present() == {}
            write(plan.path, dict.fromkeys(set(tree(plan.path)) & {"edited", "kept", "first", "gone"}))
            plan.rollback()
            assert git(plan.path, "status", "--porcelain") == ""
            plan.manager.cleanup_all()

    def check(self):
        world = self.world
        self.check_outcome(self.outcome())
        assert not (left := world.strays()), left
        self.go_on()
        if world.plan().state == "open":
            world.do(CANCEL)
        if world.plan().cleanup == "retained":
            world.do("PLAN_CLEANUP_REQUESTED")
        assert not (left := world.strays() + world.remains()), left
        self.check_the_pool()
        git(world.paths["code"], "fsck", "--connectivity-only", "--no-dangling")

        bodies = world.events()
        events = [json.loads(body) for body in bodies]
        asked = [event["id"] for event in events if "causationid" not in event or event["type"] == "PLAN_APPLIED"]
        answered = [
            event["causationid"] for event in events if "causationid" in event and event["type"] not in _NOTICES
        ]
        # A child's apply also reports the checkpoint of its parent.
        into = [event for event in events if event["type"] == "PLAN_APPLIED" and event["data"].get("into")]
        asked += [f"{event['causationid']}/{event['data']['into']}" for event in into]
        assert Counter(asked) == Counter(answered) == Counter(set(asked)), "not one outcome for each request"
        assert [fields[b"event"].decode() for _, fields in world.yard.broker.redis.xrange(EVENTS)] == bodies


class Open(Scenario):
    request = OPEN

    def arrange(self):
        self.data = self.world.opening()

    def learn(self):
        self.work = self.world.sandboxes()

    def check_outcome(self, outcome):
        super().check_outcome(outcome)
        assert self.world.plan().state == {"PLAN_OPENED": "open", "PLAN_OPEN_FAILED": "failed"}[outcome]
        assert self.world.sandboxes() == self.work if outcome == "PLAN_OPENED" else not self.world.remains()


class Reopen(Open):
    """From the pool, with a checkout and a base that must catch up. They alone flush no whole file system."""

    def arrange(self):
        # Two, so that a second attempt finds a checkout too.
        for step in (lambda: Scenario.arrange(self), lambda: self.world.do(CANCEL)):
            for plan in (OTHER, "r"):
                with self.world.about(plan):
                    step()
        for name in ("code", "layer"):
            write(self.world.paths[name], {"edited": "theirs", "gone": None, "theirs/file": "newer"})
        git(self.world.paths["code"], "add", "edited", "gone", "theirs")
        git(self.world.paths["code"], "commit", "-qm", "The branch has moved")
        self.data = self.world.opening(*(name for name in ("code", "layer") if STRATEGIES[name] != "copy_on_write"))

    def remember(self):
        super().remember()
        self._note_the_pool()

    def _note_the_pool(self):
        self.inodes = {checkout.stat().st_ino for checkout in self.world.home.pool.glob("*/tree")}

    def restore(self, name):
        """The copies have other inodes, for which the pool would throw its checkouts away."""
        super().restore(name)
        for pooled in map(PooledCheckout, self.world.home.pool.iterdir()):
            label = pooled.take_label()
            pooled.renew(
                Git(pooled.tree, {"GIT_DIR": label.kind.common, "GIT_WORK_TREE": str(pooled.tree)}), label, label
            )
        self._note_the_pool()

    def learn(self):
        super().learn()
        assert self.world.sandbox("code").stat().st_ino in self.inodes, "the pool was not used"

    @contextmanager
    def while_the_world_moves(self):
        """An open that starts again finds a newer commit, which is taken back for the checks that follow."""
        code = self.world.paths["code"]
        if self.outcome():
            yield
            return
        write(code, {"late": "between the attempts"})
        git(code, "add", "late")
        git(code, "commit", "-qm", "The branch has moved again")
        yield
        if self.outcome() == "PLAN_OPENED":
            assert git(self.world.sandbox("code"), "status", "--porcelain") == ""
            git(self.world.sandbox("code"), "reset", "-q", "--keep", "HEAD^")
        git(code, "reset", "-q", "--keep", "HEAD^")


class Checkpoint(Scenario):
    request = CHECKPOINT

    def arrange(self):
        super().arrange()
        commit(self.world.sandbox("code"), {"committed": "by the agent"})

    def check_outcome(self, outcome):
        super().check_outcome(outcome)
        assert self.world.sandboxes() == self.work
        assert len(self.world.plan().checkpoints) == {"CHECKPOINT_CREATED": 1, "CHECKPOINT_FAILED": 0}[outcome]

    def go_on(self):
        if self.world.plan().checkpoints:
            self.world.edit("later")
            self.world.do(ROLLBACK, {"checkpoint": "c-1"})
            assert self.world.sandboxes() == self.work, "the checkpoint does not hold what was there"


class Approve(Checkpoint):
    request = "PLAN_APPROVAL_REQUESTED"

    def check_outcome(self, outcome):
        super().check_outcome(
            {"PLAN_APPROVED": "CHECKPOINT_CREATED", "PLAN_APPROVAL_FAILED": "CHECKPOINT_FAILED"}[outcome]
        )
        approval = self.world.plan().approval
        assert (approval and approval.checkpoint) == ("c-1" if outcome == "PLAN_APPROVED" else None)


class Rollback(Scenario):
    request = ROLLBACK

    def arrange(self):
        super().arrange()
        self.target = self.world.sandboxes()
        self.world.do(CHECKPOINT)
        self.world.edit("second")
        commit(self.world.sandbox("code"), {})
        self.data = {"checkpoint": "c-1"}

    def check_outcome(self, outcome):
        super().check_outcome(outcome)
        expected = {"CHECKPOINT_ROLLED_BACK": self.target, "CHECKPOINT_ROLLBACK_FAILED": self.work}[outcome]
        assert self.world.sandboxes() == expected, f"the sandboxes are not as {outcome} says"
        assert self.world.plan().state == "open"


class RollbackParts(Rollback):
    """Of one database, and of some paths of the repository, whose commits stay."""

    def arrange(self):
        super().arrange()
        self.data |= {"only": ["db:", "code:edited", "code:second"]}

    def check_outcome(self, outcome):
        files = {name: node for name, node in self.work["code"].items() if not name.startswith("second")}
        found = self.world.sandboxes()
        parts = {"code": files | {"edited": self.target["code"]["edited"]}, "db": self.target["db"]}
        expected = {"CHECKPOINT_ROLLED_BACK": self.work | parts, "CHECKPOINT_ROLLBACK_FAILED": self.work}[outcome]
        Scenario.check_outcome(self, outcome)
        assert found | {"git": None} == expected | {"git": None}, f"the sandboxes are not as {outcome} says"
        assert found["git"].splitlines()[0] == self.work["git"].splitlines()[0], "HEAD has moved"
        assert self.world.plan().state == "open"


class Apply(Scenario):
    """With the clean-up that follows it."""

    request = APPLY

    def arrange(self):
        super().arrange()
        git(self.world.paths["code"], "commit", "--allow-empty", "-qm", "The branch has moved")

    def learn(self):
        self.new = self.world.sources()
        assert all(self.new[name] != self.old[name] for name in self.old), self.world.plan().error

    def check_outcome(self, outcome):
        if outcome == "PLAN_APPLIED":
            assert self.world.sources() == self.new, "applied, but not every source is new"
            assert self.world.plan().state == "applied"
        else:
            super().check_outcome(outcome)
            assert (outcome, self.world.plan().state) == ("PLAN_APPLY_FAILED", "open")
            assert self.world.sandboxes() == self.work, "the plan's work is lost"

    def go_on(self):
        if self.world.plan().state == "applied":
            shown = diffs.diff(self.world.yard, PLAN, patch=True)
            assert shown == vars(self).setdefault("shown", shown), "what a revert needs is not all kept"


class Undo(Apply):
    """Someone changes the last database once the journal is written, so all the others must be taken back."""

    def learn(self):
        self.old["last"] = self.world.sources()["last"]
        self.new = None

    def arm(self, steps):
        open_journal, turn = Assignment.open_journal, Assignment.rewrite_journal

        def then_interfere(*arguments):
            open_journal(*arguments)
            query(self.world.urls["last"], "UPDATE t SET v = 'theirs' WHERE id = 1")

        def armed(*arguments):
            steps.armed = True
            turn(*arguments)

        Assignment.open_journal, Assignment.rewrite_journal = then_interfere, armed


def _open_dirty(world):
    """Return the request for a plan with the owner's work: edited, staged and untracked."""
    write(world.paths["code"], {"staged": "the owner's\n", "notes/spec": "the owner's\n"})
    git(world.paths["code"], "add", "staged")
    return world.opening("code", "last") | {"dirty": True}


class OpenDirty(Open):
    def arrange(self):
        self.data = _open_dirty(self.world)

    def go_on(self):
        if self.world.plan().state == "open":
            self.world.do(APPLY)
            assert git(self.world.paths["code"], "status", "--porcelain") == ""


class ApplyDirty(Apply):
    """The plan takes over the owner's uncommitted work, and an `after_apply` follows."""

    def arrange(self):
        world, self.ran = self.world, self.world.paths["code"] / ".git/ran"
        config = f'[resources.code]\nsource = "{world.paths["code"]}"\nafter_apply = "touch {self.ran}"'
        world.home.config.write_text(config)
        world.do(OPEN, _open_dirty(world))
        write(world.sandbox("code"), {"kept": "finished\n", "notes": None})
        query(world.sandbox_urls()["last"], "UPDATE t SET v = 'new' WHERE id = 1")

    def learn(self):
        self.new = self.world.sources()
        assert (self.new["history"][1], self.ran.exists()) == ("", True), self.world.plan().error

    def go_on(self):
        has_run = self.ran.exists() or any("the after_apply of" in event for event in self.world.events())
        assert has_run == (self.world.plan().state == "applied"), "after_apply is lost, or ran without a landing"


class UndoDirty(ApplyDirty):
    """The database refuses, so the owner's uncommitted work must come back."""

    arm, learn = Undo.arm, Undo.learn


class Cancel(Scenario):
    request = CANCEL

    def arrange(self):
        super().arrange()
        self.world.do(CHECKPOINT)

    def check_outcome(self, outcome):
        super().check_outcome(outcome)
        assert (outcome, self.world.plan().state) == ("PLAN_CLEANED_UP", "cancelled")
        assert not (left := self.world.remains()), left


class Refresh(Scenario):
    request = "PLAN_REFRESH_REQUESTED"

    def arrange(self):
        super().arrange()
        for path in self.world.paths.values():
            write(path, {"theirs/file": "newer"})
        git(self.world.paths["code"], "add", "theirs")
        git(self.world.paths["code"], "commit", "-qm", "The branch has moved")
        for url in self.world.urls.values():
            query(url, "INSERT INTO t VALUES (3, 'theirs')")

    def learn(self):
        self.fresh = self.world.sandboxes()
        assert all(self.fresh[name] != self.work[name] for name in self.work), self.world.plan().error

    def check_outcome(self, outcome):
        super().check_outcome(outcome)
        assert self.world.sandboxes() == {"PLAN_REFRESHED": self.fresh, "PLAN_REFRESH_FAILED": self.work}[outcome]
        assert self.world.plan().state == "open"

    def go_on(self):
        self.world.do(APPLY)
        assert (ended := self.world.sources()) == vars(self).setdefault("ended", ended) != self.old


class Install(Open):
    """With an install that no earlier plan has run. Its result holds its own path, and git does not ignore it."""

    def arrange(self):
        command = 'mkdir deps; cp edited deps/got; echo "$PWD" > deps/where'
        settings = {"source": str(self.world.paths["code"]), "install": command, "install_key": ["edited"]}
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        self.world.home.config.write_text("\n".join(["[resources.code]", *lines]))
        self.data = self.world.opening("code", "db")

    def go_on(self):
        """Whatever was left, the next plan has whole dependencies, and `gc` removes all of them in the end."""
        world = self.world
        with world.about(OTHER):
            world.do(OPEN, world.opening("code"))
            found = {name: (world.sandbox("code") / "deps" / name).read_text() for name in ("got", "where")}
            assert found == {"got": (world.paths["code"] / "edited").read_text(), "where": f"{world.sandbox('code')}\n"}
            world.do(CANCEL)

    def check_the_pool(self):
        results.collect(self.world.home, timedelta(0), 0)
        assert not (left := list(self.world.home.installs.iterdir())), left
        super().check_the_pool()


class Reinstall(Install):
    """A refresh that changes the install's key."""

    request = Refresh.request

    def arrange(self):
        super().arrange()
        self.world.do(OPEN, self.data)
        self.data = None
        write(self.world.paths["code"], {"edited": "newer"})
        git(self.world.paths["code"], "commit", "-qm", "The key has changed", "edited")

    def learn(self):
        self.fresh = self.world.sandboxes()
        assert (self.world.sandbox("code") / "deps/got").read_text() == "newer", self.world.plan().error

    def check_outcome(self, outcome):
        Scenario.check_outcome(self, outcome)
        assert self.world.sandboxes() == {"PLAN_REFRESHED": self.fresh, "PLAN_REFRESH_FAILED": self.work}[outcome]


class SharedCopy(Open):
    """With a scratch copy of some rows. On PostgreSQL its shared copy is from before a migration, and is replaced."""

    def arrange(self):
        world, url = self.world, self.world.urls["db"]
        world.home.config.write_text(
            f'[resources.db]\nsource = "{url}"\napply = false\ncopy_rows = ["t"]\ncopy_age = "1d"'
        )
        self.data = world.opening("code", "db")
        with world.about("r"):
            world.do(OPEN, self.data)
            world.do(CANCEL)
        query(url, "CREATE INDEX migrated ON t (v)")

    def go_on(self):
        """Whatever was left, the next plan gets a whole copy, and `gc` removes all shared ones in the end."""
        world = self.world
        assert self.work["db"] == self.old["db"]
        with world.about(OTHER):
            world.do(OPEN, self.data)
            assert world.sandboxes()["db"] == self.old["db"]
            world.do(CANCEL)

    def check_the_pool(self):
        list(PostgresDatabases().collect_garbage(self.world.home, timedelta(0), dry_run=False))
        assert not (left := self.world.shared_copies()), left
        super().check_the_pool()


class Revert(Open):
    request = "PLAN_REVERT_REQUESTED"

    def arrange(self):
        self.first = self.world.sources()
        with self.world.about(OTHER):
            Scenario.arrange(self)
            self.world.do(APPLY)
        self.data = {"plan": OTHER}

    def go_on(self):
        if self.world.plan().state == "open":
            self.world.do(APPLY)
            assert self.world.sources() | {"history": None} == self.first | {"history": None}


class Batch(Scenario):
    """A plan with commits, files and rows leads another, through a gate. Both delete the same files."""

    request = APPLY

    def arrange(self):
        world = self.world
        gate = f"test -e {PLAN} -o -e {OTHER} -o -e kept"
        world.home.config.write_text(f'[resources.code]\nsource = "{world.paths["code"]}"\ngate = "{gate}"')
        self.databases = ["last", "db"] if world.server else ["last"]
        for row, plan in enumerate((PLAN, OTHER), start=10):
            with world.about(plan):
                world.do(OPEN, world.opening("code", "folder", *self.databases))
                write(world.sandbox("code"), {plan: "work"})
                write(world.sandbox("folder"), {f"made/{plan}": "work", "gone": None})
                for url in world.sandbox_urls().values():
                    query(url, f"INSERT INTO t VALUES ({row}, '{plan}')")
        query(world.plan().sandboxes["last"].url, "UPDATE t SET v = 'new' WHERE id = 1")
        world.send(APPLY, request=REQUEST)
        with world.about(OTHER):
            world.send(APPLY)

    def remember(self):
        """The outcomes say what must be there."""

    def learn(self):
        assert git(self.world.paths["code"], "reflog", "main").count("planyard:") == 1, "they did not land together"

    def check_outcome(self, outcome):
        code, is_applied = self.world.paths["code"], outcome == "PLAN_APPLIED"
        assert (query(self.world.urls["last"], "SELECT v FROM t WHERE id = 1") == [("new",)]) == is_applied
        assert ((code / PLAN).exists(), PLAN in git(code, "ls-tree", "--name-only", "main").split()) == (
            is_applied,
        ) * 2

    def go_on(self):
        world, code, applied = self.world, self.world.paths["code"], []
        for plan in (PLAN, OTHER):
            with world.about(plan):
                if world.plan().state == "applied":
                    self._check_own_part(plan, is_first=not applied)
                    applied.append(plan)
                else:
                    assert (world.sandbox("code") / plan).read_text() == "work", "the plan's work is lost"
                    world.do(CANCEL)
                if world.plan().cleanup == "retained":
                    world.do("PLAN_CLEANUP_REQUESTED")
        assert git(code, "log", "--reverse", "--format=%(trailers:key=Planyard-Plan,valueonly)").split() == applied
        assert git(code, "--no-optional-locks", "status", "--porcelain").split() == ["M", "kept"]
        made = {f"made/{plan}": "work" for plan in applied}
        assert texts(world.paths["folder"]) == ({"kept": "old\n", "edited": "old\n"} | made if applied else FILES)
        for name in self.databases:
            assert query(world.urls[name], "SELECT v FROM t WHERE id >= 10 ORDER BY id") == [(p,) for p in applied]

    def _check_own_part(self, plan, *, is_first):
        shown = diffs.diff(self.world.yard, plan, patch=False)["folder"]["changes"]
        assert [each["path"] for each in shown] == ["gone/file"] * is_first + [f"made/{plan}"], shown


class UndoBatch(Batch):
    """The leader's database refuses, so the batch is taken back and the rider lands alone."""

    arm = Undo.arm

    def learn(self):
        with self.world.about(OTHER):
            assert self.world.plan().state == "applied"


class OpenClone(Open):
    """A repository with a tag and another branch, which the clone is given and the source must keep for it."""

    def arrange(self):
        code = self.world.paths["code"]
        git(code, "tag", "-am", "A release", "v1")
        git(code, "branch", "side", git(code, "commit-tree", "-p", "main", "-m", "Aside", "main^{tree}"))
        self.data = _as_clone(self.world.opening("code"))

    def go_on(self):
        if self.world.plan().state == "open":
            git(self.world.sandbox("code"), "fsck", "--connectivity-only", "--no-dangling")
            assert git(self.world.sandbox("code"), "describe", "side").startswith("v1-1-")


class ApplyClone(Apply):
    """The agent has committed and staged in its clone, so the apply has objects to copy first."""

    def arrange(self):
        world = self.world
        world.do(OPEN, _as_clone(world.opening()))
        commit(world.sandbox("code"), {"committed": "by the agent"})
        world.edit("first")
        git(world.sandbox("code"), "add", "edited")
        git(world.paths["code"], "commit", "--allow-empty", "-qm", "The branch has moved")


def _as_clone(opening):
    code, *others = opening["resources"]
    return {"resources": [code | {"strategy": "git_clone"}, *others]}


_KINDS = (
    OpenClone,
    ApplyClone,
    Open,
    Reopen,
    Checkpoint,
    Rollback,
    RollbackParts,
    Approve,
    Apply,
    Undo,
    Cancel,
    Refresh,
    Install,
    Reinstall,
    SharedCopy,
    Revert,
    Batch,
    UndoBatch,
    OpenDirty,
    ApplyDirty,
    UndoDirty,
)
SCENARIOS = {kind.__name__.lower(): kind for kind in _KINDS}
