"""Those who work on the shared resources: agents through the yard, and a writer who goes round it."""

import json
import random
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from redis import RedisError

from planyard import urls
from planyard.errors import PlanyardError
from planyard.events.streams import REQUESTS
from planyard.transport import Refused
from tests.support import habits
from tests.support.repos import git, make_repo
from tests.support.trees import write

FILE_RESOURCES = ("code", "folder", "layer")
_TYPES = {"apply": "PLAN_APPLY_REQUESTED", "cancel": "PLAN_CANCELLED"}

# These copy nothing of another plan's, which may yet be reverted, and keep the agent's own files.
_HABITS = (
    habits.commit_all,
    habits.rebase,
    habits.merge,
    habits.fast_forward,
    habits.squash_onto_the_branch,
    habits.unstage_onto_the_branch,
    habits.take_back_the_last_commit,
    habits.amend,
    habits.cherry_pick,
)


def sql(path, statement, *values):
    """On PostgreSQL it is tried until the server is back, so it must be safe to run twice."""
    while urls.is_postgres(str(path)):
        try:
            with psycopg.connect(path, autocommit=True) as connection:
                cursor = connection.execute(statement.replace("?", "%s"), values)
                return cursor.fetchall() if cursor.description else []
        except psycopg.OperationalError as error:
            if "does not exist" in str(error):
                raise
        time.sleep(0.2)
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


class Sources:
    """Each has a log that plans append to, so that they conflict, and a lost update would show."""

    # The codes with which a request may fail through no fault of its plan.
    excuses = frozenset()
    # What an agent calls the target branch in its sandbox.
    branch = "main"

    def __init__(self, root, *, is_gated):
        self.is_gated = is_gated
        self.paths = {name: Path(root, name) for name in (*FILE_RESOURCES, "db")}
        self.from_outside = {name: {} for name in self.paths}
        make_repo(self.paths["code"], {"log": ""})
        for name in ("folder", "layer"):
            write(self.paths[name], {"log": ""})
        sql(self.paths["db"], "PRAGMA journal_mode = WAL")
        sql(self.paths["db"], "CREATE TABLE marks (name text PRIMARY KEY, content text)")
        sql(self.paths["db"], "INSERT INTO marks VALUES ('log', '')")

    def wanted(self, names, *, is_clone):
        """The fields of a request to open a plan on these."""
        resources = [{"name": name, "source": str(self.paths[name])} for name in names]
        return {"resources": resources, "strategies": strategies(names, is_clone=is_clone)}

    def write_from_outside(self, resource, name, content):
        put(resource, self.paths[resource], name, content)
        if resource == "code":
            # It fails while an apply holds the index; the file then stays uncommitted until a later try.
            git(self.paths["code"], "add", "outside-*", check=False)
            git(self.paths["code"], "commit", "-qm", "Outside", check=False)

    def markers(self):
        return sql(self.paths["db"], "SELECT name FROM sqlite_master WHERE type = 'view'")

    def riders(self):
        """How many plans' commits came without a move of the branch of their own."""
        moved_to = set(git(self.paths["code"], "reflog", "--format=%H", "main").split())
        return len(landings(self.paths["code"]).keys() - moved_to)


def strategies(names, *, is_clone):
    wanted = {"layer": "overlay", "code": "git_clone" if is_clone else "git_worktree"}
    return {name: wanted[name] for name in names if name in wanted}


def landings(repo):
    """The plan of each commit that landed one. A merge and the commit of uncommitted work below it count as one."""
    layout = "--format=%H|%P|%(trailers:key=Planyard-Plan,valueonly,separator=%x20)"
    commits = [line.split("|") for line in git(repo, "log", layout, "main").splitlines()]
    below = {(parent, plan) for _, parents, plan in commits for parent in parents.split()[1:]}
    return {commit: plan for commit, _, plan in commits if plan and (commit, plan) not in below}


def put(resource, place, name, content):
    if resource == "db":
        sql(
            place,
            "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET content = excluded.content",
            name,
            content,
        )
    else:
        write(place, {name: content})


def contents(resource, place):
    if resource == "db":
        return dict(sql(place, "SELECT * FROM marks"))
    return {path.name: path.read_text() for path in Path(place).iterdir() if path.name != ".git"}


def places_in(receipt):
    refs = receipt["plan"]["sandboxes"]
    return {name: ref["path"] or ref["url"].removeprefix("sqlite:///") for name, ref in refs.items()}


