"""Git remotes as sources."""

import base64
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from planyard.errors import BadSource, PlanyardError, SourceMoved
from planyard.sandbox.fence import SENT_ELSEWHERE
from planyard.sandbox.git.plumbing import network
from planyard.sandbox.git.remote import mirrors, repeated_push, unanswered_pushes
from tests.support.gate_sandboxes import gate_sandboxes
from tests.support.lfs import find_lfs
from tests.support.plans import Killed, Plan, die, land_together, resource
from tests.support.repos import commit, git, make_repo
from tests.support.trees import File, write

pytestmark = pytest.mark.long

HANG_UP = "kill -9 $PPID"


@pytest.fixture
def on(tmp_path, remote):
    def open_plan(host="a", plan="p-1", url=f"file://{remote}", **settings):
        return Plan(tmp_path / host, resource(url, "git_worktree", **settings), plan=plan).open()

    return open_plan


@pytest.fixture
def plan(on):
    plan = on()
    write(plan.path, {"new": "work\n"})
    return plan


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return lambda *words: git(tmp_path, "config", "--global", *words)


class Forge(BaseHTTPRequestHandler):
    """Smart HTTP behind a password. The server's `mishaps` befall its next pushes."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(b"me:s3cret").decode():
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        mishap = self.server.mishaps.pop(0) if self.server.mishaps and path.endswith("receive-pack") else None
        if mishap == "request lost":
            return
        request = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "REMOTE_USER": "me"}
        request |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_HTTP_EXPORT_ALL": "1"}
        env = os.environ | request | {"GIT_PROJECT_ROOT": str(self.server.root)}
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=False)
        if mishap != "answer lost":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def forge(tmp_path, settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings("credential.helper", "!f() { echo username=me; echo password=s3cret; }; f")
    with ThreadingHTTPServer(("127.0.0.1", 0), Forge) as server:
        server.root, server.mishaps = tmp_path, []
        server.url = f"http://127.0.0.1:{server.server_port}/remote.git"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def hook(remote, name, script):
    write(remote, {f"hooks/{name}": File(f"#!/bin/sh\n{script}\n", 0o755)})


def others_push(repo, files):
    git(repo, "pull", "-q", "--ff-only", "origin", "main")
    commit(repo, files)
    git(repo, "push", "-q", "origin", "main")


def names(remote):
    return set(git(remote, "ls-tree", "--name-only", "main").split()) - {".gitignore", "a", "b"}


def subjects(remote):
    return git(remote, "log", "--format=%s", "main").splitlines()


def test_two_hosts_land_on_one_remote_and_write_nothing_but_its_branch(on, plan, remote):
    other = on("b", "p-2", url=f"file://{remote}/")
    write(other.path, {"other": "work\n"})
    assert plan.manager.sandboxes[0].identity == other.manager.sandboxes[0].identity
    plan.journal.on_begin = [other.apply]
    plan.apply()
    plan.end()
    assert (names(remote), len(subjects(remote))) == ({"new", "other"}, 3)
    assert git(remote, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert "planyard" not in git(plan.manager.sandboxes[0].source, "for-each-ref")


def test_plans_that_open_together_share_a_mirror_and_land_in_one_push(on, remote, tmp_path):
    with ThreadPoolExecutor() as pool:
        plans = list(pool.map(lambda name: on(plan=name), "xyz"))
    for each in plans:
        write(each.path, {each.site.plan: "work\n"})
    hook(remote, "post-receive", f"echo push >>{tmp_path}/pushes")
    land_together(*plans)
    assert (names(remote), (tmp_path / "pushes").read_text()) == (set("xyz"), "push\n")


def test_the_default_branch_is_the_one_that_the_remote_s_head_names(on, remote):
    git(remote, "branch", "-m", "main", "trunk")
    assert on().manager.refs()["code"].branch == "trunk"
    with pytest.raises(BadSource, match="has no branch 'main'"):
        on(plan="p-2", branch="main")
    git(remote, "update-ref", "-d", "HEAD")
    with pytest.raises(BadSource, match="has no commits yet"):
        on("b")


def test_a_refusal_has_the_remote_s_words_and_changes_nothing(plan, remote):
    hook(remote, "pre-receive", "echo main is protected >&2; exit 1")
    with pytest.raises(PlanyardError, match="main is protected"):
        plan.apply()
    assert (subjects(remote), plan.journal.entry) == (["First"], None)


def test_a_remote_that_always_hangs_up_is_given_up_unchanged(plan, remote, monkeypatch):
    monkeypatch.setattr(repeated_push, "PATIENCE_SECONDS", 0)
    hook(remote, "pre-receive", HANG_UP)
    with pytest.raises(PlanyardError, match=r"hung up|disconnect"):
        plan.apply()
    assert (subjects(remote), plan.journal.entry) == (["First"], None)


def test_a_remote_that_is_away_for_a_moment_is_tried_again(plan, remote, monkeypatch):
    away, sleep = remote.with_name("away"), time.sleep
    plan.journal.on_begin = [lambda: remote.rename(away)]
    monkeypatch.setattr(time, "sleep", lambda seconds: away.rename(remote) if seconds == 0.1 else sleep(seconds))
    plan.apply()
    assert names(remote) == {"new"}


def test_a_push_that_never_connected_needs_no_remote_to_be_undone(plan, remote, monkeypatch):
    monkeypatch.setattr(repeated_push, "PATIENCE_SECONDS", 0)
    plan.journal.on_begin = [lambda: shutil.rmtree(remote)]
    with pytest.raises(PlanyardError, match="git push failed"):
        plan.apply()
    assert plan.journal.entry is None


def test_a_landing_whose_worker_died_is_found_under_later_commits_and_undone_by_a_new_one(plan, remote, repo):
    landing = plan.prepared()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mirrors.Mirror, "note", lambda *_: die())
        with pytest.raises(Killed):
            landing.commit()
    others_push(repo, {"later": "x"})
    landing.commit()
    landing.undo()
    landing.undo()
    assert (names(remote), subjects(remote)) == ({"later"}, ["Undo plan p-1", "Change", "Do the work", "First"])
    assert "Planyard-Undo: p-1" in git(remote, "log", "-1", "main")


@contextmanager
def late_push(remote, push):
    """Runs `push`, and holds what it sends on the remote until the block has ended."""
    os.mkfifo(gate := remote.with_name("gate"))
    hook(remote, "pre-receive", f"rm hooks/pre-receive; cat {gate}")
    with ThreadPoolExecutor() as pool:
        pool.submit(push)
        with gate.open("w"):
            yield


def taken_over(plan, home, *, is_sent=True):
    """The plan's prepared change, as another host has it."""
    [first], attempt = plan.manager.sandboxes, plan.journal.entry.attempt
    parcel = write(home / "parcel", {})
    for name, file in first.pack_attempt(first.attempts / attempt).items():
        (parcel / name).write_bytes(file if isinstance(file, bytes) else file.read_bytes())
    other = Plan(home, *plan.resources)
    other.site.make(list(plan.resources))
    [second] = other.manager.sandboxes
    second.unpack_attempt(parcel, second.attempts / attempt)
    if is_sent:
        (second.attempts / attempt / SENT_ELSEWHERE).touch()
    return second.prepared_apply(second.attempts / attempt)


