"""Earlier versions of planyard, taken from this repository's git history."""

import subprocess
import sys

import pytest

from tests.support.yards import ROOT

COMMITS = {
    "0.1.0": "0a458f8f3d789ebf0fe552c5e3c9963b1de2eac7",
    "0.2.0": "66fc3705af41abad73134ece06acbd910b6338fb",
}


def install(version, folder, commit=None):
    """Unpack a version's package and its rigged worker. A Python that starts in `folder` runs them.

    They use the libraries of the environment that the tests run in, so nothing is downloaded. A `commit` takes the
    place of the version's release.
    """
    commit = commit or COMMITS[version]
    command = ["git", "-C", ROOT, "archive", commit, "planyard", "tests/support"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.fail(
            f"planyard {version} is the commit {commit}, which git cannot find in {ROOT}"
            f" ({archive.stderr.decode().strip()}); run the tests in a whole clone, or `git fetch --unshallow`"
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    asking = [sys.executable, "-c", "import planyard; print(planyard.__version__, planyard.__file__)"]
    found = subprocess.run(asking, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert found == f"{version} {folder.resolve()}/planyard/__init__.py\n"
    return folder
