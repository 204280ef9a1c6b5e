"""A plan's page: its revert, its gate's failure, its conflicts, its checkpoints and its relatives."""

import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from planyard.events.moves import KeptWork, Move
from planyard.plans.fleet import tokens
from tests.browser.test_dashboard import button, stored, visit
from tests.support.databases import Sqlite, rows, run
from tests.support.queues import gated
from tests.support.repos import commit, make_repo
from tests.support.trees import write
from tests.support.yards import sandbox

USERS = "CREATE TABLE users (id integer PRIMARY KEY, name text, note text); INSERT INTO users VALUES (1, 'Al', NULL)"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    write(tmp_path / "folder", {"a.txt": "a\n"})
    return tmp_path / "folder"


def show(page, yard, plan, token=None):
    visit(page, yard, f"plans/{plan['id']}", token)
    expect(page.locator(".names .id")).to_have_text(plan["id"])


def card(page, heading):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=heading, level=2, exact=True))


@pytest.fixture(autouse=True)
def busy_is_forgiven(page):
    """A diff may be asked for just as a request of its plan begins."""
    yield
    page.errors[:] = [error for error in page.errors if "409" not in error]


def test_an_open_revert_is_linked_and_never_applied_in_place_of_a_new_one(page, yard, folder):
    plan = yard.open(files=folder)
    write(sandbox(plan, "files"), {"a.txt": "landed\n"})
    yard.do(plan, "apply")
    show(page, yard, plan)
    button(page, "Revert…").click()
    # Someone else is quicker, and edits their revert, while the dialog is open.
    theirs = yard.do(plan, "revert")["plan"]
    write(sandbox(theirs, "files"), {"a.txt": "edited\n"})

    button(dialog := page.get_by_role("dialog"), "Revert").click()

    expect(dialog.get_by_role("alert")).to_contain_text("nothing was opened or applied")
    expect(dialog.get_by_role("link")).to_have_text(theirs["id"])
    assert (yard.story(theirs), (folder / "a.txt").read_text()) == ([], "landed\n")
    page.keyboard.press("Escape")
    expect(page.locator("main .notice")).to_contain_text("Its revert is open")
    expect(button(page, "Revert…")).to_have_count(0)

    yard.do(theirs, "cancel")
    button(page, "Revert…").click()
    page.get_by_label("Leave the new plan open").check()
    button(dialog, "Revert").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Revert plan {plan['id']}")
    own = {"id": yard.plan(plan)["reverted_by"]}
    assert yard.story(own) == []
    card(page, "Details").get_by_role("link", name=plan["id"]).click()
    expect(page.locator("main .notice a")).to_have_text(own["id"])
    yard.do(own, "apply")
    expect(page.locator("main .notice")).to_contain_text(f"Reverted by plan {own['id']}")
    expect(button(page, "Revert…")).to_have_count(0)


def test_the_failing_run_of_a_gate_is_open_at_its_end_and_in_colour(page, yard, tmp_path):
    make_repo(tmp_path / "repo", {"app.py": "one\n"})
    passes = r"printf '1%%\r2%%\r\033[K'; for n in $(seq 120); do printf 'test %s \033[32mPASSED\033[0m\n' $n; done"
    failure = r"printf '\033[1;38;5;196mFAILED\033[m <b>pay</b>\r\n'"
    gated(yard, tmp_path / "repo", f"{passes}; test ! -e bad || {{ {failure}; false; }}")
    plan = yard.open("code")
    write(sandbox(plan, "code"), {"bad": "x\n"})
    yard.do(plan, "apply")

    show(page, yard, plan)

    expect(page.locator(".runs details")).to_have_count(2)
    expect(page.locator(".runs [open] summary")).to_contain_text([f"with {plan['id']}"])
    output = page.locator(".runs [open] .output")
    output.scroll_into_view_if_needed()
    expect(output.get_by_text("FAILED")).to_be_in_viewport()
    expect(output.get_by_text("FAILED")).to_have_css("color", "rgb(194, 47, 53)")
    expect(output.get_by_text("PASSED").last).to_have_css("color", "rgb(26, 127, 75)")
    lines = [*(f"test {number} PASSED" for number in range(1, 121)), "FAILED <b>pay</b>"]
    assert output.text_content().split("\n") == lines
    assert page.locator(".problem .ending").text_content().split("\n") == lines[-6:]