@pytest.mark.parametrize("host", ["same", "other"])
def test_a_push_that_arrives_after_its_undo_finds_the_branch_moved(plan, remote, tmp_path, host):
    landing = plan.prepared()
    undoing = landing if host == "same" else taken_over(plan, tmp_path / "b")
    with late_push(remote, landing.commit):
        undoing.undo()
    assert (names(remote), subjects(remote)) == (set(), ["Undo plan p-1", "Do the work", "First"])


def test_another_host_pushes_the_very_same_commit_so_a_late_push_adds_nothing(plan, remote, tmp_path):
    landing = plan.prepared()
    other = taken_over(plan, tmp_path / "b")
    with late_push(remote, landing.commit):
        other.commit()
    assert git(remote, "rev-parse", "main") == plan.journal.entry.applied["code"].after


def test_two_hosts_that_undo_leave_one_undo_and_spare_what_was_built_on_it(plan, remote, repo, tmp_path):
    landing = plan.prepared()
    second, third = taken_over(plan, tmp_path / "b"), taken_over(plan, tmp_path / "c")
    landing.commit()
    with late_push(remote, landing.undo):
        second.undo()
        others_push(repo, {"new": "work\n"})
    third.undo()
    assert (names(remote), subjects(remote)) == ({"new"}, ["Change", "Undo plan p-1", "Do the work", "First"])


