"""A fleet of real processes on loopback: Redis, `planyard serve`, and a `planyard worker` for each host."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from redis import Redis

from planyard.errors import Unavailable
from planyard.home import Home
from planyard.plans.fleet import tokens
from planyard.plans.store.database import PostgresDatabase
from planyard.transport import Server, exchange
from tests.support.yards import PATIENCE, Process, RunningYard, eventually

PLANYARD = [sys.executable, "-m", "planyard"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Worker(Process):
    """Its Celery is in a session of its own, so a signal for the whole host goes to each process."""

    def kill(self, signal="SIGKILL"):
        if self.status == "running" and signal != "SIGTERM":
            for process in psutil.Process(self.child.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    {"SIGKILL": process.kill, "SIGSTOP": process.suspend, "SIGCONT": process.resume}[signal]()
        super().kill(signal)


class RunningFleet(RunningYard):
    """Has `RunningYard`'s methods, over TCP with a token of the scope `all`. All its processes read one config."""

    def __init__(self, path, database_url, hosts=("a",), env=None, address="127.0.0.1", store=""):
        """`store` is a `[store]` table from tests/support/stores.py, which every config then gets."""
        self.root, self.database_url, self.store = Path(path).resolve(), database_url, store
        self.home = Home(self.root / "server")
        self.home.prepare()
        self.reset()
        self.database = PostgresDatabase(database_url)
        self.database.migrate()
        self.token = self.new_token("tester")
        redis_port, self.url = free_port(), f"http://{address}:{free_port()}"
        self.redis_url = f"redis://:sesame@{address}:{redis_port}/0"
        self.plain = {name: value for name, value in os.environ.items() if not name.startswith("PLANYARD_")}
        self.env = self.plain | {
            "PLANYARD_HOME": str(self.home.path),
            "PLANYARD_CONFIG": str(self.home.config),
            "PLANYARD_DATABASE_URL": database_url,
            "PLANYARD_REDIS_URL": self.redis_url,
            **(env or {}),
        }
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        listen = ["--bind", address, "--port", str(redis_port), "--requirepass", "sesame", "--save", ""]
        logs = self.home.logs
        self.broker = Process("redis", [program, *listen, "--dir", str(self.home.run)], self.env, logs / "redis.log")
        serving = [*PLANYARD, "serve", "--bind", self.url.removeprefix("http://")]
        self.service = Process("service", serving, self.env, logs / "service.log")
        self.hosts = {name: self.worker_for(name) for name in hosts}
        self.redis = Redis.from_url(self.redis_url, protocol=2)

    def __exit__(self, *_):
        self.redis.close()
        self.database.engine.dispose()
        for process in (*self.hosts.values(), self.service, self.broker):
            process.kill()
        shutil.rmtree(self.home.run)

    def worker_for(self, name):
        env = self.env | {"PLANYARD_HOME": str(self.root / name), "PLANYARD_YARD__WORKERS": "3"}
        return Worker(name, [*PLANYARD, "worker", "--host", name], env, self.home.logs / f"{name}.log")

    def start(self):
        for process in (self.broker, self.service, *self.hosts.values()):
            process.start()
        eventually(lambda: self.live_hosts() >= set(self.hosts), lambda: [each.logs() for each in self.hosts.values()])

    def configure(self, text):
        super().configure(f"{text}\n{self.store}" if self.store else text)

    def live_hosts(self):
        return {host["name"] for host in self.get("/v1/status")["hosts"] if host["live"]}

    def new_token(self, name, scope="all"):
        with self.database.writing() as connection:
            return tokens.create(connection, name, scope)

    def command(self, *words, host="elsewhere", token=None):
        """The exit status of the `planyard` command on that host, and all that it prints."""
        env = {"PLANYARD_URL": self.url, "PLANYARD_TOKEN": token or self.token, "PLANYARD_HOME": str(self.root / host)}
        argv = [*PLANYARD, *map(str, words)]
        ended = subprocess.run(
            argv, env=self.plain | env, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        return ended.returncode, ended.stdout + ended.stderr

    def remains(self, plan):
        return sorted(path.name for path in (self.root / plan["host"] / "plans").iterdir() if plan["id"] in path.name)

    def _exchange(self, target, body=None, key=""):
        def attempt():
            with suppress(Unavailable):
                return exchange(Server.at(self.url, self.token), target, body, key=key, timeout=PATIENCE)

        return eventually(attempt, lambda: self.service.logs()[-2000:])
