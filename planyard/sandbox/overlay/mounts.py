"""Mounting and unmounting an overlay: the kernel's for root, fuse-overlayfs for other users."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

from planyard.errors import PlanyardError, Unsupported, readable

# Relative to the folder of the layers, so that no path needs escaping.
_LAYERS = "lowerdir=lower,upperdir=upper,workdir=work"
# Without redirects and metadata-only copies, what is not in the upper layer is the base's, at the same path.
_KERNEL = ["mount", "-t", "overlay", "-o", f"{_LAYERS},redirect_dir=off,metacopy=off,index=off", "planyard"]
_FUSE = ["fuse-overlayfs", "-o", _LAYERS]


def ensure(layers: Path, target: Path) -> None:
    """Mount, unless it is mounted and alive."""
    if _is_dead(target):
        unmount(target)
    if os.path.ismount(target):
        return
    target.mkdir(exist_ok=True)
    causes = []
    for command in ([_KERNEL, _FUSE] if os.geteuid() == 0 else [_FUSE]) if sys.platform == "linux" else []:
        if not (cause := _run([*command, str(target)], layers)):
            return
        causes.append(cause)
    raise Unsupported(
        f"an overlay cannot be mounted here: {'; '.join(causes) or 'it needs Linux'}",
        hint="install fuse-overlayfs (`planyard doctor` checks it), or use the strategy copy_on_write",
    )


def unmount(target: Path) -> None:
    """Lazily, so that a shell that stands in it does not hold it up."""
    if _is_dead(target) or os.path.ismount(target):
        fuse = [shutil.which("fusermount3") or "fusermount", "-uz"]
        if cause := _run([*(["umount", "-l"] if os.geteuid() == 0 else fuse), str(target)], Path("/")):
            raise PlanyardError(f"{target} cannot be unmounted: {cause}", hint="unmount it by hand")


def _is_dead(target: Path) -> bool:
    """Whether it is a FUSE mount whose daemon has gone."""
    try:
        os.statvfs(target)
    except OSError as error:
        if error.errno not in {errno.ENOTCONN, errno.ECONNABORTED, errno.ENOENT}:
            raise
        return error.errno != errno.ENOENT
    return False


def _run(command: list[str], folder: Path) -> str | None:
    """Why it failed, if it did. It inherits no lock, which a daemon would keep for ever."""
    if not shutil.which(command[0]):
        return f"{command[0]} is not installed"
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return " ".join(readable(done.stderr).split()) or f"{command[0]} failed" if done.returncode else None
