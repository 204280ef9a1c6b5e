"""A fleet of the last release is stopped in the middle of its work, and upgraded as the docs say."""

import subprocess

import pytest

from tests.support import releases
from tests.support.fleets import PLANYARD, RunningFleet
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.repos import git
from tests.support.trees import write
from tests.support.yards import ROOT, eventually, sandbox

pytestmark = pytest.mark.long


def use_code(fleet, folder):
    """Have the fleet's processes run the planyard in this folder, and migrate the state database with it."""
    for process in (fleet.service, *fleet.hosts.values()):
        process.cwd, process.env["PYTHONPATH"] = folder, str(folder)
    administer(fleet, "migrate")


def administer(fleet, *words):
    run = subprocess.run([*PLANYARD, *words], cwd=fleet.service.cwd, env=fleet.env, capture_output=True, check=True)
    return run.stdout.decode().strip()


def edited(fleet, host, name):
    plan = fleet.open("code", "db", options={"host": host})
    write(sandbox(plan, "code"), {f"work/{name}": name})
    sql(plan["sandboxes"]["db"]["url"], f"INSERT INTO marks VALUES ('{name}')")
    return plan


def done(fleet, plan, verb, **data):
    receipt = fleet.do(plan, verb, **data)
    assert receipt["error"] is None, receipt["error"]
    return receipt["plan"]


def test_a_fleet_of_the_last_release_carries_on_after_an_upgrade(postgres, repo, tmp_path):  # noqa: F811
    remote, database, gate = tmp_path / "remote.git", postgres.database(), tmp_path / "hold"
    git(tmp_path, "clone", "-q", "--bare", repo, remote)
    write(remote, {"hooks/post-receive": f"#!/bin/sh\nwhile [ -e {gate} ]; do touch {gate}.met; sleep 0.05; done\n"})
    (remote / "hooks" / "post-receive").chmod(0o755)
    sql(database, "CREATE TABLE marks (name text PRIMARY KEY)")

    def in_the_sources():
        files = git(remote, "ls-tree", "--name-only", "main:work").split()
        return sorted(files), sorted(name for (name,) in sql(database, "SELECT * FROM marks"))

    fleet = RunningFleet(tmp_path / "fleet", postgres.database(), hosts="ab")
    fleet.configure(config := f'[resources.code]\nsource = "file://{remote}"\n[resources.db]\nsource = "{database}"\n')
    sql(fleet.database_url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    use_code(fleet, releases.install("0.2.0", tmp_path / "release"))
    fleet.token = administer(fleet, "token", "create", "agents", "--scope", "all")
    with fleet:
        applied, saved, halfway, waiting = map(edited, [fleet] * 4, "abab", ["applied", "saved", "halfway", "waiting"])
        done(fleet, applied, "apply")
        done(fleet, saved, "checkpoints", name="good")
        write(sandbox(saved, "code"), {"work/dropped": ""})
        gate.touch()
        asked = [fleet.ask(halfway, "apply")]
        eventually(gate.with_suffix(".met").exists)
        asked.append(fleet.ask(waiting, "apply"))
        log = fleet.events()
        fleet.hosts["b"].kill("SIGTERM")
        fleet.hosts["a"].kill()
        fleet.service.kill("SIGTERM")
        gate.unlink()
        assert in_the_sources() == (["applied", "halfway"], ["applied"])

        (tmp_path / "store").mkdir()
        fleet.configure(f'{config}[store]\nurl = "file://{tmp_path}/store"\n')
        use_code(fleet, ROOT)
        fleet.start()

        assert [fleet.wait(each)["error"] for each in asked] == [None, None]
        assert [each["id"] for each in fleet.events()[: len(log)]] == [each["id"] for each in log]
        assert "opened by an older planyard" in fleet.do(saved, "move")["error"]["message"]
        done(fleet, saved, "rollback", checkpoint="good")
        done(fleet, saved, "apply")
        done(fleet, done(fleet, applied, "revert"), "apply")
        done(fleet, edited(fleet, "b", "new"), "apply")
        assert in_the_sources() == (["halfway", "new", "saved", "waiting"],) * 2
        assert fleet.post("/v1/gc", all=True)["failed"] == []
        assert [name for name in postgres.databases() if name.startswith("planyard")] == []
