"""A landing with no server: what reaches a strategy, and what is tried again."""

import pytest

from planyard.errors import Conflict, SourceMoved
from planyard.landing.land import land
from planyard.sandbox.atomic import TRIES
from planyard.sandbox.folder.sandbox import DirectorySandbox
from planyard.sandbox.single_stack import SingleStack
from tests.support.gate_sandboxes import gate_sandboxes
from tests.support.plans import MemoryCollector, Plan, conflicts, resource
from tests.support.repos import commit, git, make_repo
from tests.support.trees import write


class MovingCollector(MemoryCollector):
    """Commits to the branch once the plans are stacked, and before the sources are claimed."""

    def __init__(self, members, repo, files):
        super().__init__(members)
        self._repo, self._files = repo, files

    def collect(self):
        if not self.waiting:
            commit(self._repo, self._files)
        return super().collect()


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"a": "1\n"})


@pytest.fixture
def writing(tmp_path, repo):
    def opened(name, files):
        plan = Plan(tmp_path / "yard", resource(repo, "git_worktree"), plan=name).open()
        write(plan.path, files)
        return plan

    return opened


def test_a_strategy_with_no_stack_gets_the_commit_message_for_the_gate_and_the_apply(tmp_path, monkeypatch):
    source = write(tmp_path / "data", {"a": "1"})
    plan = Plan(tmp_path / "yard", resource(source, "copy_on_write")).open()
    write(plan.path, {"a": "2"})
    messages, real = [], DirectorySandbox.prepare_apply

    def prepare_apply(sandbox, attempt, message):
        messages.append(message)
        return real(sandbox, attempt, message)

    monkeypatch.setattr(DirectorySandbox, "prepare_apply", prepare_apply)
    monkeypatch.setattr(DirectorySandbox, "stack", lambda sandbox: SingleStack(sandbox))  # noqa: PLW0108 - to bind it
    with gate_sandboxes(plan.freeze()):
        assert messages == ["Do the work"]
    plan.apply()
    assert (messages, (source / "a").read_text()) == (["Do the work"] * 2, "2")


def test_a_batch_is_stacked_again_on_a_branch_that_moved_and_a_member_that_now_conflicts_is_refused(repo, writing):
    leader, *others = writing("p-1", {"b": ""}), writing("p-2", {"a": "plan\n"}), writing("p-3", {"c": ""})
    collector = MovingCollector([plan.freeze() for plan in others], repo, {"a": "owner\n"})

    entry = land(leader.freeze(), collector, None, leader.journal)

    assert (list(entry.riders), git(repo, "ls-files").split()) == (["p-3"], ["a", "b", "c"])
    assert {plan: error.code for plan, error in collector.refused.items()} == {"p-2": "conflict"}


def test_a_leader_that_conflicts_with_a_commit_made_just_before_its_own_is_told_of_the_conflict(repo, writing):
    leader = writing("p-1", {"a": "plan\n"})

    with pytest.raises(Conflict) as raised:
        land(leader.freeze(), MovingCollector([], repo, {"a": "owner\n"}), None, leader.journal)

    assert (list(conflicts(raised)), (repo / "a").read_text(), leader.journal.read()) == (["a"], "owner\n", None)


def test_a_branch_that_moves_before_every_commit_ends_the_apply_after_the_last_try(repo, writing):
    plan = writing("p-1", {"b": ""})
    plan.journal.on_begin = [lambda n=n: commit(repo, {"a": f"move {n}\n"}) for n in range(TRIES + 1)]

    with pytest.raises(SourceMoved):
        plan.apply()

    assert (len(plan.journal.on_begin), git(repo, "ls-files"), plan.journal.read()) == (1, "a", None)
