"""The sweep spares a case only if it would run another again."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.sweep.repeats import SparingSteps, picture_of


def covered_by(mode, at, folder, acts, *, has_ended=True, clean=None):
    """The steps of the cases that one run of `acts` stands for, by mode."""
    steps = SparingSteps(mode, at, lambda _: True, clean or [name for name, _ in acts], lambda: picture_of([folder]))
    if not (child := os.fork()):
        try:
            steps.armed = True
            for name, act in acts:
                with suppress(OSError):
                    steps.take(name, act, OSError())
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (-signal.SIGKILL if mode == "kill" else 0)
    return sorted(steps.covered(has_ended=has_ended))


def nothing():
    pass


def keep_times(file, text):
    was = file.stat()
    file.write_text(text)
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda file: keep_times(file, "new"),
        lambda file: file.chmod(0o600),
        lambda file: os.utime(file, (1, 1)),
        lambda file: file.rename(file.with_name("other")),
        lambda _: subprocess.Popen(["true"]),
    ],
    ids=["content", "mode", "time", "name", "child process"],
)
def test_a_kill_moves_on_only_until_something_has_changed(tmp_path, change):
    (file := tmp_path / "file").write_text("old")
    acts = [("a", nothing), ("b", nothing), ("c", lambda: change(file)), ("d", nothing), ("e", nothing)]
    assert covered_by("kill", 2, tmp_path, acts) == [(2, "kill"), (3, "kill"), (4, "kill")]


@pytest.mark.parametrize(("at", "covered"), [(1, [1]), (2, [2, 3])])
def test_a_kill_stays_at_the_first_step_and_stops_at_the_last(tmp_path, at, covered):
    assert covered_by("kill", at, tmp_path, [("a", nothing)] * 3) == [(step, "kill") for step in covered]


def test_a_lie_passes_over_flushes_and_steps_that_fail_of_themselves(tmp_path):
    acts = [("fsync a", nothing), ("unlink b", (tmp_path / "b").unlink), ("write c", nothing), ("write d", nothing)]
    assert covered_by("lie", 1, tmp_path, acts) == [(1, "lie"), (2, "lie"), (3, "lie")]


@pytest.mark.parametrize(
    ("names", "has_ended", "modes"),
    [("ab", True, ["always", "once"]), ("ab", False, ["always"]), ("aba", True, ["always"])],
)
def test_a_lasting_fault_stands_for_a_single_one_only_if_it_struck_once(tmp_path, names, has_ended, modes):
    covered = covered_by("always", 1, tmp_path, [(name, nothing) for name in names], has_ended=has_ended)
    assert covered == [(1, mode) for mode in modes]


@pytest.mark.parametrize(("names", "struck"), [("axbb", 3), ("bb", 1), ("ab", None)])
def test_a_fault_finds_its_step_although_others_come_and_go(tmp_path, names, struck):
    acts = [(name, (tmp_path / str(place)).touch) for place, name in enumerate(names)]
    assert covered_by("once", 3, tmp_path, acts, clean=["a", "b", "b"]) == [(3, "once")] * bool(struck)
    assert {int(file.name) for file in tmp_path.iterdir()} == set(range(len(names))) - {struck}