class Agent:
    """One plan's life, decided by the seed and its number alone. Its mark is a name of its own in each resource."""

    def __init__(self, yard, sources, seed, number):
        self.yard, self.sources, self.random = yard, sources, random.Random(f"{seed}/{number}")
        self.id = self.mark = f"plan-{number}"
        self.resources = self.random.sample(list(sources.paths), self.random.randint(2, len(sources.paths)))
        if number // 12 % 3 == 1:  # several in a row on the branch alone, so that they land in batches
            self.resources = ["code"]
        self.is_bad = sources.is_gated and "code" in self.resources and self.random.random() < 0.1
        self.reverted_by = None
        self.logs_in = self.random.choice([None, None, None, *self.resources])
        self._requests = 0

    def live(self, work=None):
        try:
            (work or self._work)()
        except Refused as refusal:
            if refusal.error.code not in self.sources.excuses:
                raise
            time.sleep(1)
            with suppress(Refused):  # it may never have been opened, or have ended
                self.yard.wait(self._ask("cancel", self.reverted_by))

    def _work(self):
        opened = self._ask("", id=self.id, **self.sources.wanted(self.resources, is_clone=self.random.random() < 0.5))
        if self.random.random() < 0.05:
            self.yard.wait(self._ask("cancel"))
            return
        places = places_in(self._done(opened))
        self._edit(places)
        if "code" in places and self.random.random() < 0.5:
            self._use_git(places["code"])
        self._finish(places)

    def _edit(self, places):
        for name, place in places.items():
            put(name, place, self.mark, "whole")
        if self.is_bad:
            put("code", places["code"], "bad", self.id)
        if name := self.logs_in:
            log = sql(places[name], "SELECT content FROM marks WHERE name = 'log'")[0][0] if name == "db" else None
            put(
                name,
                places[name],
                "log",
                (Path(places[name], "log").read_text() if log is None else log) + f"{self.mark}\n",
            )
        if self.random.random() < 0.3:
            self._done(self._ask("checkpoints", name="good"))
            for name, place in places.items():
                put(name, place, self.mark, "spoilt")
                put(name, place, f"junk-{self.id}", "spoilt")
            self._done(self._ask("rollback", checkpoint="good"))
        if self.random.random() < 0.2:
            self._refresh(places)

    def _finish(self, places):
        if self._end(places=places):
            self._perhaps_revert()

    def _perhaps_revert(self):
        if not self.logs_in and self.random.random() < 0.15:
            self.reverted_by = self._done(self._ask("revert"))["plan"]["id"]
            self._end(self.reverted_by)

    def _use_git(self, sandbox, choices=_HABITS):
        """Its mark is made whole last, so that every plan lands a commit of planyard's."""
        if git(sandbox, "ls-files", "--unmerged"):  # settled by an edit, which is enough for planyard and not for git
            git(sandbox, "add", "log")
        put("code", sandbox, self.mark, "a draft")
        time.sleep(self.random.random())  # for the branch to move
        habit, target = self.random.choice(choices), self.sources.branch
        if habit is habits.cherry_pick:
            target = git(sandbox, "log", "-1", "--format=%H", "--grep=^Outside$", target) or "HEAD"
        habit(sandbox, target)
        put("code", sandbox, self.mark, "whole")

    def _refresh(self, places):
        if error := self.yard.wait(self._ask("refresh"))["error"]:
            if not error["conflicts"]:
                raise Refused(PlanyardError.from_json(error))
            assert [each["resource"] for each in error["conflicts"]] == [self.logs_in], error
            if self.logs_in != "db":  # both sides' lines stay
                lines = Path(places[self.logs_in], "log").read_text().splitlines(keepends=True)
                put(self.logs_in, places[self.logs_in], "log", "".join(line for line in lines if line[0] not in "<=>"))

    def _end(self, plan=None, places=None):
        """True if it was applied."""
        choice = self.random.random()
        if choice > 0.1:
            applying = self._ask("apply", plan)
            if choice > 0.9:
                with suppress(Refused):  # a cancel that races the apply, and may come too late
                    self._ask("cancel", plan)
            error = self.yard.wait(applying)["error"]
            if error is None:
                return True
            if choice <= 0.9 and places and any(each["kind"] == "taken_back" for each in error["conflicts"]):
                self._refresh(places)
                return self._end()
            expected = {"conflict", "cancelled", "source_moved", self.is_bad and "gate_failed", *self.sources.excuses}
            assert error["code"] in expected, error
        self._cancel(plan)
        return False

    def _cancel(self, plan=None):
        try:
            self.yard.wait(self._ask("cancel", plan))
        except Refused as refusal:
            if refusal.error.code != "already_done":
                raise
            self.yard.wait(self.yard.get(f"/v1/plans/{plan or self.id}/request"))

    def _done(self, receipt):
        receipt = self.yard.wait(receipt)
        if receipt["error"]:
            raise Refused(PlanyardError.from_json(receipt["error"]))
        return receipt

    def _ask(self, verb, plan=None, **data):
        """Often twice, by either way in."""
        self._requests += 1
        plan = plan or self.id
        key, target = f"{self.mark}/{self._requests}", f"/v1/plans/{plan}/{verb}" if verb else "/v1/plans"
        twice = self.random.random()
        if twice < 0.2 and verb in _TYPES:
            with suppress(RedisError):
                self.yard.redis.xadd(
                    REQUESTS, {"event": json.dumps({"id": key, "type": _TYPES[verb], "subject": plan, "data": data})}
                )
        receipt = self.yard.post(target, key, **data)
        if twice > 0.8:
            assert self.yard.post(target, key, **data)["request"] == receipt["request"]
        return receipt


class Outsider:
    """Writes straight to the newest sources, and notes each write that it was told had succeeded."""

    def __init__(self, eras, pause=0.5):
        self.eras, self.pause = eras, pause

    def work(self, stop):
        count = 0
        while not stop.wait(self.pause):
            count += 1
            sources = self.eras[-1]
            resource, name = list(sources.paths)[count % len(sources.paths)], f"outside-{count % 40}"
            sources.write_from_outside(resource, name, str(count))
            sources.from_outside[resource][name] = str(count)
