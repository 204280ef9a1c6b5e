"""Finding what has changed from a listing, against reading everything."""

import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from planyard.sandbox.files.scan import look
from planyard.sandbox.files.snapshots import Snapshots
from planyard.sandbox.files.store import Store
from planyard.sandbox.files.tree import Patched
from tests.support.random_trees import edits, paths
from tests.support.repos import commit
from tests.support.trees import Link, texts, write


def started(folder, files):
    snapshots = Snapshots(write(folder / "root", files), folder / "record", Store(write(folder / "store", {})), None)
    time.sleep(0.01)  # past the clock's tick, so that the stamps are trusted
    snapshots.mark_start(None)
    return snapshots


def is_right(snapshots):
    return dict(Patched(snapshots.start, snapshots.present())) == look(snapshots.root)


@settings(max_examples=int(os.environ.get("EXAMPLES", "80")), phases=[Phase.generate])
@given(start=edits, steps=st.lists(st.tuples(edits, st.lists(st.tuples(paths, paths), max_size=3)), max_size=3))
def test_a_scan_finds_what_reading_everything_does(tmp_path, start, steps):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    snapshots, root = started(folder, start), folder / "root"
    for edit, renames in steps:
        for old, new in renames:
            if not any((root / above).is_symlink() for name in (old, new) for above in Path(name).parents):
                with suppress(OSError):
                    (root / old).rename(root / new)
        assert is_right(snapshots)
        write(root, edit)
        assert is_right(snapshots)


def test_a_folder_that_was_moved_out_and_linked_to_is_a_symlink(tmp_path):
    snapshots = started(tmp_path, {"a/b/c": "1", "a.txt": "2"})
    (tmp_path / "root/a").rename(tmp_path / "elsewhere")
    write(tmp_path / "root", {"a": Link("../elsewhere")})
    assert is_right(snapshots)


def test_a_name_whose_case_changed_has_gone_though_the_file_system_still_answers_to_it(tmp_path):
    snapshots = started(tmp_path, {"Readme": "1", "Lib/a": "2"})
    for name in ("Readme", "Lib"):
        (tmp_path / "root" / name).rename(tmp_path / "root" / name.lower())
    lstat = os.lstat

    def ignoring_case(path, **options):
        return lstat(os.fsencode(path).replace(b"Readme", b"readme").replace(b"Lib", b"lib"), **options)

    with mock.patch.object(os, "lstat", ignoring_case):
        present = snapshots.present()
    assert dict(Patched(snapshots.start, present)) == look(snapshots.root)


def test_a_write_through_a_hard_link_from_outside_is_seen(tmp_path):
    snapshots = started(tmp_path, {"a/b": "1"})
    os.link(tmp_path / "root/a/b", tmp_path / "linked")
    (tmp_path / "linked").write_text("2")
    assert list(snapshots.present()) == [b"a/b"]


def test_a_time_centuries_away_does_no_harm(tmp_path):
    write(tmp_path / "root", {"a": "1", "b": "2"})
    os.utime(tmp_path / "root/a", (0, 14_000_000_000))
    snapshots = started(tmp_path, {})
    write(tmp_path / "root", {"a": "3"})
    os.utime(tmp_path / "root/a", (0, 14_000_000_000))
    assert list(snapshots.present()) == [b"a"]


def test_a_checkpoint_takes_one_lstat_of_a_file_that_is_unchanged_and_reads_only_the_others(repo, opened):
    commit(repo, {f"src/{number // 30}/unchanged-{number}": str(number) for number in range(600)})
    plan, calls = opened(repo), Counter()
    write(plan.path, {"src/3/new": "new", "a": "edited"})

    def counting(name):
        real = getattr(os, name)

        def counted(path, *arguments, **options):
            calls[name] += "unchanged" in str(path)
            return real(path, *arguments, **options)

        return mock.patch.object(os, name, counted)

    with counting("lstat"), counting("open"):
        checkpoint = plan.checkpoint()
    assert calls == {"lstat": 600, "open": 0}
    before = texts(plan.path)
    write(plan.path, {"src": None})
    plan.rollback(checkpoint)
    assert texts(plan.path) == before
