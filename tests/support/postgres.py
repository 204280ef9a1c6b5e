"""A throwaway PostgreSQL server with default settings, and an ordinary role that owns its databases."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from platformdirs import user_cache_path

from planyard import urls
from planyard.local import conda
from tests.support.plans import Plan, resource

OWNER, PASSWORD = "keeper", "open-sesame"
_MEMORY = Path("/dev/shm")  # noqa: S108


def find_tools():
    """The folder of the server's programs. Afterwards pg_dump is on the PATH."""
    found = [Path(initdb).resolve()] if (initdb := shutil.which("initdb")) else []
    found += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    whole = (each.parent for each in found if all((each.parent / tool).exists() for tool in ("pg_ctl", "pg_dump")))
    folder = next(whole, None) or _installed()
    if str(folder) not in os.environ["PATH"].split(os.pathsep):
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return folder


def _installed():
    # The server cannot run as root, and no other user can reach root's own cache.
    prefix = (Path("/var/cache/planyard") if os.geteuid() == 0 else user_cache_path("planyard")) / "postgresql"
    return conda.install("postgresql", prefix, program="initdb").parent


def sql(url, script):
    """Run a script as one transaction. Returns the rows of its last statement."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(script)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []


class Postgres:
    """Its files are in memory where there is room, unless `on_disk`."""

    def __init__(self, *, on_disk=False, address="127.0.0.1", tools=None):
        self._address = address
        is_roomy = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 2 << 30
        self._parent = _MEMORY if is_roomy and not on_disk else "/tmp"  # noqa: S108
        self._tools = tools or find_tools()
        self._numbers = itertools.count(1)
        self.user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="planyard-postgres-", dir=self._parent))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.admin_url = f"postgresql://admin:{PASSWORD}@{self._address}:{self.port}/postgres"
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h {self._address} -k {self.folder}"
        self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log", "-o", options)

    def stop(self, mode="fast"):
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--pgdata=data", f"--mode={mode}")

    def hurry(self):
        """Make connections cheap, with little memory to map and a quick hash of the password, and flush nothing."""
        access = self.folder / "data" / "pg_hba.conf"
        access.write_text(access.read_text().replace("scram-sha-256", "md5"))
        roles = "; ".join(f"ALTER ROLE {role} PASSWORD '{PASSWORD}'" for role in (OWNER, "admin"))
        settings = ("ALTER SYSTEM SET fsync = off", "ALTER SYSTEM SET shared_buffers = '16MB'")
        for statement in (*settings, f"SET password_encryption = md5; {roles}"):
            sql(self.admin_url, statement)
        self.stop()
        self.start()

    def database(self):
        """The URL of a new, empty database, for its owner."""
        name = f"app_{next(self._numbers)}"
        sql(self.admin_url, f"CREATE DATABASE {name} OWNER {OWNER}")
        return f"postgresql://{OWNER}:{PASSWORD}@{self._address}:{self.port}/{name}"

    def drop(self, url):
        sql(self.admin_url, f'DROP DATABASE IF EXISTS "{urls.database(url)}" WITH (FORCE)')

    def databases(self):
        """The names of all but the server's own, sorted."""
        query = "SELECT datname FROM pg_database WHERE NOT datistemplate AND datname <> 'postgres' ORDER BY 1"
        return [name for (name,) in sql(self.admin_url, query)]

    def _set_up(self):
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self.user["user"], self.user["group"])
        self._run(
            "initdb",
            *("--pgdata=data", "--username=admin", "--pwfile=password", "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--no-locale", "--no-sync"),
        )
        with (self.folder / "data" / "pg_hba.conf").open("a") as access:
            access.write("host all all samenet scram-sha-256\n")
        self.start()
        [(version,)] = sql(self.admin_url, "SHOW server_version_num")
        grant = f"GRANT SET ON PARAMETER session_replication_role TO {OWNER}"
        if int(version) < 150_000:  # where only a superuser may apply rows
            grant = f"ALTER ROLE {OWNER} SUPERUSER"
        sql(self.admin_url, f"CREATE ROLE {OWNER} LOGIN CREATEDB PASSWORD '{PASSWORD}'; {grant}")

    def _run(self, tool, *words):
        done = subprocess.run(
            [self._tools / tool, *words], cwd=self.folder, capture_output=True, text=True, check=False, **self.user
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


class Scene:
    """One source, and the plans on it."""

    def __init__(self, server, home):
        self.server, self.home = server, home
        self.url = server.database()
        self.admin_url = urls.with_database(server.admin_url, urls.database(self.url))
        self.plans = []

    def plan(self, url=None):
        source = resource(url or self.url, "transaction_rollback", name="db")
        self.plans.append(Plan(self.home, source, plan=f"p-{len(self.plans)}"))
        return self.plans[-1]

    def open(self, script="SELECT"):
        """A plan on the source, once the script has run there."""
        self.source(script)
        return self.plan().open()

    def source(self, script):
        return sql(self.url, script)

    def url_of(self, plan):
        return urls.with_database(self.url, urls.database(plan.manager.refs()["db"].url))

    def sandbox(self, plan, script):
        return sql(self.url_of(plan), script)

    def contents(self, url=None):
        """The schema and the rows, as the sorted lines of a dump, without the sequences' values."""
        command = ["pg_dump", "--exclude-schema=planyard_marker_*", "--inserts", url or self.url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        ignored = ("--", "\\", "SELECT pg_catalog.setval")
        return sorted(line for line in dump.splitlines() if line and not line.startswith(ignored))


@pytest.fixture
def scene(postgres, tmp_path):
    made = Scene(postgres, tmp_path / "home")
    yield made
    for plan in made.plans:
        plan.manager.cleanup_all()
    postgres.drop(made.url)


class Templates:
    """Template databases, which a superuser makes for a test."""

    def __init__(self, server):
        self.server = server

    def make(self, name, script, clauses=""):
        sql(self.server.admin_url, f"CREATE DATABASE {name} IS_TEMPLATE true TEMPLATE template0 {clauses}")
        sql(urls.with_database(self.server.admin_url, name), script)

    def follow(self, hint):
        """Does what a refusal's hint says."""
        create, script = hint.removeprefix("once, as a superuser: ").split("; and then in that database: ")
        sql(self.server.admin_url, create)
        sql(urls.with_database(self.server.admin_url, create.split()[2]), script)


@pytest.fixture
def templates(postgres):
    yield Templates(postgres)
    for (name,) in sql(postgres.admin_url, "SELECT datname FROM pg_database WHERE datname ~ '^template_'"):
        sql(postgres.admin_url, f"ALTER DATABASE {name} IS_TEMPLATE false")
        sql(postgres.admin_url, f"DROP DATABASE {name}")