def test_conflicts_in_three_resources_each_show_both_versions_who_landed_first_and_a_step(page, yard, folder, tmp_path):
    make_repo(repo := tmp_path / "repo", {"app.py": "one\n", "by_hand.py": "one\n"})
    sources = {"code": repo, "files": folder, "db": (url := Sqlite(tmp_path).database(USERS))}
    plan, first, bystander = (yard.open(**sources, options={"title": title}) for title in ("Mine", "First", "Other"))
    for each, word in ((plan, "mine"), (first, "theirs")):
        write(sandbox(each, "code"), {"app.py": f"{word}\n"})
        write(sandbox(each, "files"), {"a.txt": f"{word}\n"})
        run(each["sandboxes"]["db"]["url"], f"UPDATE users SET name = '{word}'")
    run(bystander["sandboxes"]["db"]["url"], "INSERT INTO users VALUES (2, 'Bo', NULL)")
    write(sandbox(plan, "code"), {"by_hand.py": "mine\n"})
    assert [yard.do(each, "apply")["error"] for each in (bystander, first)] == [None, None]
    commit(repo, {"by_hand.py": "by hand\n"})

    status, said = yard.command("apply", plan["id"])
    show(page, yard, plan)

    refresh = f"planyard refresh {plan['id']}"
    hints = [line.split(": ", 2)[1:] for line in said.splitlines() if line.startswith("  hint: ")]
    assert (status, [(names, f"{refresh} --prefer" in step) for names, step in hints]) == (
        3,
        [("for 'code', 'files'", False), ("for 'db'", True)],
    )
    expect(page.locator(".conflicts .step code:first-of-type")).to_have_text(
        [refresh, refresh, f"{refresh} --prefer source"]
    )
    first_landed, by_hand = "Landed first: First", "No plan that landed lately changed this."
    expect(page.locator(".conflicts .origin")).to_have_text([first_landed, by_hand, first_landed, first_landed])
    expect(page.locator(".conflicts .added .text")).to_have_text(
        ["mine", "theirs", "mine", "by hand", "mine", "theirs"]
    )
    expect(page.locator(".conflicts .rows tbody tr")).to_have_text(
        ["Before1AlNULL", "This plan1mineNULL", "The source now1theirsNULL"]
    )
    expect(page.locator(".conflicts mark")).to_have_text(["mine", "theirs"])

    # The steps work, in the order given.
    yard.do(plan, "refresh")
    yard.do(plan, "refresh", prefer="plan")
    write(sandbox(plan, "code"), {"app.py": "both\n", "by_hand.py": "both\n"})
    write(sandbox(plan, "files"), {"a.txt": "both\n"})
    assert yard.do(plan, "apply")["error"] is None
    assert rows(url, "SELECT name FROM users ORDER BY id") == [("mine",), ("Bo",)]
    expect(page.locator(".conflicts")).to_have_count(0)


def test_turns_are_compared_and_forked_and_relatives_are_linked(page, yard, folder):
    plan = yard.open(files=folder, options={"title": "Lead"})
    for turn in ("one", "two"):
        write(sandbox(plan, "files"), {"a.txt": f"{turn}\n"})
        yard.do(plan, "checkpoints", name=f"Write {turn}")
    write(sandbox(plan, "files"), {"a.txt": "three\n"})
    yard.do(plan, "rollback", checkpoint="c-2")
    show(page, yard, plan)
    compared = page.locator(".comparison .text")

    expect(page.locator(".turns li")).to_contain_text(["Saved by the rollback to c-2", "Write two", "Write one"])
    button(page, "Changes in c-2").click()
    expect(compared).to_contain_text(["one", "two"])
    page.get_by_label("Compare from").select_option("c-3")
    page.get_by_label("Compare to").select_option("c-1")
    button(page, "Compare").click()
    expect(compared).to_contain_text(["three", "one"])

    button(page, "Fork from c-1").click()
    page.get_by_label("Title", exact=True).fill("Another way")
    page.get_by_label("How many").fill("2")
    button(page.get_by_role("dialog"), "Fork").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Another way")
    expect(page.locator(".forks h3 a")).to_have_text(["Lead", "Another way", "Another way"])
    expect(page.locator(".forks .path")).to_have_text(["files: a.txt"] * 3)
    assert len({each.bounding_box()["y"] for each in page.locator(".forks article").all()}) == 1
    button(page, f"Compare with {plan['id']}").click()
    expect(compared).to_contain_text(["two", "one"])

    page.locator(".forks").get_by_role("link", name="Lead").click()
    expect(page.locator(".turns li").last.get_by_role("link")).to_have_text(yard.plan(plan)["forks"])
    child = yard.wait(yard.post("/v1/plans", parent=plan["id"], title="Part"))["plan"]
    card(page, "Children").get_by_role("link", name="Part").click()
    expect(page.locator(".names .id")).to_have_text(child["id"])
    card(page, "Details").get_by_role("link", name=plan["id"]).first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Lead")


