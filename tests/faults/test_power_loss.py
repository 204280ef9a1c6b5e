"""After a power cut, all that the state database relies on is still there."""

import itertools
import os
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from sqlalchemy.engine.default import DefaultDialect

from planyard.sandbox import parallel
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.worktree.forking import ForkableWorktree
from planyard.sandbox.host import disk
from tests.support.repos import git
from tests.sweep import forks
from tests.sweep import world as worlds
from tests.sweep.power import ForgetfulDisk
from tests.sweep.scenarios import REQUEST, SCENARIOS
from tests.sweep.steps import Steps


@pytest.fixture
def world():
    # An overlay's sandbox is not in the model, as its files are flushed through the mount.
    with (
        mock.patch.dict(worlds.STRATEGIES, layer="copy_on_write"),
        tempfile.TemporaryDirectory(dir="/dev/shm", prefix="power-") as root,
        worlds.World(root) as made,
    ):
        yield made


def violations(world, name, *, also_every=0, meanwhile=lambda: None):
    """Cut the power after each write to the state database, and after every so many flushes; then recover."""
    scenario = (SCENARIOS | forks.SCENARIOS)[name](world)
    scenario.arrange()
    scenario.remember()
    world.yard.database.engine.dispose()
    if not (child := os.fork()):
        try:
            _run_with_cuts(scenario, also_every, meanwhile)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    scenario.learn()
    images = sorted(world.root.glob("cut-*"))
    assert len(images) >= 3
    found = []
    for image in images:
        world.restore(image.name)
        try:
            world.do(scenario.request, scenario.data, REQUEST)
            scenario.check()
        except AssertionError as error:
            found.append(f"{image.name}: {traceback.extract_tb(error.__traceback__)[-1].line}: {error!r}"[:600])
    return found


def _run_with_cuts(scenario, also_every, meanwhile):
    world, steps, numbers, flushes = scenario.world, Steps(), itertools.count(), itertools.count(1)
    forgetful = ForgetfulDisk([world.root / part for part in worlds.PARTS])
    commit = DefaultDialect.do_commit

    def cut(why):
        if steps.armed:
            forgetful.cut(world.root, world.root / f"cut-{next(numbers):03}-{why}")

    def commit_and_cut(*arguments):
        commit(*arguments)
        cut("state")

    meanwhile()
    parallel.ThreadPoolExecutor = lambda **_: ThreadPoolExecutor(1)
    DefaultDialect.do_commit = commit_and_cut
    forgetful.install(lambda: also_every and next(flushes) % also_every == 0 and cut("flush"))
    scenario.arm(steps)
    world.do(scenario.request, scenario.data, REQUEST)


@pytest.mark.long
@pytest.mark.parametrize("name", [*SCENARIOS, "forkgit"])
def test_a_power_cut_after_any_state_write_or_between_them_breaks_no_promise(world, name):
    found = violations(world, name, also_every=int(os.environ.get("CUT_EVERY", "89")))
    assert not found, "\n".join(found)


@pytest.mark.long
def test_the_check_of_a_git_fork_fails_without_its_own_flush(world):
    assert violations(world, "forkgit", meanwhile=lambda: setattr(ForkableWorktree, "flush_copy", lambda _: True))


def test_the_agents_own_commits_are_flushed_before_they_land(world):
    def commit():
        git(world.sandbox("code"), "add", "-A")
        git(world.sandbox("code"), "commit", "-qm", "Not flushed by the agent's git")

    scenario = SCENARIOS["apply"](world)
    with mock.patch.object(type(scenario), "check", lambda self: self.check_outcome(self.outcome())):
        found = violations(world, "apply", meanwhile=commit)
    # Before the journal, a cut may take the agent's unflushed work with it. From there on, nothing may go wrong.
    assert [each for each in found if not each.startswith(("cut-000", "cut-001"))] == []


@pytest.mark.parametrize(("owner", "name"), [(disk, "flush"), (Repository, "flush_refs")])
def test_the_check_fails_without_the_flushes(world, owner, name):
    assert violations(world, "apply", meanwhile=lambda: setattr(owner, name, lambda *_: None))
