"""Seeded random histories, compared with the trees that they passed through."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from planyard.errors import BusinessRuleViolation, PlanyardError
from tests.contract.subjects import FILE_SUBJECTS
from tests.support.plans import Plan
from tests.support.random_trees import edits
from tests.support.trees import Folder, Link, tree, write

pytestmark = pytest.mark.parametrize("kind", FILE_SUBJECTS, ids=lambda kind: kind.strategy)
quickly = settings(max_examples=int(os.environ.get("EXAMPLES", "15")), phases=[Phase.explicit, Phase.generate])


def made(subject, start, edits):
    """fuse-overlayfs follows a link of the source that a folder has replaced: a documented limit, kept out of here."""
    if subject.strategy == "overlay" and os.geteuid() != 0:
        written = [(Path(name), node) for edit in edits for name, node in edit.items()]
        folders = {above for path, _ in written for above in path.parents}
        folders |= {path for path, node in written if isinstance(node, Folder)}
        start = {name: node for name, node in start.items() if not (isinstance(node, Link) and Path(name) in folders)}
    return subject.make(start)


def revive(subject, plan):
    try:
        plan.manager.revive_all()
    except PlanyardError as refusal:
        if "lost sight" not in refusal.message:
            raise
        subject.restart(plan)


def roll_back(subject, plan, target):
    """fuse-overlayfs can insist on a name that was deleted. Then nothing changes, and the hint says to mount afresh."""
    before = tree(plan.path)
    try:
        return plan.rollback(target)
    except BusinessRuleViolation as refusal:
        if "unmount the sandbox" not in refusal.hint:
            raise
    assert tree(plan.path) == before
    subject.restart(plan)
    return plan.rollback(target)


@quickly
# On fuse-overlayfs: a ghost in a file's way, a folder's ghost where a file has left, and a new name left unlisted.
@example(start={"b/a": "x"}, steps=[({}, None), ({"b": None, "b/a/a": Link("a")}, None), ({"a": Link("nowhere")}, 3)])
@example(start={"z/a": Folder()}, steps=[({"z": Link("nowhere"), "a/a/a": Link("a"), "z/a": "x"}, 9)])
@example(start={"b/a/b": Folder()}, steps=[({"b": Link("nowhere"), "b/a": None}, None), ({"b/a/z": "x"}, 1)])
@given(start=edits, steps=st.lists(st.tuples(edits, st.none() | st.integers(0, 9)), min_size=3, max_size=5))
def test_rollbacks_give_back_the_exact_tree(kind, tmp_path, start, steps):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    subject = kind(folder)
    plan = Plan(folder / "yard", made(subject, start, [edit for edit, _ in steps])).open()
    seen = {None: tree(plan.path)}
    for edit, back in steps:
        # fuse-overlayfs can show the base's file in place of one just removed. Half an edit serves as well here.
        with suppress(OSError):
            write(plan.path, edit)
        revive(subject, plan)
        present = tree(plan.path)
        if back is None:
            seen[plan.checkpoint()] = present
        else:
            target = list(seen)[back % len(seen)]
            seen[roll_back(subject, plan, target)] = present
            assert tree(plan.path) == seen[target]
            if back % 2:
                subject.restart(plan)
                assert tree(plan.path) == seen[target]
    roll_back(subject, plan, None)
    assert tree(plan.path) == seen[None]
    subject.restart(plan)
    assert tree(plan.path) == seen[None]


@quickly
@given(start=edits, edit=edits)
def test_apply_makes_the_source_equal_the_sandbox(kind, tmp_path, start, edit):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    subject = kind(folder)
    plan = Plan(folder / "yard", made(subject, start, [edit])).open()
    write(plan.path, edit)
    plan.apply()
    assert subject.carried(tree(subject.source)) == subject.carried(tree(plan.path))
