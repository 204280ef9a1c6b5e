"""Finds a Redis server to run, and installs one for the user if the machine has none."""

import fcntl
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from planyard.errors import Unavailable

INSTALL_COMMAND = "brew install valkey" if sys.platform == "darwin" else "sudo apt install redis-server"
_PACKAGE = "valkey-server"


def find() -> Path | None:
    """The server on the PATH, else the one installed earlier."""
    if found := shutil.which("redis-server") or shutil.which(_PACKAGE):
        return Path(found).absolute()
    program = _prefix() / "bin" / _PACKAGE
    return program if (_prefix() / "complete").exists() and program.exists() else None


def find_or_install(say: Callable[[str], None] = lambda _line: None) -> Path:
    """A server's program. Many processes may call this at once; one installs."""
    if found := find():
        return found
    prefix = _prefix()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not find():
                say(f"No Redis on the PATH: installing conda-forge's {_PACKAGE} into {prefix}, once.")
                _install(prefix)
    except Exception as cause:  # rattler's errors share no narrower base
        raise Unavailable(
            f"there is no redis-server or {_PACKAGE} on the PATH, and none could be installed: {cause}",
            hint=f"install one, for example with `{INSTALL_COMMAND}`",
        ) from cause
    return prefix / "bin" / _PACKAGE


def _prefix() -> Path:
    return user_cache_path("planyard") / "valkey"


def _install(prefix: Path) -> None:
    import asyncio
    import tempfile

    import rattler

    async def fetch(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [_PACKAGE],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    # A prefix's path is written into its files, so it is built in place and marked when whole.
    if prefix.exists():
        shutil.rmtree(prefix)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        asyncio.run(fetch(Path(downloads)))
    (prefix / "complete").touch()
