"""Plans on one folder land in a batch just as they would one by one."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from planyard.errors import Conflict
from planyard.landing.batch import Batch, Member
from planyard.landing.land import land, resume
from planyard.sandbox import reverts
from planyard.sandbox.folder.sandbox import DirectorySandbox
from planyard.sandbox.host import disk
from planyard.sandbox.single_stack import SingleStack
from tests.contract.subjects import Directory, Overlay
from tests.support import random_trees
from tests.support.plans import Killed, MemoryCollector, Plan, die, land_together, resource
from tests.support.trees import Folder, texts, tree, write

_edits = st.dictionaries(random_trees.paths, random_trees.nodes, min_size=1, max_size=2)


def opened(root, before, *changes, strategy="copy_on_write"):
    source = write(root / "data", before)
    plans = [Plan(root / "yard", resource(source, strategy), plan=f"p-{n}").open() for n in range(len(changes))]
    for plan, edits in zip(plans, changes, strict=True):
        write(plan.path, edits)
    return source, plans


def record(entry, plans):
    """Give each plan that landed its outcome, and close the journal."""
    landed = {plans[0].site.plan: entry.applied} | entry.riders
    for plan in plans:
        plan.applied = landed.get(plan.site.plan)
    plans[0].journal.close()


def shown(plan):
    """An applied plan's outcome, its diff, and the record from which it would be reverted."""
    if not plan.applied:
        return None
    plan.end()
    kept = plan.site.home.landed / plan.site.plan / "code/changes"
    return plan.applied, plan.landed_diff(), kept.exists() and disk.load(kept, dict)


