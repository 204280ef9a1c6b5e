"""A gate judges exactly what would land."""

import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from tests.support.queues import Turnstile, apply_together, ask_together, endings, gated, landed, opened
from tests.support.repos import commit, git
from tests.support.trees import tree, write
from tests.support.yards import eventually, sandbox


@pytest.fixture
def turnstile(tmp_path):
    return Turnstile(tmp_path)


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def runs(yard, plan):
    return yard.get(f"/v1/plans/{plan['id']}/logs")["runs"]


def test_the_gate_runs_in_the_merged_result_after_setup_and_nothing_of_it_lands(yard, repo):
    write(repo, {".env": "secret\n"})
    gate = "cat app.py theirs made .env; ls; git status --porcelain --untracked-files=no; touch by-the-gate"
    gated(yard, repo, gate, setup="cp app.py made", include=[".env"])
    [plan] = opened(yard, repo, {"app.py": "two\n", "build/out": "ignored"})
    commit(repo, {"theirs": "later\n"})

    assert yard.do(plan, "apply")["error"] is None

    [run] = runs(yard, plan)
    assert run["output"].split() == ["two", "later", "two", "secret", "app.py", "made", "theirs"]
    assert (run["plans"], run["failure"]) == ([plan["id"]], None)
    assert git(repo, "ls-files").split() == [".gitignore", "app.py", "theirs"]
    assert yard.remains(plan) == []


def test_a_refused_plan_stays_open_with_the_gates_last_words_and_the_source_has_no_trace(yard, repo):
    [plan] = opened(yard, repo, {"app.py": "two\n"})
    before = tree(repo / ".git" / "objects")
    gated(yard, repo, "grep -q one app.py || { printf 'first\\n\\033[31mlast\\0\\n'; exit 9; }")

    status, said = yard.command("apply", plan["id"])

    assert (status, yard.plan(plan)["state"], yard.plan(plan)["error"]["code"]) == (5, "open", "gate_failed")
    assert "exited with status 9" in said
    assert "first\n    last\\0" in said
    assert tree(repo / ".git" / "objects") == before
    logs = yard.command("logs", plan["id"])[1]
    assert f"gate of code, with {plan['id']}: exited with status 9" in logs
    assert "gate of code, with no plan: passed" in logs


def test_the_gate_sees_the_plans_other_resources_merged_with_their_sources(yard, repo, folder, tmp_path):
    def sql(path, script):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)

    sql(database := tmp_path / "app.db", "CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)")
    query = "import os, sqlite3; print(*sqlite3.connect(os.environ['PLANYARD_RESOURCE_DB'][10:]).execute('{}'))"
    show = query.format("SELECT * FROM t UNION ALL SELECT * FROM new")
    gated(yard, repo, f'cat "$PLANYARD_RESOURCE_DATA"/*.txt; {sys.executable} -c "{show}"')
    plan = yard.open(code=repo, data=folder, db=database)
    write(sandbox(plan, "data"), {"a.txt": "plan\n"})
    sql(plan["sandboxes"]["db"]["url"][10:], "CREATE TABLE new (n); INSERT INTO new VALUES (7)")
    write(folder, {"b.txt": "source\n"})
    sql(database, "INSERT INTO t VALUES (2)")

    assert yard.do(plan, "apply")["error"] is None
    assert [run["output"] for run in runs(yard, plan)] == ["plan\nsource\n(1,) (2,) (7,)\n"]


def test_a_worktree_of_the_repository_does_not_skip_its_gate(yard, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "--detach", tmp_path / "other")
    gated(yard, repo, "test ! -e bad")
    plan = yard.open(elsewhere=tmp_path / "other", options={"branches": {"elsewhere": "main"}})
    write(sandbox(plan, "elsewhere"), {"bad": ""})

    assert yard.do(plan, "apply")["error"]["code"] == "gate_failed"


def test_work_that_is_only_in_gits_index_does_not_skip_the_gate(yard, repo):
    gated(yard, repo, "! git ls-files | grep build", setup="mkdir -p build; touch build/out")
    [plan] = opened(yard, repo, {})
    git(sandbox(plan, "code"), "add", "--force", "build/out")

    assert endings(yard, [yard.ask(plan, "apply")]) == ["gate_failed"]


