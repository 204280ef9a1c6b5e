import os
import signal
import subprocess

import pytest

from planyard.home import Home
from planyard.local import launches, logs, roles
from planyard.local.record import Record


@pytest.fixture
def home(tmp_path):
    found = Home(tmp_path)
    for folder in (found.logs, found.database.parent):
        folder.mkdir()
    return found


@pytest.fixture
def family():
    """A group's leader, which ends when its input does, and the id of a child that outlives it."""
    with subprocess.Popen(
        ["sh", "-c", "sleep 300 & echo $!; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {launches.TOKEN: "ours"},
        start_new_session=True,
    ) as leader:
        yield leader, int(leader.stdout.readline())
        launches.kill_group(leader.pid)


def test_a_stranger_with_a_recorded_id_is_neither_listed_nor_killed(family):
    leader, child = family
    stale = launches.describe(leader.pid, "earlier") | {"birth": "earlier"}
    launches.send(stale, signal.SIGKILL)
    assert not launches.kill_orphans(Record(roles={"worker": stale}))
    assert launches.members(stale) == []
    assert launches.members(launches.describe(leader.pid)) == [leader.pid, child]


def test_a_group_that_lost_its_leader_is_still_found_and_killed(family):
    leader, child = family
    launch = launches.describe(leader.pid, "ours")
    leader.stdin.close()
    leader.wait()
    assert launches.members(launch) == [child]
    assert launches.kill_orphans(Record(roles={"worker": launch}))
    assert launches.members(launch) == []


def test_a_program_never_runs_unless_it_was_recorded(home):
    def full_disk(_launch):
        raise OSError("no space left")

    role = roles.Role("worker", ("touch", str(home.path / "ran")))
    with pytest.raises(OSError, match="no space left"):
        role.start(home, full_disk)
    role.process.communicate()
    assert not (home.path / "ran").exists()


def test_a_relative_config_is_made_absolute_for_the_yard(home, monkeypatch):
    monkeypatch.chdir(home.path)
    monkeypatch.setenv("PLANYARD_CONFIG", "mine.toml")
    assert roles.environment(home)["PLANYARD_CONFIG"] == str(home.path / "mine.toml")


def test_a_torn_record_reads_as_empty_and_a_newer_one_as_far_as_it_is_known(home):
    file = home.database.with_name("supervisor.json")
    file.write_text('{"vers')
    assert Record.read(home) == Record()
    file.write_text('{"version": "9.0.0", "novelty": 1}')
    assert Record.read(home) == Record(version="9.0.0")


def test_a_large_log_is_set_aside_while_its_writer_goes_on(home):
    log = logs.path(home, "worker")
    with log.open("ab", buffering=0) as writer:
        writer.write(b"x" * (logs.LARGEST + 1))
        logs.rotate(home)
        writer.write(b"later\n")
    assert (logs.tail(log), (home.logs / "worker.log.1").stat().st_size) == ("later", logs.LARGEST + 1)