def in_turn(plan):
    """Apply a plan as a strategy with no stack does, whose record is made from the rewrite that it carried out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DirectorySandbox, "stack", lambda sandbox: SingleStack(sandbox))  # noqa: PLW0108 - to bind it
        try:
            plan.apply()
        except Conflict:
            return False
    return True


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(before=random_trees.edits, changes=st.lists(_edits, min_size=2, max_size=4), since=st.just({}) | _edits)
@example({"d/a": "1", "d/b": "1"}, [{"d/c": "2"}, {"d": None}, {"d/c": "2", "e": "3"}], {})
@example({"d/a": "1"}, [{"d": None}, {"d": Folder(0o700)}, {"d": "file"}], {"d/theirs": "x"})
@example({"d/a": "1"}, [{"d/a": None}, {"d": "file"}, {"d/b": "2"}], {})
def test_a_batch_gives_what_landing_in_turn_does(before, changes, since):
    with tempfile.TemporaryDirectory() as root:
        (source, plans), (twin, twins) = (opened(Path(root, name), before, *changes) for name in ("batch", "in turn"))
        for folder in (source, twin):
            write(folder, since)
        did_land = list(map(in_turn, twins))
        if True not in did_land:
            return
        for plan in plans[: did_land.index(True)]:
            with pytest.raises(Conflict):
                land_together(plan, *plans[-1:])
        batch = plans[did_land.index(True) :]

        stacked = Batch(batch[0].freeze())
        stacked.stack([plan.freeze() for plan in batch[1:]])
        assert tree(Path(stacked.lay_out(len(stacked.plans))[1]["code"].path)) == tree(twin)
        record(land_together(*batch), batch)

        assert tree(source) == tree(twin)
        assert list(map(shown, plans)) == list(map(shown, twins))


@pytest.mark.parametrize("kind", [Directory, Overlay], ids=lambda kind: kind.strategy)
def test_each_plan_is_gated_with_those_ahead_and_reverts_only_its_own_part(kind, tmp_path):
    kind(tmp_path).make({})  # which checks that overlays can be mounted
    edits = [{"shared": "2", "old": None}, {"shared": "2", "new/b": "b"}, {"new/c": "c", "own": "2"}]
    source, plans = opened(tmp_path, {"shared": "1", "own": "1", "old/in": "1"}, *edits, strategy=kind.strategy)
    batch = Batch(plans[0].freeze())
    batch.stack([plan.freeze() for plan in plans[1:]])
    assert texts(Path(batch.lay_out(2)[1]["code"].path)) == {"shared": "2", "own": "1", "new/b": "b"}

    record(land_together(*plans), plans)
    for plan in plans:
        plan.end()
    (revert := plans[1].revert()).apply()
    revert.end()

    assert texts(source) == {"shared": "2", "own": "2", "new/c": "c"}


@pytest.mark.parametrize("ending", ["commit", "undo"])
def test_after_a_crash_the_leaders_attempt_alone_lands_or_undoes_the_whole_batch(ending, tmp_path):
    source, plans = opened(tmp_path, {"a": "1", "b": "old"}, {"a": "2"}, {"b": None, "c/d": "3"})
    before, leader = tree(source), plans[0]
    leader.journal.on_begin = [die]
    with pytest.raises(Killed):
        land_together(*plans)
    shutil.rmtree(plans[1].site.folder)

    resume(leader.manager, leader.journal)
    assert texts(source) == {"a": "2", "c/d": "3"}
    if ending == "undo":
        [sandbox] = leader.manager.sandboxes
        sandbox.prepared_apply(sandbox.attempts / leader.journal.entry.attempt).undo()
        assert tree(source) == before


def test_a_write_to_the_folder_is_no_reason_to_gate_again_and_is_never_overwritten(tmp_path):
    source, plans = opened(tmp_path, {"a": "1", "b": "1"}, {"a": "2"}, {"b": "2"})
    batch = Batch(plans[0].freeze())
    batch.stack([plans[1].freeze()])
    write(source, {"log": "a line"})
    assert not batch.has_moved()

    plans[0].journal.on_begin = [lambda: write(source, {"b": "the owner's"})]
    record(land_together(*plans), plans)

    assert (texts(source), plans[1].applied) == ({"a": "2", "b": "the owner's", "log": "a line"}, None)


def test_a_leader_with_no_stack_takes_along_no_plan_whose_work_it_would_leave_out(tmp_path, monkeypatch):
    source, plans = opened(tmp_path, {}, {"a": "1"}, {}, {"b": "2"}, {})
    monkeypatch.setattr(DirectorySandbox, "stack", lambda sandbox: SingleStack(sandbox))  # noqa: PLW0108 - to bind it
    assert (list(land_together(*plans).riders), texts(source)) == (["p-1"], {"a": "1"})


@pytest.mark.parametrize("kind", [Directory, Overlay], ids=lambda kind: kind.strategy)
def test_frozen_work_lands_and_is_reverted_on_a_host_that_has_no_sandbox_of_it(kind, tmp_path):
    declared = kind(tmp_path).make({"a": "1", "gone/b": "1", ".env": "SECRET=1", "big": "unchanged"}, include=[".env"])
    source = Path(declared.source)
    leader, far = Plan(tmp_path / "near", declared).open(), Plan(tmp_path / "far", declared, plan="p-far").open()
    write(leader.path, {"same": "s"})
    write(far.path, {"a": "2", "gone": None, "same": "s", ".env": "SECRET=2"})

    def packed():
        parcel = far.freeze().manager.sandboxes[0].pack_frozen()
        return {name: file.read_bytes() if isinstance(file, Path) else file for name, file in parcel.items()}

    parcel = packed()
    assert parcel == packed()
    assert not [word for word in (b"SECRET", b"unchanged", bytes(tmp_path)) if word in b"".join(parcel.values())]
    far.clean_up()
    far.site = replace(far.site, home=leader.site.home)
    far.site.make([declared])
    manager = far.manager
    manager.sandboxes[0].unpack_frozen(write(tmp_path / "parcel", parcel))

    member = Member(manager, "Do the work", manager.sandboxes)
    record(land(leader.freeze(), MemoryCollector([member]), None, leader.journal), [leader, far])
    assert texts(source) == {"a": "2", "same": "s", ".env": "SECRET=1", "big": "unchanged"}
    leader.end()
    reverts.keep(far.manager, far.applied)
    (revert := far.revert()).apply()
    revert.end()
    assert texts(source) == {"a": "1", "gone/b": "1", "same": "s", ".env": "SECRET=1", "big": "unchanged"}