def test_a_gate_past_its_limit_is_ended_with_all_that_it_started(yard, repo, tmp_path):
    gate = f"test ! -e slow || {{ setsid sleep 600 & echo $! > {tmp_path}/daemon; sleep 600; }}"
    gated(yard, repo, gate, gate_timeout="1s")
    [plan] = opened(yard, repo, {"slow": ""})

    assert "ran past its limit of 1s" in yard.do(plan, "apply")["error"]["message"]
    assert is_gone(int((tmp_path / "daemon").read_text()))


def test_while_the_gate_runs_the_source_is_free_and_if_the_branch_moves_it_runs_again(yard, repo, turnstile):
    gated(yard, repo, f"{turnstile.command}; ls")
    [plan] = opened(yard, repo, {"mine": ""})
    turnstile.shut()
    asked = yard.ask(plan, "apply")
    turnstile.reached()

    commit(repo, {"theirs": ""})
    write(sandbox(plan, "code"), {"too late": ""})
    yard.do(yard.open(code=repo), "cancel")
    turnstile.open()

    assert yard.wait(asked)["plan"]["cleanup"] == "retained"
    assert [run["output"].split() for run in runs(yard, plan)] == [["app.py", "mine"], ["app.py", "mine", "theirs"]]
    assert git(repo, "ls-files").splitlines() == [".gitignore", "app.py", "mine", "theirs"]


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_cancel_ends_the_gate_and_the_rest_of_the_batch_lands(yard, repo, turnstile, cancelled):
    gated(yard, repo, turnstile.command)
    plans = opened(yard, repo, {"a": ""}, {"b": ""}, {"c": ""})
    turnstile.shut()
    asked = ask_together(yard, plans)
    yard.rig({})
    first_run = turnstile.reached()

    assert yard.do(plans[cancelled], "cancel")["plan"]["cleanup"] == "done"
    eventually(lambda: is_gone(first_run))
    turnstile.open()

    assert endings(yard, asked) == ["cancelled" if place == cancelled else None for place in range(3)]
    assert landed(repo) == [plan["id"] for plan in plans if plan is not plans[cancelled]]


def test_the_gate_of_a_killed_worker_is_ended_and_run_again(yard, repo, turnstile):
    gated(yard, repo, turnstile.command)
    [plan] = opened(yard, repo, {"a": ""})
    turnstile.shut()
    asked = yard.ask(plan, "apply")
    psutil.Process(first_run := turnstile.reached()).parent().kill()

    turnstile.reached(2)
    assert is_gone(first_run)
    turnstile.open()
    assert endings(yard, [asked]) == [None]


def test_the_gate_of_a_killed_worker_is_ended_even_if_none_runs_again(yard, repo, turnstile):
    gated(yard, repo, turnstile.command)
    [plan] = opened(yard, repo, {"app.py": "mine\n"})
    turnstile.shut()
    asked = yard.ask(plan, "apply")
    gate = turnstile.reached()
    commit(repo, {"app.py": "theirs\n"})
    psutil.Process(gate).parent().kill()

    assert endings(yard, [asked]) == ["conflict"]
    assert is_gone(gate)


def test_the_gate_runs_once_for_a_batch_and_halving_finds_the_bad_plan(yard, repo, turnstile):
    gated(yard, repo, f"{turnstile.command}; test ! -e bad")
    plans = opened(yard, repo, *({"bad" if number == 5 else f"good-{number}": ""} for number in range(8)))

    assert apply_together(yard, plans) == [None] * 5 + ["gate_failed"] + [None] * 2
    # The batch, three halvings, and the plans behind the bad one.
    assert len(turnstile.runs) == 5
    assert landed(repo) == [plan["id"] for plan in plans if plan is not plans[5]]


