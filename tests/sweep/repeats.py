"""Spares the sweep the cases that would only run another case again.

- `once` repeats `always` if the step that failed was never tried again, and the work came to its end.
- `lie` repeats `once` at a flush, which changes nothing but what a power cut keeps. At a step that fails of itself,
  such as the removal of a file that is not there, it is a clean run.
- `kill` repeats the kill at the step before, if nothing that outlives the process has changed between the two.
"""

import os
import re
import subprocess
from collections import defaultdict, deque
from multiprocessing.sharedctypes import RawValue
from pathlib import Path

from tests.sweep.steps import Steps

_FLUSHES = ("fsync ", "syncfs ")
# The ends of temporary names, the folders of git's objects, and the ids of processes.
_VARYING = re.compile(r"(\w{8}\b|\b[0-9a-f]{2}\b|\d)+")


class SparingSteps(Steps):
    """A `lie` or a `kill` moves on to the first step at which it is no repeat. Make it before the fork.

    Steps have the numbers that they had in `clean`, the steps of a clean run, as a few others come and go with the
    clock. `picture` returns all that would outlive the process, or None if that cannot be told.
    """

    def __init__(self, mode, at, wanted, clean, picture):
        self._at, self._faults = RawValue("i"), RawValue("i")
        super().__init__(mode, at, wanted)
        self._first, self._last, self._picture, self._before = at, len(clean), picture, None
        self._numbers = defaultdict(deque)
        for number, name in enumerate(clean, 1):
            self._numbers[_VARYING.sub("#", name)].append(number)

    @property
    def at(self):
        return self._at.value

    @at.setter
    def at(self, step):
        self._at.value = step

    def covered(self, *, has_ended):
        """Once the process is gone: each (step, mode) that its run stands for. A step that never came is not one."""
        cases = {(step, self.mode) for step in range(self._first, self.at + bool(self._faults.value))}
        if self.mode == "always" and has_ended and self._faults.value == 1:
            cases.add((self.at, "once"))
        return cases

    def number(self, name):
        left = self._numbers[_VARYING.sub("#", name)]
        number = left.popleft() if left else None
        if self.mode == "kill" and number == self.at - 1:
            self._before = self._picture()
        return number

    def go_wrong(self, name, act, error):
        if self.at < self._last and self._is_repeat(name):
            self.at += 1
            return act()
        self._faults.value += 1
        try:
            return super().go_wrong(name, act, error)
        except Exception as raised:
            if raised is not error and self.at < self._last:
                self.at += 1
                self._faults.value -= 1
            raise

    def _is_repeat(self, name):
        if self.mode == "lie":
            return name.startswith(_FLUSHES)
        return self._before is not None and self._before == self._picture()


def picture_of(folders):
    """Every name below the folders, with its inode, times and content. None while a child process may still write."""
    if "LEASE" in Path("/proc/locks").read_text():  # its holder would notice that the file is read
        return None
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        # Not read by this process, whose locks on a file would go with the descriptor.
        listing = ["-printf", r"%p %D %i %m %T@ %C@ %l\n", "-type", "f", "-exec", "cksum", "{}", "+"]
        with subprocess.Popen(["find", *folders, *listing], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as find:
            return find.stdout.read()
    return None
