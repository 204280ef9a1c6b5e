"""Checks that this machine can run a yard, and says how to mend what it cannot."""

import os
import re
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from planyard import plan_access
from planyard.errors import BadConfig, PlanyardError, Unsupported
from planyard.home import Home
from planyard.local import redis_binary

if TYPE_CHECKING:
    from planyard.config import ResourceSettings

_OLDEST_GIT = (2, 38)
_OLDEST_REDIS = (6, 2)
_LOW_DISK = 2_000_000_000
_FULL_DISK = 100_000_000
_CAP_SYS_ADMIN = 1 << 21


@dataclass(frozen=True)
class Check:
    """The result of one check. Only a `failed` one keeps the yard from working."""

    name: str
    verdict: Literal["ok", "warning", "failed"]
    finding: str
    remedy: str | None = None


def examine(home: Home) -> list[Check]:
    plan_access.refuse_if_confined(home, "check the machine")
    of_machine = [check_git(), check_redis(), check_disk(home), check_mounts(), check_confinement(home)]
    return [*of_machine, check_config(home), *check_store(home), *check_postgres(home)]


def check_git() -> Check:
    install = "brew install git" if sys.platform == "darwin" else "sudo apt install git"
    return _check_version("git", "git", _OLDEST_GIT, install)


def check_redis() -> Check:
    if program := redis_binary.find():
        return _check_version("redis", str(program), _OLDEST_REDIS, redis_binary.INSTALL_COMMAND)
    finding = "no Redis yet; the yard's first start downloads valkey-server from conda-forge"
    return Check("redis", "warning", finding, f"to do without that, run `{redis_binary.INSTALL_COMMAND}`")


def check_disk(home: Home) -> Check:
    folder = next(folder for folder in (home.path, *home.path.parents) if os.access(folder, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        return Check("disk", "failed", f"{folder} is no folder that you can write to", "set PLANYARD_HOME to one")
    free = shutil.disk_usage(folder).free
    finding = f"{free / 1e9:.1f} GB free for {home.path}"
    if free >= _LOW_DISK:
        return Check("disk", "ok", finding)
    remedy = "run `planyard gc --all`, free some space, or set PLANYARD_HOME to a folder on a larger disk"
    return Check("disk", "warning" if free >= _FULL_DISK else "failed", finding, remedy)


def check_mounts(root: Path = Path("/")) -> Check:
    """Check whether overlays can be mounted. It judges by `root`'s /proc and /dev, and mounts nothing."""
    status, filesystems = root / "proc/self/status", root / "proc/filesystems"
    if not filesystems.exists():
        return Check("mounts", "warning", "overlay mounts need Linux", "use copy_on_write, which needs no mount")
    capabilities = re.search(r"CapEff:\s*(\w+)", status.read_text())
    if capabilities and int(capabilities[1], 16) & _CAP_SYS_ADMIN and "overlay" in filesystems.read_text().split():
        return Check("mounts", "ok", "kernel overlayfs")
    if shutil.which("fuse-overlayfs") and os.access(root / "dev/fuse", os.R_OK | os.W_OK):
        return Check("mounts", "ok", "fuse-overlayfs")
    return Check(
        "mounts",
        "warning",
        "neither kernel overlayfs nor fuse-overlayfs is usable; only overlay sandboxes need them",
        "run `sudo apt install fuse-overlayfs`, and make /dev/fuse writable (in a container: --device /dev/fuse)",
    )


def check_confinement(home: Home) -> Check:
    """Run a confined command. It is a failure only if a resource asks for confinement."""
    from planyard.confinement import trial

    try:
        return Check("confine", "ok", f"{trial.check(home)} keeps a command in its folder")
    except Unsupported as error:
        if any(each.is_confined for each in _resources(home)):
            return Check("confine", "failed", error.message, error.hint)
        return Check("confine", "warning", f"{error.message}; only confined plans need it", error.hint)


def check_config(home: Home) -> Check:
    from planyard.config import describe

    try:
        exists = describe(home)["exists"]
    except BadConfig as error:
        return Check("config", "failed", error.message, error.hint or f"edit {home.config}")
    return Check("config", "ok", str(home.config) if exists else f"the defaults; there is no {home.config}")


def check_store(home: Home) -> list[Check]:
    """Write, read and remove an object in the config's store, if it has one."""
    from planyard import config
    from planyard.parcels import backends

    try:
        settings = config.load(home).store
    except BadConfig:  # `check_config` reports it
        return []
    if not settings.url:
        return []
    if home.database.exists():
        finding = f"a local yard does not use {settings.url}"
        return [Check("store", "warning", finding, "only a fleet's hosts do; `planyard worker` starts one")]
    try:
        backends.probe(settings, f"planyard-probe-{secrets.token_hex(8)}")
    except PlanyardError as error:
        return [Check("store", "failed" if home.host_file.exists() else "warning", error.message, error.hint)]
    return [Check("store", "ok", f"{settings.url} can be written and read")]


def check_postgres(home: Home) -> list[Check]:
    """Check each PostgreSQL source of the config, and of a trusted project around the working directory."""
    from planyard import urls
    from planyard.local import postgres_check

    checks = []
    for address in dict.fromkeys(each.source for each in _resources(home) if urls.is_postgres(each.source)):
        shown = urls.hide_password(address)
        try:
            checks.append(Check("postgres", "ok", f"{shown}: {postgres_check.examine(address)}"))
        except PlanyardError as error:
            checks.append(Check("postgres", "warning", f"{shown}: {error.message}", error.hint))
    return checks


def _resources(home: Home) -> "list[ResourceSettings]":
    from planyard import config
    from planyard.projects import finding, merging

    try:
        project = finding.around(Path.cwd(), home)
        return list(merging.merged(config.load(home), [project] if project else []).resources.values())
    except (PlanyardError, FileNotFoundError):  # `check_config` and `planyard config` report these
        return []


def _check_version(name: str, program: str, oldest: tuple[int, int], install: str) -> Check:
    needed = "{}.{}".format(*oldest)
    remedy = f"install {name} {needed} or newer, for example with `{install}`"
    try:
        said = subprocess.run([program, "--version"], capture_output=True, check=True, timeout=30, cwd="/").stdout
    except FileNotFoundError:
        return Check(name, "failed", f"{program} is not on the PATH", remedy)
    except (OSError, subprocess.SubprocessError) as cause:
        return Check(name, "failed", f"{program} does not run: {cause}", remedy)
    version = re.search(r"(\d+)\.(\d+)[.\d]*", said.decode(errors="replace"))
    if not version or (int(version[1]), int(version[2])) < oldest:
        found = version[0] if version else "of an unknown version"
        return Check(name, "failed", f"{program} is {found}, and planyard needs {needed}", remedy)
    return Check(name, "ok", f"{program} {version[0]}")
