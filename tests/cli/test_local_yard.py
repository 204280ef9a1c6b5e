import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from planyard import __version__

ROLES = {"supervisor", "redis", "server", "worker"}
IMPATIENT_SUPERVISOR = """
import fcntl
from planyard.home import Home
from planyard.local import record, starting, supervisor

home = Home.locate()
home.prepare()
lock = record.supervisor_lock(home).open("ab")
fcntl.flock(lock, fcntl.LOCK_EX)
supervisor.Supervisor(home, lock.fileno(), starting.prepare(home, print), idle_seconds=0.5).run()
"""


def living(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def starts(cli, role):
    lines = (cli.home / "logs" / "supervisor.log").read_text().splitlines()
    return sum((entry["event"], entry.get("role")) == ("process started", role) for entry in map(json.loads, lines))


def test_many_commands_start_one_yard_that_is_private_and_apart_from_them(own):
    inherited = {"PLANYARD_PLAN": "p-1", "PLANYARD_RESOURCE_X": "x", "GIT_DIR": "x", "CELERY_BROKER_URL": "memory://"}
    for command in [own.start("list", env=inherited) for _ in range(5)]:
        assert "No plans yet" in own.finish(command).err
    status = own.json("status")
    assert {each["role"] for each in status["processes"]} == ROLES
    assert starts(own, "server") == 1
    assert not inherited.keys() & psutil.Process(own.pids("server")[0]).environ().keys()
    assert Path(status["redis_url"].removeprefix("unix://")).parent.stat().st_mode & 0o077 == 0
    assert own("down").out == "Stopped the yard.\n"
    assert living(each["pid"] for each in status["processes"]) == []
    assert own("down").out == "The yard was not running.\n"


def test_the_yard_survives_the_death_of_its_parts_and_of_its_supervisor(own):
    plan, _ = own.open(own.directory())
    workers = own.pids("worker")
    assert len(workers) > 1
    for pid in (workers[0], *own.pids("redis", "server")):
        os.kill(pid, signal.SIGKILL)
    own("checkpoint", plan)
    assert living(workers) == []

    supervisor, *orphans = own.pids()
    for pid in (supervisor, own.pids("worker")[0]):
        os.kill(pid, signal.SIGKILL)
    own.eventually(lambda: not living([supervisor]))
    assert "lost their supervisor" in own("status").out
    assert own.json("show", plan)["state"] == "open"
    assert living(orphans) == []
    assert {each["role"] for each in own.json("status")["processes"]} == ROLES


def test_a_newer_command_restarts_an_older_yard_and_an_older_one_does_not(own):
    first = own.json("up", "--detach")["processes"][0]["pid"]
    record = own.home / "state" / "supervisor.json"
    record.write_text(record.read_text().replace(f'"{__version__}"', '"999.0.0"'))
    own("list")
    assert own.pids("supervisor") == [first]
    record.write_text(record.read_text().replace("999.0.0", "0.0.1"))
    assert "Restarting the yard" in own("list").err
    assert (living([first]), own.json("status")["version"]) == ([], __version__)


def test_a_command_with_another_config_than_the_yards_is_refused(cli):
    cli("list")
    assert cli.json("config")["path"] == str(cli.home / "planyard.toml")
    assert "planyard down" in cli("list", env={"PLANYARD_CONFIG": "other.toml"}, status=2).err


def test_a_yard_that_cannot_start_shows_the_end_of_the_log_and_leaves_nothing_running(own):
    broken = own.directory("bin", {"redis-server": "#!/bin/sh\necho out of order\nexit 3\n"})
    (broken / "redis-server").chmod(0o755)
    path = {"PATH": f"{broken}{os.pathsep}{own.env['PATH']}"}
    for command in ("list", "up"):
        errors = own(command, env=path, status=1).err
        assert "redis keeps failing (exit status 3)" in errors
        assert "out of order" in errors
        own.eventually(lambda: own.pids() == [])
    assert "out of order" in own("status").out


def test_an_idle_yard_stops_by_itself(own):
    ended = own("-c", IMPATIENT_SUPERVISOR, program="python")
    assert json.loads(ended.err.splitlines()[-1])["reason"] == "idle"
    assert own.pids() == []


def test_a_yard_is_not_idle_while_its_trash_is_being_emptied(own):
    # So many that the purge outlasts the idle time.
    for number in range(300):
        (own.home / "trash" / f"{number:024}" / "folder").mkdir(parents=True)
    own("-c", IMPATIENT_SUPERVISOR, program="python")
    assert list((own.home / "trash").iterdir()) == []


def test_a_yard_stops_when_its_home_is_removed(own):
    own("up", "--detach")
    pids = own.pids()
    shutil.move(own.home, own.folder / "removed")
    own.eventually(lambda: living(pids) == [])
    assert not own.home.exists()


def test_up_in_the_foreground_runs_a_yard_that_ends_with_it(own):
    up = own.start("up")
    own.eventually(lambda: own.json("status")["running"])
    assert "The yard is running" in own("up").out
    assert own.json("run", "-r", own.directory(), "--", "touch", "b.txt")["state"] == "applied"
    pids = own.pids()
    assert set(pids) <= {child.pid for child in psutil.Process(up.pid).children(recursive=True)} | {up.pid}
    up.terminate()
    own.finish(up)
    assert living(pids) == []
