"""Sources of every strategy and a yard without processes, which can be put back as they were for each case."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from redis import RedisError
from sqlalchemy import select

from planyard import urls
from planyard.home import Home
from planyard.plans import records
from planyard.plans.accept.submit import Submission, submit
from planyard.plans.store import log, tables
from planyard.plans.yard import Yard
from planyard.sandbox.host import disk, mounts
from planyard.workers import plan_locks, runner
from planyard.workers.upkeep import purging
from tests.support import postgres
from tests.support.repos import git, make_repo
from tests.support.trees import tree, write
from tests.sweep.repeats import picture_of

PLAN = "p"
STRATEGIES = {"code": "git_worktree", "folder": "copy_on_write", "layer": "overlay"}
DATABASES = ("db", "last")
FILES = {"kept": "old\n", "edited": "old\n", "gone/file": "old\n"}
ROWS = "CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old'), (2, 'old')"

_OF_THE_YARD = ("state", "plans", "bases", "landed", "locks", "pool", "installs", "copies", "trash")
PARTS = ("sources", *(f"yard/{name}" for name in _OF_THE_YARD))
_ROUNDS = 12


def query(url, script):
    if urls.is_postgres(url):
        return postgres.sql(url, script)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in script.split(";")][-1]


def database_state(url):
    """Its rows, and the names of its indexes."""
    listing = "SELECT indexname FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    if not urls.is_postgres(url):
        listing = "SELECT name FROM sqlite_master WHERE type = 'index'"
    return query(url, "SELECT * FROM t ORDER BY id"), query(url, listing)


def strays_in(folder, databases):
    """The temporary names, locks and markers in a folder and in some databases."""
    found = [path for pattern in (".planyard*", "*.lock", "*-journal") for path in folder.rglob(pattern)]
    for url in databases.values():
        names = "nspname FROM pg_namespace" if urls.is_postgres(url) else "name FROM sqlite_master"
        found += [name for (name,) in query(url, f"SELECT {names}") if "planyard" in name]
    return found


class World:
    """With `server`, the resource `db` is on PostgreSQL; else it is SQLite, as `last` always is.

    `subject` is the plan that the methods are about.
    """

    def __init__(self, root, server=None):
        self.root, self.server = Path(root), server
        self.subject = PLAN
        self.home = Home(self.root / "yard")
        self.home.prepare()
        self.yard = Yard(self.home)
        self.paths = {name: self.root / "sources" / name for name in STRATEGIES}
        self.urls = {name: f"sqlite:///{self.root}/sources/{name}.db" for name in DATABASES}
        if server:
            self.urls["db"] = server.database()

    def __enter__(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        listen = ["--port", "0", "--unixsocket", self.home.redis_socket, "--save", ""]
        self._redis = subprocess.Popen([program, *listen], stdout=subprocess.DEVNULL)
        while not self._redis_answers():
            time.sleep(0.01)
        self.yard.database.migrate()
        make_repo(self.paths["code"], FILES)
        write(self.paths["code"], {"kept": "the owner's uncommitted work\n"})
        for name in ("folder", "layer"):
            write(self.paths[name], FILES)
        for url in self.urls.values():
            query(url, ROWS)
        return self

    def __exit__(self, *_):
        self._unmount()
        self._redis.terminate()
        self._redis.wait()
        disk.remove(self.home.run)

    def save(self, name):
        self._copy(self.root, self.root / name)
        for database in self._on_the_server():
            self._clone(database, f"{name}_{database}")

    def restore(self, name):
        self._copy(self.root / name, self.root)
        self.yard.broker.redis.flushall()
        for database in self._on_the_server():
            postgres.sql(self.server.admin_url, f"DROP DATABASE {database} WITH (FORCE)")
        for saved in self.server.databases() if self.server else ():
            if saved.startswith(f"{name}_"):
                self._clone(saved, saved.removeprefix(f"{name}_"))
        for layers in self.home.plans.glob("*/records/layer/layers"):
            mounts.ensure(layers, layers.parents[2] / "sandboxes/layer")

    def send(self, kind, data=None, request=None):
        return submit(
            self.yard,
            Submission(request or f"{kind}/{self.subject}", kind, self.subject, data or {}, directory=self.root),
        )

    def opening(self, *only):
        files = [{"name": name, "source": str(self.paths[name]), "strategy": STRATEGIES[name]} for name in self.paths]
        resources = files + [{"name": name, "source": url} for name, url in self.urls.items()]
        return {"resources": [each for each in resources if not only or each["name"] in only]}

    def work(self, rounds=_ROUNDS):
        """What the sweeper and a worker would do, with no waiting for a back-off or a lock's life."""
        for _ in range(rounds):
            with suppress(Exception):  # as Celery would log it and go on
                with self.yard.database.reading() as connection:
                    pending = select(tables.requests.c.subject).where(tables.requests.c.outcome.is_(None))
                    if not (plans := sorted(set(connection.scalars(pending)))):
                        log.mirror(self.yard.database, self.yard.streams)
                        if self.home.in_trash():
                            purging.tidy(self.yard)
                            continue
                        return True
                for plan in plans:
                    self._hurry(plan)
                    runner.wake(self.yard, plan)
        return False

    def do(self, kind, data=None, request=None):
        self.send(kind, data, request)
        assert self.work(), f"{kind} never ends: {self.plan().error}"

    def edit(self, text):
        for name in self.paths:
            write(self.sandbox(name), {"edited": text, "gone": None, f"{text}/file": text})
        for url in self.sandbox_urls().values():
            query(url, f"UPDATE t SET v = '{text}' WHERE id = 1")
        query(self.sandbox_urls()["db"], f"DELETE FROM t WHERE id = 2; CREATE INDEX by_{text} ON t (v)")
        query(self.sandbox_urls()["db"], f"ALTER TABLE t ADD of_{text} text DEFAULT 'none'; UPDATE t SET of_{text} = v")

    @contextmanager
    def about(self, plan):
        outer, self.subject = self.subject, plan
        try:
            yield
        finally:
            self.subject = outer

    def plan(self):
        with self.yard.database.reading() as connection:
            return records.find(connection, self.subject)

    def events(self):
        with self.yard.database.reading() as connection:
            return [body for _, body in log.read(connection, 0, 1000)]

    def sandbox(self, name):
        return self.home.plans / self.subject / "sandboxes" / name

    def sandbox_urls(self):
        plan = self.plan()
        return {
            name: plan.variables[f"PLANYARD_RESOURCE_{name.upper()}"] for name in DATABASES if name in plan.sandboxes
        }

    def sources(self):
        code = self.paths["code"]
        history = (
            git(code, "log", "--topo-order", "--format=%T"),
            git(code, "--no-optional-locks", "status", "--porcelain"),
        )
        states = {name: tree(path) for name, path in self.paths.items()}
        return states | {name: database_state(url) for name, url in self.urls.items()} | {"history": history}

    def sandboxes(self):
        status = git(self.sandbox("code"), "--no-optional-locks", "status", "--porcelain=v2", "--branch")
        states = {name: tree(self.sandbox(name)) for name in self.paths if name in self.plan().sandboxes}
        return states | {name: database_state(url) for name, url in self.sandbox_urls().items()} | {"git": status}

    def strays(self):
        """What no source may hold once a request has its outcome."""
        return strays_in(self.root / "sources", self.urls)

    def remains(self):
        """What nothing may hold once the plan is cleaned up."""
        git_dir = self.paths["code"] / ".git"
        mounted = [line for line in Path("/proc/mounts").read_text().splitlines() if f" {self.root}/yard" in line]
        copies = [name for name in self._on_the_server() if name.startswith("planyard") and "_shared_" not in name]
        return [*self.home.plans.iterdir(), *git_dir.rglob("*planyard*"), *git_dir.glob("worktrees"), *mounted, *copies]

    def shared_copies(self):
        """What outlasts the plans, until `gc`."""
        return [*self.home.copies.iterdir(), *(name for name in self._on_the_server() if "_shared_" in name)]

    def picture(self):
        """All that would outlive a worker, or None if that cannot be told, as of a PostgreSQL server."""
        files = None if self.server else picture_of([self.root / "sources", self.home.path])
        return files and (files, self.yard.broker.redis.info("persistence")["rdb_changes_since_last_save"])

    def _hurry(self, plan):
        # On a connection of its own, which is not watched: this is the passing of time, not a step.
        with closing(sqlite3.Connection(self.home.database, isolation_level=None)) as connection:
            connection.execute("UPDATE requests SET due_at = '2000-01-01 00:00:00.000000' WHERE outcome IS NULL")
        self.yard.broker.redis.delete(plan_locks.key(plan))

    def _clone(self, old, new):
        run = partial(postgres.sql, self.server.admin_url)
        run(f"CREATE DATABASE {new} TEMPLATE {old} OWNER {postgres.OWNER}")
        [(note,)] = run(
            f"SELECT quote_nullable(shobj_description(oid, 'pg_database')) FROM pg_database WHERE datname = '{old}'"
        )
        run(f"COMMENT ON DATABASE {new} IS {note}; REVOKE ALL ON DATABASE {new} FROM PUBLIC")

    def _on_the_server(self):
        return [name for name in self.server.databases() if name.startswith(("app", "planyard"))] if self.server else []

    def _copy(self, old, new):
        self._unmount()
        self.yard.database.engine.dispose()
        (new / "yard").mkdir(parents=True, exist_ok=True)
        for part in PARTS:
            disk.remove(new / part)
        # Together, so that the hard links between plans and bases are kept.
        subprocess.run(["cp", "-a", "--parents", *PARTS, new], cwd=old, check=True)

    def _unmount(self):
        for plan in list(self.home.plans.glob("[!.]*")):
            mounts.unmount(plan / "sandboxes/layer")
            # The kernel leaves a folder here that even its owner may not read.
            disk.remove(plan / "records/layer/layers/work/work")

    def _redis_answers(self):
        with suppress(RedisError):
            return self.yard.broker.redis.ping()
        return False
