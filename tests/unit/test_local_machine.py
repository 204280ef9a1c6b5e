import shutil
from types import SimpleNamespace

import pytest
import rattler

from planyard.errors import Unavailable
from planyard.home import Home
from planyard.local import doctor, redis_binary


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a script on the PATH of a machine that has no other program and an empty cache."""
    for name in ("PATH", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return script


@pytest.mark.parametrize(
    ("body", "verdict", "finding"),
    [
        ("echo git version 2.38.0", "ok", "git 2.38.0"),
        ("echo git version 2.9.5", "failed", "git is 2.9.5, and planyard needs 2.38"),
        ("exit 1", "failed", "git does not run"),
    ],
)
def test_git_is_judged_by_its_version(install, body, verdict, finding):
    install("git", body)
    check = doctor.check_git()
    assert (check.verdict, check.finding[: len(finding)]) == (verdict, finding)


@pytest.mark.parametrize(("free", "verdict"), [(10**10, "ok"), (10**9, "warning"), (10**6, "failed")])
def test_disk_space_is_judged_where_the_home_will_be(tmp_path, monkeypatch, free, verdict):
    monkeypatch.setattr(shutil, "disk_usage", {tmp_path: SimpleNamespace(free=free)}.get)
    assert doctor.check_disk(Home(tmp_path / "not" / "yet")).verdict == verdict


def test_a_home_that_is_a_file_fails_the_disk_check(tmp_path):
    (tmp_path / "file").touch()
    assert doctor.check_disk(Home(tmp_path / "file")).verdict == "failed"


def test_mounts_need_privilege_or_fuse_and_their_lack_is_only_a_warning(tmp_path, install):
    assert doctor.check_mounts(tmp_path).finding == "overlay mounts need Linux"
    for folder in ("proc/self", "dev"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/filesystems").write_text("nodev\toverlay\n")
    (tmp_path / "proc/self/status").write_text("CapEff:\t0000000000000000\n")
    (tmp_path / "dev/fuse").touch()
    assert doctor.check_mounts(tmp_path).verdict == "warning"
    install("fuse-overlayfs", "")
    assert doctor.check_mounts(tmp_path).finding == "fuse-overlayfs"
    (tmp_path / "proc/self/status").write_text("CapEff:\t000001ffffffffff\n")
    assert doctor.check_mounts(tmp_path).finding == "kernel overlayfs"


def test_valkey_on_the_path_serves_as_redis(install):
    assert doctor.check_redis().verdict == "warning"
    valkey = install("valkey-server", "echo Valkey server v=8.1.0")
    assert (redis_binary.find_or_install(), doctor.check_redis().verdict) == (valkey, "ok")


@pytest.mark.usefixtures("install")
def test_a_broken_download_names_the_install_command_and_the_next_one_is_kept(monkeypatch):
    failures = [ConnectionError("offline")]

    async def solve(_channels, specs, **_options):
        return specs

    async def unpack(records, prefix, **_options):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / records[0]).touch()
        if failures:
            raise failures.pop()

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", unpack)
    with pytest.raises(Unavailable, match="offline") as raised:
        redis_binary.find_or_install()
    assert redis_binary.INSTALL_COMMAND in raised.value.hint
    assert redis_binary.find() is None
    said = []
    assert redis_binary.find_or_install(said.append) == redis_binary.find_or_install(said.append) == redis_binary.find()
    assert len(said) == 1
