"""The file writer, stopped at each of its steps, and raced by someone else at each of its renames."""

from contextlib import suppress
from itertools import count

import pytest

from planyard.errors import Conflict, PlanyardError, SourceMoved
from planyard.sandbox.host import disk
from tests.support.plans import Killed, die
from tests.support.trees import Folder, Link, texts, tree, write

START = {"edited": "1", "gone": "1", "folder/x": "1", "locked/x": "1", "locked": Folder(0o555)}
EDITS = {"edited": "2", "gone": None, "folder": Link("edited"), "added/x": "2", "locked": Folder(0o750), "locked/y": ""}
RENAMES = ("exchange", "rename_new")
STEPS = (*RENAMES, "write", "remove", "flush")


@pytest.fixture
def fresh(opened, tmp_path):
    """Makes a source, and a plan that has edited it."""
    numbers = count()

    def make():
        source = write(tmp_path / f"source-{next(numbers)}", START)
        plan = opened(source, "copy_on_write")
        write(plan.path, EDITS)
        return source, plan

    return make


def interrupt(action, names, number, event):
    """Run `action`, with `event` just before the numbered call of these functions. False if it never came to that."""
    calls = count()

    def watched(function):
        def call(*arguments):
            if next(calls) == number:
                event()
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in names:
            patch.setattr(disk, name, watched(getattr(disk, name)))
        action()
    return next(calls) > number


@pytest.mark.parametrize(("stopped", "then"), [("commit", "commit"), ("commit", "undo"), ("undo", "undo")])
def test_a_writer_that_was_stopped_at_any_step_ends_on_one_whole_side(fresh, stopped, then):
    for number in count():
        source, plan = fresh()
        expected, change = tree(plan.path if then == "commit" else source), plan.prepared()
        if stopped == "undo":
            change.commit()
        was_stopped = interrupt(getattr(change, stopped), STEPS, number, die)
        getattr(change, then)()
        assert tree(source) == expected, number
        if not was_stopped:
            break


@pytest.mark.parametrize("path", ["edited", "gone", "folder/theirs", "added"])
@pytest.mark.parametrize("dies", [False, True], ids=["unharmed", "killed before swapping back"])
def test_what_someone_writes_just_before_a_swap_is_kept(fresh, monkeypatch, path, dies):
    source, plan = fresh()
    change, rename, expected = plan.prepared(), disk._rename, []  # noqa: SLF001
    before, top = texts(source), str(source / path.partition("/")[0]).encode()

    def racing(old, new, flags):
        if top in {old, new} and not expected:
            expected.append(write(source, {path: "theirs"}))
            rename(old, new, flags)
            if dies:
                die()
        else:
            rename(old, new, flags)

    monkeypatch.setattr(disk, "_rename", racing)
    with pytest.raises((Killed, SourceMoved)):
        change.commit()
    with pytest.raises(Conflict):
        plan.apply()
    assert texts(source) == before | {path: "theirs"}


def test_an_edit_on_top_of_what_was_written_is_never_undone(fresh):
    source, plan = fresh()
    before, change = tree(source), plan.prepared()
    change.commit()
    write(source, {"edited": "theirs"})
    with pytest.raises(PlanyardError, match="edited was changed by someone else"):
        change.undo()
    assert texts(source)["edited"] == "theirs"
    write(source, {"edited": "1"})
    change.undo()
    assert tree(source) == before


def test_a_folders_mode_that_someone_changed_meanwhile_is_kept(fresh):
    source, plan = fresh()
    plan.journal.on_begin = [lambda: write(source, {"locked": Folder(0o711)})]
    with pytest.raises(Conflict):
        plan.apply()
    assert tree(source)["locked"] == Folder(0o711)


def test_damaged_content_is_never_written(fresh):
    source, plan = fresh()
    before = tree(source)
    plan.prepared()
    (pack,) = {pack.stat().st_ino: pack for pack in plan.site.records.rglob("*.pack")}.values()
    pack.write_bytes(b"X" + pack.read_bytes()[1:])
    with pytest.raises(PlanyardError, match="damaged"):
        plan.apply()
    assert tree(source) == before
