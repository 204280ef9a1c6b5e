"""Mounting a small disk takes a mount namespace, so the scenarios run in a pytest of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.yards import ROOT


@pytest.mark.long
def test_a_full_disk_is_named_loses_nothing_and_is_forgotten_once_there_is_room(tmp_path):
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    scenarios = Path(__file__).with_name("full_disk_scenarios.py")
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t", scenarios]

    ended = subprocess.run(
        ["unshare", "--mount", *as_root, *pytest], cwd=ROOT, capture_output=True, text=True, check=False
    )

    assert ended.returncode == 0, ended.stdout + ended.stderr