def test_a_read_token_sees_the_whole_page_and_a_work_token_may_fork_but_not_land(page, yard, folder):
    yard.configure(f"[resources.files]\nsource = {json.dumps(str(folder))}\napproval = true")
    plan = yard.open("files")
    assert yard.command("exec", plan["id"], "--", "sh", "-c", "echo new > a.txt; exit 7")[0] == 7
    yard.do(plan, "checkpoints", name="turn")
    made = {scope: stored(yard, tokens.create, f"{scope}-{uuid.uuid4().hex[:8]}", scope) for scope in ("read", "work")}
    acts = page.locator("main").get_by_role("button", name=re.compile("Apply|Approve|Cancel|Fork|Roll back|Revert"))

    show(page, yard, plan, made["read"])
    expect(page.locator(".resource .added .text")).to_have_text("new")
    expect(card(page, "Details")).to_contain_text("crashed (exit 7)")
    expect(card(page, "Details")).to_contain_text("Needed, and not given")
    button(page, "Changes in c-1").click()
    expect(page.locator(".comparison .added .text")).to_have_text("new")
    yard.do(plan, "approve", checkpoint="c-1")
    expect(card(page, "Details")).to_contain_text("for the work of c-1")
    expect(page.locator(".turns .tag")).to_have_text("approved")
    expect(acts).to_have_count(0)

    page.evaluate("token => { location.hash = `token=${token}` }", made["work"])
    expect(acts).to_have_text(["Cancel plan…", "Roll back…", "Fork…", "Fork", "Roll back"])
    button(page, "Fork…").click()
    button(page.get_by_role("dialog"), "Fork").click()
    expect(page.locator(".forks .state").first).to_have_text("open")
    expect(page.locator(".forks [aria-current] .path")).to_have_text("files: a.txt")


def test_a_moved_plan_says_where_it_came_from_and_where_its_newer_work_is(page, yard, folder):
    """A local yard moves no plan, so its answers are given what a fleet's would have."""
    plan = yard.open(files=folder)
    move = Move(from_host="gone", host_lost=True, checkpoint="c-1", at=plan["created_at"], done=True, needs_expect=True)
    move, kept = move.model_dump(mode="json"), KeptWork(host="gone", plan="p-kept").model_dump()

    def with_move(route):
        route.fulfill(json=route.fetch().json() | {"move": move, "kept_work": [kept]})

    def with_notices(route):
        found = route.fetch().json()
        for event, notice in zip(found["events"], notices, strict=False):
            event.update(notice)
        route.fulfill(json=found)

    notices = [
        {"type": "PLAN_MOVED", "data": {"move": move, "host": "new"}},
        {"type": "PLAN_WORK_KEPT", "data": {"kept": kept}},
    ]
    page.route(f"**/v1/plans/{plan['id']}", with_move)
    page.route("**/v1/events?plan=*", with_notices)
    show(page, yard, plan)

    expect(card(page, "Details")).to_contain_text("From the lost host gone, at checkpoint c-1may lack work")
    expect(card(page, "Timeline")).to_contain_text("From the lost host gone, at checkpoint c-1, to new")
    for heading in ("Details", "Timeline"):
        expect(card(page, heading).get_by_role("link", name="p-kept")).to_be_visible()
    page.unroute_all(behavior="ignoreErrors")