@pytest.mark.parametrize("outsider", ["push", "rewrite"])
def test_another_host_leaves_a_branch_that_an_outsider_has_moved(plan, remote, repo, tmp_path, outsider):
    plan.prepared()
    other = taken_over(plan, tmp_path / "b")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Outside", *["--amend"] * (outsider == "rewrite"))
    git(repo, "push", "-q", "--force", "origin", "main")
    git(remote, "gc", "-q", "--prune=now")
    with pytest.raises(SourceMoved):
        other.commit()
    other.undo()
    assert git(remote, "rev-parse", "main") == git(repo, "rev-parse", "HEAD")


def test_a_late_push_is_ruled_out_without_its_commit_if_the_remote_refuses_that(plan, remote, tmp_path):
    landing = plan.prepared()
    other = taken_over(plan, tmp_path / "b")
    with late_push(remote, landing.commit):
        hook(remote, "pre-receive", 'read old new ref; test -z "$(git log --oneline $new -- new)"')
        other.undo()
    assert (names(remote), subjects(remote)) == (set(), ["Call off plan p-1", "First"])


def test_while_a_remote_refuses_every_push_only_a_change_that_was_never_sent_counts_as_undone(plan, remote, tmp_path):
    landing = plan.prepared()
    early, late = taken_over(plan, tmp_path / "b", is_sent=False), taken_over(plan, tmp_path / "c")
    with late_push(remote, landing.commit):
        hook(remote, "pre-receive", "exit 1")
        early.undo()
        with pytest.raises(PlanyardError, match="may yet arrive until main moves"):
            late.undo()
    (remote / "hooks/pre-receive").unlink()
    late.undo()
    assert (names(remote), subjects(remote)) == (set(), ["Undo plan p-1", "Do the work", "First"])


def test_a_push_that_was_undone_before_it_connected_never_lands(plan, remote, tmp_path, settings):
    os.mkfifo(gate := tmp_path / "gate")
    settings(f"remote.{network.ALIAS}.receivepack", f"cat {gate}; git receive-pack")
    landing, git_sandbox = plan.prepared(), plan.manager.sandboxes[0]
    pushes = unanswered_pushes.UnansweredPushes(git_sandbox.mirror, git_sandbox.attempts / plan.journal.entry.attempt)
    unwanted = commit(plan.path, {})
    with ThreadPoolExecutor() as pool:
        pool.submit(pushes.push, unwanted, "main", git(remote, "rev-parse", "main"))
        with gate.open("w"):
            landing.undo()
            plan.manager.cleanup_all()
    assert subjects(remote) == ["First"]


def test_over_http_credentials_come_from_a_helper_and_nothing_prompts(on, forge, settings):
    assert mirrors.can_reach(forge.url)
    settings("credential.helper", "!f() { echo username=me; echo password=wr0ng; }; f")
    with pytest.raises(PlanyardError, match="Authentication failed") as raised:
        on(url=forge.url)
    assert "wr0ng" not in str(raised.value.to_json())
    settings("--unset", "credential.helper")
    assert not mirrors.can_reach(forge.url)


def test_a_push_lands_once_though_its_request_and_then_its_answer_are_lost(on, forge, remote):
    plan = on(url=forge.url)
    write(plan.path, {"new": "work\n"})
    forge.mishaps += ["request lost", "answer lost"]
    plan.apply()
    assert (subjects(remote), forge.mishaps) == (["Do the work", "First"], [])


