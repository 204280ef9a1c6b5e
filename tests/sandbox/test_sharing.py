"""What a plan shares with its source and with other plans."""

import pytest

from planyard.errors import Conflict, LimitExceeded
from tests.support.plans import Plan, conflicts, resource
from tests.support.repos import commit, git
from tests.support.trees import texts, write

both_strategies = pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write"])


@pytest.fixture
def source(repo, strategy, tmp_path):
    return repo if strategy == "git_worktree" else write(tmp_path / "folder", texts(repo))


@both_strategies
def test_unchanged_content_is_stored_once_across_checkpoints_names_and_plans(source, strategy, tmp_path):
    (commit if strategy == "git_worktree" else write)(source, {"old": "o" * 100_000})
    plans = [Plan(tmp_path / "yard", resource(source, strategy), plan=f"p-{n}").open() for n in range(2)]
    for number in range(3):
        write(plans[0].path, {"old": "o" * 100_000, f"copy-{number}": "n" * 100_000})
        plans[0].checkpoint()
    packs = [pack.stat() for kind in ("base", "pack") for pack in (tmp_path / "yard").rglob(f"*.{kind}")]
    assert sum({pack.st_ino: pack.st_size for pack in packs}.values()) // 100_000 == 2


@both_strategies
def test_checkpoints_that_add_up_past_the_disk_limit_are_refused_and_the_plan_goes_on(source, strategy, tmp_path):
    plan = Plan(tmp_path / "yard", resource(source, strategy), disk_limit=15_000).open()
    write(plan.path, {"first": "1" * 10_000})
    plan.checkpoint()
    write(plan.path, {"second": "2" * 10_000})
    with pytest.raises(LimitExceeded, match="code/second would take the plan past its disk limit of 15,000"):
        plan.checkpoint()
    assert texts(plan.path).keys() - texts(source).keys() == {"first", "second"}
    write(plan.path, {"second": None})
    plan.apply()
    assert texts(source) == texts(plan.path)


def test_the_stash_is_never_touched(repo, opened):
    def stash():
        return [(repo / ".git" / name).read_text() for name in ("refs/stash", "logs/refs/stash")]

    git(write(repo, {"a": "stashed\n"}), "stash")
    git(repo, "config", "merge.autoStash", "true")
    before = stash()
    plan = opened(write(repo, {"b": "uncommitted\n"}))
    write(plan.path, {"a": "mine\n"})
    plan.rollback(plan.rollback())
    plan.apply()
    plan.manager.cleanup_all()
    assert (stash(), texts(repo)) == (before, {"a": "mine\n", "b": "uncommitted\n", ".gitignore": "*.log\n"})


@both_strategies
@pytest.mark.parametrize("late", [False, True], ids=["before the apply", "during it"])
def test_a_write_to_the_source_by_its_real_path_is_never_overwritten(source, strategy, opened, late):
    plan, strays = opened(source, strategy), {"a": "stray\n", "new": "stray\n", "other": "stray\n"}
    expected = texts(source) | strays
    write(plan.path, {"a": "mine\n", "new": "mine\n"})
    if late:
        plan.journal.on_begin = [lambda: write(source, strays)]
    else:
        write(source, strays)
    with pytest.raises(Conflict) as raised:
        plan.apply()
    assert (conflicts(raised).keys(), texts(source)) == ({"a", "new"}, expected)
    plan.rollback()
    write(plan.path, {"b": "mine\n"})
    plan.apply()
    plan.manager.cleanup_all()
    assert texts(source) == expected | {"b": "mine\n"}
