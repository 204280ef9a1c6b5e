"""A plan that is made again from its parcel, on a host with another home, is the same plan, with every strategy."""

import os
import zlib
from contextlib import suppress
from datetime import timedelta

import pytest

from planyard import formats
from planyard.errors import Conflict, Unsupported
from planyard.sandbox.interface import FROZEN
from tests.contract.database_subjects import DATABASE_SUBJECTS
from tests.contract.json_subject import JsonFile
from tests.contract.subjects import FILE_SUBJECTS, SUBJECTS, Directory, Repository
from tests.contract.test_forks import EDITED, EDITS, START, for_each, fork
from tests.support.moves import arrived, moved, packed
from tests.support.pasts import at, compare
from tests.support.plans import Plan
from tests.support.trees import Folder, Link, texts, tree, write


def discard(*plans):
    for plan in plans:
        plan.clean_up(keeping=timedelta(0))


def files_of(plan):
    return {name: node for name, node in tree(plan.path).items() if name.split("/")[0] != ".git"}


def everything_in(parcel):
    found = list(parcel.values())
    for content in parcel.values():
        with suppress(zlib.error):
            found.append(zlib.decompress(content))
    return b"".join(found)


@for_each(*SUBJECTS, *DATABASE_SUBJECTS)
def test_a_moved_plan_has_its_start_checkpoints_and_work_and_outlives_its_old_site(subject, opened):
    plan, built = opened(START, lambda plan: subject.edit_sandbox(plan, {"built": "by setup"})), {"built": "by setup"}
    packed(plan)
    subject.edit_sandbox(plan, {"a": "first"})
    first = plan.checkpoint()
    packed(plan)
    subject.edit_sandbox(plan, EDITS)
    checkpoint, diff, parcel = plan.checkpoint(), plan.diff(), packed(plan)
    between = compare(at(plan, first), at(plan, checkpoint))
    subject.edit_sandbox(plan, {"c": "never saved"})
    subject.edit_source({"f": "theirs"})

    arrived(plan, parcel, checkpoint)
    there = arrived(plan, parcel, checkpoint)  # again, as after a crash
    discard(plan)
    assert (subject.read_sandbox(there), there.diff(), there.warnings) == (EDITED | built, diff, [])
    assert not there.manager.differ_from(checkpoint)
    assert compare(at(there, first), at(there, checkpoint)) == between
    forked = fork(there, first)
    assert subject.read_sandbox(forked) == START | built | {"a": "first"}
    there.rollback()
    assert (subject.read_sandbox(there), there.diff().changes) == (START | built, [])

    again = moved(there)
    discard(forked, there)
    again.rollback(checkpoint)
    again.apply()
    assert subject.read_source() == EDITED | {"f": "theirs"}
    again.end()


@pytest.mark.long
@for_each(*SUBJECTS, *DATABASE_SUBJECTS)
def test_a_moved_plan_keeps_its_baselines_and_its_conflicts(subject, opened):
    plan = opened(START)
    subject.edit_sandbox(plan, {"a": "mine"})
    subject.edit_source({"b": "theirs", "e": "theirs"})
    plan.refresh()
    before = plan.site.baseline
    subject.edit_sandbox(plan, {"b": "mine, on theirs"})
    subject.edit_source({"a": "theirs"})

    there = moved(plan)
    discard(plan)
    with pytest.raises(Conflict):
        there.apply()
    present = there.rollback(before)
    assert subject.read_sandbox(there) == START | {"a": "mine"}
    there.rollback(present)
    subject.edit_source({"a": "1"})
    there.apply()
    assert subject.read_source() == START | {"a": "mine", "b": "mine, on theirs", "e": "theirs"}
    there.end()


@pytest.mark.long
@for_each(*SUBJECTS, *DATABASE_SUBJECTS)
def test_a_moved_child_lands_only_its_own_work_from_where_it_was_frozen(subject, opened):
    parent = opened(START)
    subject.edit_sandbox(parent, {"a": "by the parent"})
    child = parent.child()
    subject.edit_sandbox(child, {"b": "by the child"})
    child.freeze()
    new_child, new_parent = arrived(child, packed(child, FROZEN), FROZEN), moved(parent)
    discard(child, parent)

    new_child.into = new_parent
    subject.edit_sandbox(new_parent, {"a": "by the parent, later"})
    new_child.apply()
    new_child.end()
    new_parent.apply()
    assert subject.read_source() == START | {"a": "by the parent, later", "b": "by the child"}
    new_parent.end()