def test_what_a_batch_learns_of_bad_plans_spares_the_next_leaders_runs_of_the_gate(yard, repo, turnstile):
    gated(yard, repo, f"{turnstile.command}; test ! -e bad")
    plans = opened(yard, repo, *[{"bad": ""}] * 3, {"good": ""}, *[{"bad": ""}] * 2)

    assert apply_together(yard, plans) == ["gate_failed"] * 3 + [None] + ["gate_failed"] * 2
    # The batch, two halvings and the branch; the second batch and its leader; then one run for each plan.
    assert len(turnstile.runs) == 4 + 2 + 4


@pytest.mark.parametrize("step", ["setup", "gate"])
def test_a_plan_is_not_blamed_outright_for_a_command_that_breaks_after_the_source_has_passed(yard, repo, step):
    # It works until it has passed in the gate sandbox of the bare branch.
    down, is_open = repo.parent / "down", repo.parent / "open"
    command = f"test ! -e '{is_open}' || {{ test ! -e '{down}' && test ! -e bad && touch '{down}'; }}"
    gated(yard, repo, **{"gate": "true", step: command})
    plans = opened(yard, repo, {"bad": ""}, {"good": ""})
    asked = ask_together(yard, plans)
    is_open.touch()
    yard.rig({})

    assert endings(yard, asked) == ["gate_failed", "source_broken" if step == "setup" else "gate_failed"]
    assert ["not gated again" in yard.plan(plan)["error"]["hint"] for plan in plans] == [False, step == "gate"]


def test_a_folder_that_breaks_after_it_has_passed_is_blamed_and_not_the_next_plan(yard, folder):
    # It breaks during the run on the bare folder, which has its copy by then.
    gate = f"test ! -e broken && test ! -e bad && touch '{folder}/broken'"
    yard.configure(f"[resources.code]\nsource = '{folder}'\ngate = \"{gate}\"")
    plans = opened(yard, folder, {"bad": ""}, {"good": ""})

    assert apply_together(yard, plans) == ["gate_failed", "source_broken"]


@pytest.mark.parametrize("mishap", ["conflict", "uncommitted", "cancel"])
def test_a_plan_is_not_refused_for_one_ahead_of_it_that_never_lands(yard, repo, turnstile, mishap):
    # Only the last run of the halving waits, in which the first plan passes alone.
    gated(yard, repo, f"test ! -e left || {{ test ! -e right && {{ {turnstile.command}; }}; }}")
    plans = opened(yard, repo, {"left": "", "app.py": "mine\n"}, {"right": ""})
    turnstile.shut()
    asked = ask_together(yard, plans)
    yard.rig({})
    turnstile.reached()

    if mishap == "cancel":
        yard.ask(plans[0], "cancel")
    else:
        (commit if mishap == "conflict" else write)(repo, {"app.py": "theirs\n"})
    turnstile.open()

    assert endings(yard, asked) == ["cancelled" if mishap == "cancel" else "conflict", None]
    assert landed(repo) == [plans[1]["id"]]


def test_a_broken_branch_is_reported_as_that_and_a_plan_that_mends_it_lands(yard, repo):
    commit(repo, {"broken": ""})
    gated(yard, repo, "test ! -e broken && test ! -e bad")
    plans = opened(yard, repo, {"early": ""}, {"also early": ""}, {"broken": None}, {"bad": ""}, {"late": ""})

    assert apply_together(yard, plans) == ["source_broken", "source_broken", None, "gate_failed", None]
    assert landed(repo) == [plans[2]["id"], plans[4]["id"]]


@pytest.mark.parametrize(("retries", "ending"), [(0, "gate_failed"), (1, None)])
def test_retries_allow_for_a_flaky_gate(yard, repo, tmp_path, retries, ending):
    gated(yard, repo, f"test -e {tmp_path}/failed || {{ touch {tmp_path}/failed; false; }}", gate_retries=retries)
    [plan] = opened(yard, repo, {"a": ""})

    assert endings(yard, [yard.ask(plan, "apply")]) == [ending]


def test_a_conflict_is_found_without_running_the_gate(yard, repo, turnstile):
    gated(yard, repo, turnstile.command)
    [plan] = opened(yard, repo, {"app.py": "mine\n"})
    write(repo, {"app.py": "uncommitted\n"})

    assert (endings(yard, [yard.ask(plan, "apply")]), turnstile.runs) == (["conflict"], [])
