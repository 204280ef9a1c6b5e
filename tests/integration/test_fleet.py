"""Two hosts, on PostgreSQL and a Redis with a password."""

import json
import signal
import socket
import subprocess

import pytest

from planyard.plans.broker import AWAY, Broker
from planyard.plans.fleet import hosts
from planyard.transport import Refused
from tests.support.fleets import PLANYARD, RunningFleet, free_port
from tests.support.postgres import postgres, sql  # noqa: F401
from tests.support.queues import Turnstile, endings, landed
from tests.support.repos import git
from tests.support.trees import write
from tests.support.yards import eventually, sandbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory, postgres):  # noqa: F811
    url = postgres.database()
    with RunningFleet(tmp_path_factory.mktemp("fleet"), url, hosts="ab", env={"DATABASE_URL": url}) as fleet:
        yield fleet


@pytest.fixture
def fleet(running_fleet):
    running_fleet.start()
    return running_fleet


@pytest.fixture
def remote(fleet, repo, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    offer(fleet, code=f"file://{tmp_path}/remote.git")
    return tmp_path / "remote.git"


def offer(fleet, more="", **sources):
    """Put resources in the config, and wait until the hosts have looked at them."""
    fleet.configure("")
    eventually(lambda: not any(host["resources"] for host in fleet.get("/v1/status")["hosts"]))
    fleet.configure("".join(f'[resources.{name}]\nsource = "{source}"\n' for name, source in sources.items()) + more)
    eventually(lambda: all(host["resources"].keys() == sources.keys() for host in fleet.get("/v1/status")["hosts"]))


def open_on(fleet, host, *names, files=None):
    plan = fleet.open(*names or ["code"], options={"host": host})
    if files:
        write(sandbox(plan, "code"), files)
    return plan


def lose(fleet, host):
    """As the server would, after the silence that one test waits for."""
    fleet.hosts[host].kill()
    with fleet.database.writing() as connection:
        hosts.mark_down(connection, host)


def test_plans_on_two_hosts_land_on_one_remote_and_one_database_in_order(fleet, remote, postgres):  # noqa: F811
    sql(database := postgres.database(), "CREATE TABLE t (id integer PRIMARY KEY)")
    offer(fleet, code=f"file://{remote}", db=database)
    plans = [open_on(fleet, host, "code", "db", files={host: ""}) for host in "ba"]
    for number, plan in enumerate(plans):
        sql(plan["sandboxes"]["db"]["url"], f"INSERT INTO t VALUES ({number})")

    assert endings(fleet, [fleet.ask(plan, "apply") for plan in plans]) == [None, None]

    assert (landed(remote), sql(database, "TABLE t")) == ([plan["id"] for plan in plans], [(0,), (1,)])
    assert [fleet.remains(plan) for plan in plans] == [[], []]
    assert fleet.get(f"/v1/plans/{plans[0]['id']}/diff")["resources"]["code"]["changes"][0]["path"] == "b"
    assert fleet.do(plans[0], "revert")["plan"]["host"] == "b"
    assert {event.get("authid") for event in fleet.events(plans[0]) if "REQUESTED" in event["type"]} == {"tester"}


def test_a_plan_opens_on_the_callers_host_or_else_on_the_least_loaded_that_is_not_draining(fleet, remote):
    def opened(*flags, host="elsewhere"):
        status, said = fleet.command("open", "-r", "code", "--json", "--label", f"in={remote}", *flags, host=host)
        return json.loads(said)["host"] if status == 0 else status

    assert [opened(host="a"), opened(host="a"), opened(host="a"), opened()] == ["a", "a", "a", "b"]
    assert "b takes no new plans" in fleet.command("drain", "b")[1]
    assert [opened(host="b"), opened("--host", "b"), opened("--host", "unknown")] == ["a", 2, 2]
    assert "draining" in fleet.command("status")[1]
    fleet.post("/v1/hosts/b/drain", draining=False)
    assert fleet.command("cancel", "--label", f"in={remote}")[1].count("is cancelled") == 5


def test_a_command_runs_only_on_the_plans_own_host_and_never_sees_the_fleets_own_database(fleet, remote):
    offer(fleet, 'setup = "env > variables"', code=f"file://{remote}")
    plan = open_on(fleet, "a")

    status, said = fleet.command("exec", plan["id"], "--", "true", host="b")
    assert (status, "the host 'a'" in said) == (4, True)
    status, said = fleet.command("exec", plan["id"], "--", "cat", "variables", host="a")
    assert (status, "PLANYARD_PLAN" in said, "_URL=postgres" in said, "_URL=redis" in said) == (0, True, False, False)


def test_a_confined_command_on_its_host_has_its_hooks_and_no_token_and_its_work_lands(fleet, remote, tmp_path):
    offer(fleet, "network = false\ngate = 'git log -1 && test -e made'\n", code=f"file://{remote}")
    plan = open_on(fleet, "a")
    turn = json.dumps({"hook_event_name": "Stop", "prompt": "a turn"})
    script = f"""touch made {tmp_path}/marker 2>/dev/null; git add . && git commit -qm work
        echo '{turn}' | "$@" hook claude; echo "token=$PLANYARD_TOKEN" """

    assert fleet.command("exec", plan["id"], "--", "sh", "-c", script, "sh", *PLANYARD, host="a") == (0, "token=\n")

    assert [each["name"] for each in fleet.plan(plan)["checkpoints"]] == ["a turn"]
    assert fleet.do(plan, "apply")["error"] is None
    assert ("made" in git(remote, "ls-tree", "--name-only", "HEAD"), (tmp_path / "marker").exists()) == (True, False)


def test_a_request_over_the_network_names_only_what_the_config_has_and_some_host_reaches(fleet, folder):
    offer(fleet, data=folder, gone="/nowhere")

    assert fleet.command("open", "-r", f"other={folder}")[0] == 2
    with pytest.raises(Refused, match="no host can use 'gone'"):
        fleet.ask_open("gone")
    assert fleet.open("data")["sandboxes"]["data"]["strategy"] == "copy_on_write"


def test_a_silent_hosts_plans_hold_up_nobody_and_are_cleaned_up_when_it_returns(fleet, remote):
    waiting, later = open_on(fleet, "a", files={"a": ""}), open_on(fleet, "b", files={"b": ""})
    fleet.hosts["a"].kill("SIGSTOP")
    asked = [fleet.ask(plan, "apply") for plan in (waiting, later)]

    assert fleet.wait(asked[1])["error"] is None
    assert "applying (unreachable)" in fleet.command("show", waiting["id"])[1]
    assert fleet.plan(waiting)["waits_for"] == "its host 'a', which is down"
    assert fleet.command("open", "-r", "code", "--host", "a")[0] == 2
    status, said = fleet.command("cancel", waiting["id"])
    assert (status, "it cleans up when it is back" in said) == (0, True)

    fleet.hosts["a"].kill("SIGCONT")
    eventually(lambda: fleet.plan(waiting)["cleanup"] == "done")
    assert (fleet.wait(asked[0])["error"]["code"], landed(remote)) == ("cancelled", [later["id"]])


@pytest.mark.parametrize("way_out", ["return", "resolve"])
def test_a_plan_whose_host_is_lost_after_its_journal_is_stuck_and_no_other_host_takes_over(fleet, remote, way_out):
    turnstile = Turnstile(remote)
    write(remote, {"hooks/pre-receive": f"#!/bin/sh\n{turnstile.command}\n"})
    (remote / "hooks/pre-receive").chmod(0o755)
    plan, other = open_on(fleet, "a", files={"a": ""}), open_on(fleet, "b", files={"b": ""})
    turnstile.shut()
    asked = fleet.ask(plan, "apply")
    turnstile.reached()
    lose(fleet, "a")
    turnstile.open()

    eventually(lambda: fleet.plan(plan)["state"] == "stuck")
    assert fleet.do(other, "apply")["error"]["code"] == "resource_blocked"
    if way_out == "return":
        fleet.start()
        assert endings(fleet, [asked]) == [None]
    else:
        assert fleet.do(plan, "resolve")["outcome"]["data"]["left"]["code"] == "abandoned"
    assert fleet.do(other, "apply")["error"] is None
    assert landed(remote) == [plan["id"]] * (way_out == "return") + [other["id"]]
    if way_out == "resolve":
        fleet.start()
        assert (fleet.do(plan, "apply")["error"], landed(remote)) == (None, [other["id"], plan["id"]])


def test_sigterm_finishes_the_current_step(fleet, remote, tmp_path):
    turnstile = Turnstile(tmp_path)
    offer(fleet, f'gate = "{turnstile.command}"', code=f"file://{remote}")
    plan = open_on(fleet, "a", files={"a": ""})
    turnstile.shut()
    asked = fleet.ask(plan, "apply")
    turnstile.reached()

    (worker := fleet.hosts["a"].child).send_signal(signal.SIGTERM)
    eventually(lambda: fleet.get("/v1/status")["hosts"][0]["resources"]["code"]["fault"] == "it is stopping")
    turnstile.open()

    assert (worker.wait(30), fleet.live_hosts()) == (0, {"b"})
    assert (fleet.wait(asked, until="done")["error"], len(turnstile.runs)) == (None, 1)


def test_the_fleet_sits_out_a_restart_of_postgresql(fleet, remote, postgres):  # noqa: F811
    plan = open_on(fleet, "a", files={"a": ""})
    postgres.stop("immediate")
    applying = [*PLANYARD, "apply", plan["id"]]
    with subprocess.Popen(
        applying, env=fleet.plain | {"PLANYARD_URL": fleet.url, "PLANYARD_TOKEN": fleet.token}
    ) as cli:
        eventually(lambda: "the state database is away" in fleet.service.logs())
        postgres.start()
        assert cli.wait(60) == 0
    assert landed(remote) == [plan["id"]]


def test_with_the_intake_off_a_request_on_redis_is_rejected(fleet, remote):
    plan = open_on(fleet, "a")
    offer(fleet, "[yard]\nintake = false", code=f"file://{remote}")

    fleet.redis.xadd(
        "planyard:requests", {"event": json.dumps({"id": "r", "type": "PLAN_CANCELLED", "subject": plan["id"]})}
    )

    [rejection] = eventually(lambda: fleet.events(plan)[2:])
    assert (rejection["type"], rejection["authid"], fleet.plan(plan)["state"]) == ("REQUEST_REJECTED", "redis", "open")


@pytest.mark.parametrize(
    ("home", "words", "complaint"),
    [
        ("another", ["worker", "--host", "a"], "is running already"),
        ("a", ["worker", "--host", "a"], "a worker already runs"),
        ("a", ["list"], "belongs to a fleet's worker"),
    ],
)
def test_a_hosts_name_and_folder_are_its_own(fleet, home, words, complaint):
    env = fleet.env | {"PLANYARD_HOME": str(fleet.root / home)}
    ended = subprocess.run([*PLANYARD, *words], env=env, capture_output=True, text=True, timeout=60, check=False)

    assert (ended.returncode, complaint in ended.stderr) == (2, True), ended.stderr


def test_redis_over_tls_is_used_only_with_a_certificate_that_is_trusted(fleet, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *names, "-out", certificate, "-keyout", key]
    subprocess.run(making, check=True, capture_output=True)
    port = free_port()
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    program = [fleet.broker.argv[0], "--port", "0", "--bind", "127.0.0.1", "--requirepass", "p@ss", "--save", "", *tls]
    url = f"rediss://:p%40ss@127.0.0.1:{port}/1"
    with subprocess.Popen(program, stdout=subprocess.DEVNULL, cwd=tmp_path) as server:
        try:
            eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            (trusting := Broker(f"{url}?ssl_ca_certs={certificate}", by_host=True)).wake("p", "a")
            assert trusting.backlog("a") == 1
            with pytest.raises(AWAY, match="certificate verify failed"):
                Broker(f"{url}0", by_host=True).wake("p", "a")  # another database, as kombu shares connections
        finally:
            server.kill()


def test_plans_are_compared_only_on_one_host_where_a_fork_is_made_too(fleet, remote):
    plan, near, far = (open_on(fleet, host, files={"mine": name}) for host, name in zip("aab", "123", strict=True))

    found = fleet.get(f"/v1/plans/{plan['id']}/diff", against=near["id"])["resources"]["code"]

    assert [each["path"] for each in found["changes"]] == ["mine"]
    with pytest.raises(Refused) as refusal:
        fleet.get(f"/v1/plans/{plan['id']}/diff", against=far["id"])
    assert refusal.value.error.code == "unsupported"

    fleet.post("/v1/hosts/b/drain", draining=True)
    [receipt] = fleet.post(f"/v1/plans/{far['id']}/forks")["receipts"]
    fork = fleet.wait(receipt)["plan"]
    fleet.post("/v1/hosts/b/drain", draining=False)
    assert (fork["host"], (sandbox(fork, "code") / "mine").read_text()) == ("b", "3")
    assert fleet.get(f"/v1/plans/{fork['id']}/diff", against=far["id"])["resources"]["code"]["changes"] == []
    assert fleet.do(fork, "apply")["error"] is None
    assert landed(remote) == [fork["id"]]


def test_heartbeats_go_on_while_a_writer_has_the_turn(fleet):
    def beats():
        return sql(fleet.database_url, "SELECT beats FROM hosts WHERE name = 'a'")[0][0]

    with fleet.database.writing() as turn:
        before = beats()
        eventually(lambda: turn.exec_driver_sql("SELECT 1") and beats() > before, patience=20)
