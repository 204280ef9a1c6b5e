"""A fleet on real PostgreSQL and Redis whose server and hosts act only when the test tells them to."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from redis import RedisError
from sqlalchemy import exists, select, update

from planyard.fleet import Fleet
from planyard.home import Home
from planyard.plans import receipts, records
from planyard.plans.accept.submit import Submission, submit
from planyard.plans.fleet import hosts, left_sites, lost_plans
from planyard.plans.store import log, tables
from planyard.plans.yard import Yard
from planyard.sandbox.host import disk
from planyard.service import lost_plans as service
from planyard.workers import runner
from planyard.workers.upkeep import moving
from tests.support.stores import folder_store
from tests.support.yards import eventually

_ROUNDS = 12
_IS_PENDING = tables.requests.c.outcome.is_(None)
_HAS_WORK = select(
    exists().where(_IS_PENDING)
    | exists().where(tables.left_sites.c.key == tables.hosts.c.key, tables.hosts.c.live)
    | exists().where(tables.plans.c.state == "open", ~tables.plans.c.move["done"].as_boolean())
)


class SteppedFleet:
    """A host that is not in `up` does nothing, as if it were paused."""

    def __init__(self, root, database_url, names="abc"):
        self.root, self.store = Path(root).resolve(), folder_store(Path(root).resolve() / "store")
        (home := Home(self.root / "server")).prepare()
        listen = ["--port", "0", "--unixsocket", home.redis_socket, "--save", ""]
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        self._redis = subprocess.Popen([program, *listen], stdout=subprocess.DEVNULL)
        self._fleet = Fleet(database_url, f"unix://{home.redis_socket}")
        self.server = Yard(home, self._fleet)
        self.database, self.up, self.names, self.config = self.server.database, set(), names, ""
        self.hosts = {name: Yard(Home(self.root / name), self._fleet, name) for name in names}

    def __enter__(self):
        eventually(self._redis_answers)
        self.database.migrate()
        for name in self.names:
            self.start(name)
        return self

    def __exit__(self, *_):
        self._redis.terminate()
        self._redis.wait()
        self.disconnect()
        for yard in (self.server, *self.hosts.values()):
            disk.remove(yard.home.run)

    def disconnect(self):
        for yard in (self.server, *self.hosts.values()):
            yard.database.engine.dispose()

    def configure(self, text, *, store=True):
        self.config = f"{text}\n{self.store}" if store else text
        for yard in (self.server, *self.hosts.values()):
            yard.home.config.write_text(self.config)

    def start(self, name, *, with_empty_disk=False):
        home = self.hosts[name].home
        if with_empty_disk:
            disk.remove(home.path)
            self.hosts[name].database.engine.dispose()
            self.hosts[name] = Yard(home, self._fleet, name)
            home.config.write_text(self.config)
        if not home.host_file.exists():
            home.host_file.write_text(f"{name} {uuid.uuid4().hex}\n")
        key, sizes = home.host_file.read_text().split()[1], {"workers": 1, "disk_free": 1, "disk_total": 1}
        with self.database.writing() as connection:
            lost_plans.give_back_to_new_home(connection, name, key)
            hosts.beat(
                connection, hosts.Report(name=name, key=key, home=str(home.path), version="", resources={}, **sizes)
            )
        self.up.add(name)

    def lose(self, *names, grace=timedelta()):
        self.up -= set(names)
        with self.database.writing() as connection:
            for name in names:
                hosts.mark_down(connection, name, grace=grace)

    def ask(self, plan, kind, /, **data):
        return submit(self.server, Submission(str(uuid.uuid4()), kind.event_type, plan, data))

    def do(self, plan, kind, /, **data):
        """The receipt of a request, once no host has anything left to do."""
        request = self.ask(plan, kind, **data)
        self.work()
        return self.receipt(request)

    def receipt(self, request):
        with self.database.reading() as connection:
            return receipts.get(connection, request)

    def work(self, *only):
        """What the server's chores and the workers of these hosts, or of all that are up, would do."""
        seen = None
        for _ in range(_ROUNDS):
            service.look(self.server)
            for name in only or sorted(self.up):
                self.step(name)
            with self.database.reading() as connection:
                seen, before = (log.last(connection), connection.execute(select(tables.plans.c.host)).all()), seen
                if seen == before or not connection.scalar(_HAS_WORK):
                    return

    def step(self, name):
        """Wake a host once for each plan with a request pending, be it another host's, and for each site left there."""
        moving.ask_for_sandboxes(self.hosts[name], name)
        self.server.broker.redis.flushall()
        with self.database.writing() as connection:
            connection.execute(update(tables.requests).where(_IS_PENDING).values(due_at=tables.now()))
            plans = [*connection.scalars(select(tables.requests.c.subject).where(_IS_PENDING).order_by("sequence"))]
            plans += left_sites.plans_on(connection, name)
        for plan in dict.fromkeys(plans):
            self.wake(name, plan)

    def wake(self, name, plan):
        with patch.dict(os.environ, PLANYARD_HOME=str(self.hosts[name].home.path)):
            runner.wake(self.hosts[name], plan)

    def plan(self, plan):
        with self.database.reading() as connection:
            return records.get(connection, plan)

    def folder(self, plan, resource="code"):
        return Path(self.plan(plan).sandboxes[resource].path)

    def events(self, plan):
        with self.database.reading() as connection:
            return [json.loads(body) for _, body in log.read(connection, 0, 1000, plan)]

    def hosts_with(self, plan):
        """The hosts that have anything of a plan on their disks."""
        return [name for name, yard in self.hosts.items() if list(yard.home.plans.glob(f"*{plan}*"))]

    def _redis_answers(self):
        with suppress(RedisError):
            return self.server.broker.redis.ping()