@for_each(*FILE_SUBJECTS)
def test_a_move_keeps_ignored_files_modes_and_links_and_leads_setups_files_to_the_new_site(subject, opened):
    def setup(plan):
        made = {"out/run": f"#!{plan.path}/python", "out/link": Link(f"{plan.path}/a"), "b": "by setup", "gone": None}
        write(plan.path, made)

    plan = opened({".gitignore": "out\n*.log\n", "a": "1", "b": "2", "gone": "3", "old/x": "4"}, setup)
    write(plan.path, {"x.log": "ignored", "empty": Folder(), "link": Link("a"), "old": "a file now"})
    (plan.path / "a").chmod(0o700)
    earlier = plan.checkpoint()
    write(plan.path, {"out/run": None, "large": os.urandom(200_000).hex()})
    expected = files_of(plan)

    there = moved(plan)
    assert (files_of(there), there.warnings) == (expected | {"out/link": Link(f"{there.path}/a")}, [])
    there.rollback(earlier)
    assert (there.path / "out/run").read_text() == f"#!{there.path}/python"
    discard(plan, there)
    assert not list(subject.source.rglob("*planyard*"))


@for_each(*FILE_SUBJECTS)
def test_included_files_stay_behind_and_the_new_host_includes_its_own(subject):
    content = {".gitignore": ".env\ncache\n", "a": "1", "web/b": "2"}
    secrets = {".env": "KEY=first-secret", "web/.env": "KEY=web-secret", "api/.env": "KEY=api-secret"}
    resource = subject.make(content, include=["**/.env"], exclude=["cache"])
    write(subject.source, secrets)
    plan = Plan(subject.source.parent / "yard", resource).open()
    write(plan.path, {".env": "KEY=edited-secret", "a": "mine", "web": None, "cache/x": "excluded-secret"})
    checkpoint, parcel = plan.checkpoint(), packed(plan)
    assert b"mine" in everything_in(parcel)
    assert b"-secret" not in everything_in(parcel)
    write(subject.source, {".env": "KEY=of this host", "api/.env": None})

    there = arrived(plan, parcel, checkpoint)
    assert texts(there.path) == {".gitignore": ".env\ncache\n", "a": "mine", ".env": "KEY=of this host"}
    assert [warning.split(" did not come along")[0] for warning in there.warnings] == [
        "'code': the plan's changes to .env, web/.env",
        "'code': excluded files (cache)",
        "'code': api/.env",
    ]
    there.rollback()
    assert (there.path / "web/.env").read_text() == "KEY=web-secret"
    discard(plan, there)


@for_each(*FILE_SUBJECTS)
def test_a_checkpoint_adds_to_the_parcel_only_what_it_changed(opened):
    plan = opened({f"file-{number}": os.urandom(50_000).hex() for number in range(6)})
    write(plan.path, {"large": os.urandom(200_000).hex()})
    plan.checkpoint()
    before = set(packed(plan).values())
    (plan.path / "file-0").rename(plan.path / "renamed")
    write(plan.path, {"small": "new"})
    checkpoint, parcel = plan.checkpoint(), packed(plan)
    assert sum(map(len, set(parcel.values()) - before)) < 2000
    there = arrived(plan, parcel, checkpoint)
    assert files_of(there) == files_of(plan)
    discard(plan, there)


@for_each(Directory)
def test_a_checkpoint_that_is_taken_again_replaces_the_one_that_was_packed(opened):
    plan = opened(START)
    write(plan.path, {"a": "never reported"})
    checkpoint = plan.checkpoint()
    packed(plan)
    write(plan.path, {"a": "1", "b": "reported"})
    plan.manager.checkpoint_all(checkpoint)
    assert texts(arrived(plan, packed(plan), checkpoint).path) == START | {"b": "reported"}


@for_each(Repository, JsonFile)
def test_a_plan_that_cannot_move_is_still_saved_and_its_move_is_refused_by_name(kind, opened):
    plan = opened(START)
    if kind is Repository:
        (plan.site.folder / f".format-{formats.CURRENT}").unlink()
    parcel = packed(plan)
    with pytest.raises(Unsupported, match=r"p-1 was opened by an older planyard|'\w+' has the strategy .* be moved"):
        arrived(plan, parcel, None)
