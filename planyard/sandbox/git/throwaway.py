"""Checking out a commit that is still in quarantine, for a gate.

It is a clone that borrows objects, not a linked worktree, so that the source holds no trace of it and no lock.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from planyard.sandbox.git import submodules
from planyard.sandbox.git.linking import Link
from planyard.sandbox.git.runner import Git, split
from planyard.sandbox.git.state import CHECKING_OUT

# The source's settings that decide what a checkout's files hold.
_CARRIED = r"^(filter\.|lfs\.|submodule\.|core\.(autocrlf|eol|symlinks|attributesfile)$)"


def check_out(
    link: Link, source: Path, root: Path, commit: str, stores: Sequence[Path], *, has_branch: bool = True
) -> Git:
    common = Path(link.common)
    found = Git(common).attempt("config", "-z", f"--file={common / 'config'}", "--get-regexp", _CARRIED).stdout
    settings = [f"lfs.storage={common / 'lfs'}", *(os.fsdecode(each.replace(b"\n", b"=", 1)) for each in split(found))]
    Git(root.parent)(
        *("-c", "protocol.file.allow=always", "clone", "-q", "--shared", "--no-checkout", "--template="),
        *(("--single-branch", f"--branch={link.branch}") if has_branch else ()),
        *(f"--config={setting}" for setting in settings),
        *("--", link.common, root.name),
    )
    (root / ".git/objects/info/alternates").write_bytes(b"".join(os.fsencode(store) + b"\n" for store in stores))
    if (common / "info").is_dir():
        shutil.copytree(common / "info", root / ".git/info", ignore=shutil.ignore_patterns("refs", "sparse-checkout"))
    git = submodules.inside(root)
    if not has_branch:
        git("symbolic-ref", "HEAD", f"refs/heads/{link.branch}")
    git(*CHECKING_OUT, "reset", "-q", "--hard", commit)
    submodules.fill(git, source, common)
    return git
