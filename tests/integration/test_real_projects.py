"""What a sandbox needs to run a real project: ports, a teardown, its variables, and a way to stop its dev server."""

import json
import subprocess
from pathlib import Path

from planyard import processes
from tests.support.queues import gated, opened
from tests.support.trees import write
from tests.support.yards import sandbox


def test_each_plan_and_gate_run_gets_its_own_ports_and_is_torn_down_while_its_services_still_run(yard, repo, tmp_path):
    notes = tmp_path / "notes"
    gated(
        yard,
        repo,
        f"echo gate $PLANYARD_PORT_WEB >> {notes}",
        ports=["web", "API"],
        setup="mkdir build; sleep 600 & echo $! > build/pid",
        teardown=f"kill $(cat build/pid) && echo down $PLANYARD_PORT_WEB >> {notes}",
    )
    applied, cancelled = opened(yard, repo, {"a": ""}, {})
    ports = [plan["ports"] for plan in (applied, cancelled)]

    assert yard.do(applied, "apply")["error"] is None
    assert yard.do(cancelled, "cancel")["outcome"]["data"]["warnings"] == []

    words = notes.read_text().split()
    assert words == ["gate", words[1], "down", words[1], "down", str(ports[0]["WEB"]), "down", str(ports[1]["WEB"])]
    assert len({int(words[1]), *ports[0].values(), *ports[1].values()}) == 5


def test_a_teardown_that_fails_is_a_warning_and_follows_a_failed_setup_too(yard, repo, tmp_path):
    gated(yard, repo, "true", teardown="echo no such container; false")
    [plan] = opened(yard, repo, {})

    status, said = yard.command("cancel", plan["id"])

    assert (status, "warning: the teardown of 'code' exited with status 1" in said, yard.remains(plan)) == (0, True, [])
    gated(yard, repo, "true", setup="false", teardown=f"touch {tmp_path}/down")
    assert (yard.wait(yard.ask_open("code"))["error"]["code"], (tmp_path / "down").exists()) == ("setup_failed", True)


def test_env_gives_the_variables_for_a_shell_and_the_paths_for_a_container(yard, repo):
    [plan] = opened(yard, repo, {})

    script = yard.command("env", plan["id"])[1]
    found = json.loads(yard.command("env", plan["id"], "--json")[1])

    shown = subprocess.check_output(["sh", "-c", f'{script}printf %s "$PLANYARD_RESOURCE_CODE"'], text=True)
    assert shown == found["directory"] == str(sandbox(plan, "code"))
    assert found["mounts"] == [str(sandbox(plan, "code").parent), str(repo / ".git")]


def test_an_apply_that_is_told_to_stop_ends_the_plans_commands_first(yard, repo):
    [plan] = opened(yard, repo, {"a": ""})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server:
        processes.enrol(Path(yard.get(f"/v1/plans/{plan['id']}/environment")["register"]), server.pid)

        assert (yard.command("apply", plan["id"], "--stop")[0], server.poll(), (repo / "a").exists()) == (0, -15, True)


def test_including_a_virtualenv_gets_a_warning(yard, repo):
    write(repo, {"build/pyvenv.cfg": "home = /usr/bin", ".env": ""})
    gated(yard, repo, "true", include=["build", ".env"])

    [warning] = yard.wait(yard.ask_open("code"))["outcome"]["data"]["warnings"]

    assert "copied the virtualenv build" in warning