def test_an_agent_s_git_behaves_as_in_a_clone_and_cannot_move_the_target(plan, remote, repo):
    others_push(repo, {"later": "x"})
    git(plan.path, "fetch", "-q", "--prune")
    git(plan.path, "push", "-q", "origin", "HEAD:refs/heads/mine")
    assert git(remote, "for-each-ref", "--format=%(refname:short)").split() == ["main", "mine"]
    git(plan.path, "switch", "-q", "main")
    commit(plan.path, {})
    plan.apply()
    assert names(remote) == {"later", "new"}


def test_what_a_killed_fetch_left_does_not_stop_the_next(on, plan, remote, repo):
    mirror = plan.manager.sandboxes[0].source
    others_push(repo, {"later": "x"})
    tip = git(remote, "rev-parse", "main")
    write(mirror, {"refs/remotes/origin/main.lock": ""})
    (mirror / "objects" / tip[:2]).mkdir(exist_ok=True)
    shutil.copy(repo / ".git/objects" / tip[:2] / tip[2:], mirror / "objects" / tip[:2])
    assert (on(plan="p-2").path / "later").exists()
    os.utime(mirror / "refs/remotes/origin/main.lock", (0, 0))
    plan.apply()
    assert git(mirror, "rev-parse", "origin/main") == git(remote, "rev-parse", "main")


def test_work_is_pushed_for_review_refreshed_rehearsed_and_gated(plan, remote, repo):
    assert plan.push().commit == git(remote, "rev-parse", "planyard/p-1")
    others_push(repo, {"later": "x"})
    assert (plan.refresh(), (plan.path / "later").exists()) == ({}, True)
    member = plan.freeze()
    assert member.manager.rehearse_all("Dry run")["code"].added == 1
    with gate_sandboxes(member) as (_, refs):
        assert (names(refs["code"].path), names(remote)) == ({"later", "new"}, {"later"})


def test_an_unused_mirror_is_cleared_and_comes_back_for_a_diff_and_a_revert(plan, remote):
    def clear(days=0, *, dry_run=False):
        return mirrors.clear_unused(plan.site.home, timedelta(days), dry_run=dry_run)

    plan.apply()
    assert clear() == []
    plan.end()
    assert (clear(days=1), clear(dry_run=True), clear()) == ([], [f"file://{remote}"], [f"file://{remote}"])
    assert not any(plan.site.home.mirrors.iterdir())
    assert len(plan.landed_diff().changes) == 1
    plan.revert().apply()
    assert names(remote) == set()


def test_a_submodule_s_relative_url_starts_from_the_remote(on, repo, tmp_path, settings):
    settings("protocol.file.allow", "always")
    library = make_repo(tmp_path / "library", {"code": "1"})
    git(repo, "submodule", "-q", "add", "../library", "lib")
    others_push(repo, {})
    plan = on()
    assert (plan.path / "lib/code").read_text() == "1"
    commit(library, {"code": "2"})
    git(repo / "lib", "pull", "-q")
    others_push(repo, {})
    with gate_sandboxes(plan.freeze()) as (site, _):
        assert (site.sandboxes / "code/lib/code").read_text() == "2"
    plan.refresh()
    assert (plan.path / "lib/code").read_text() == "2"


@pytest.mark.usefixtures("settings")
@pytest.mark.parametrize("pusher", ["own host", "other host"])
def test_large_files_reach_another_host(on, remote, tmp_path, monkeypatch, pusher):
    link = write(tmp_path / "programs", {}) / "git-lfs"
    link.symlink_to(find_lfs())
    monkeypatch.setenv("PATH", f"{link.parent}{os.pathsep}{os.environ['PATH']}")
    git(tmp_path, "lfs", "install", "--skip-repo")
    plan = on()
    write(plan.path, {".gitattributes": "*.bin filter=lfs -text\n", "large.bin": "content"})
    if pusher == "own host":
        plan.apply()
    else:
        plan.prepared()
        other = taken_over(plan, tmp_path / "c", is_sent=False)
        shutil.rmtree(tmp_path / "a")
        other.commit()
    assert git(remote, "show", "main:large.bin").startswith("version ")
    assert (on("b").path / "large.bin").read_text() == "content"
