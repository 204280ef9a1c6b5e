"""Catches every step that has an effect, where it leaves Python, and makes the chosen one go wrong.

Nothing of planyard's logic is named here, so a new step in the source is swept without anyone listing it.
"""

import builtins
import errno
import io
import os
import re
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psycopg
import redis
from psycopg.sql import Composable
from sqlalchemy.engine.default import DefaultDialect

from planyard.errors import PlanyardError
from planyard.sandbox import parallel
from planyard.sandbox.databases.postgres.relay.atomic import AtomicRun
from planyard.sandbox.databases.postgres.server import Server
from planyard.sandbox.databases.sqlite.migration import _OnLockedSource
from planyard.sandbox.git.plumbing.runner import Git, GitFailed
from planyard.sandbox.host import disk

MODES = ("always", "once", "lie", "kill", "kill twice")

_FILE_CALLS = ("mkdir", "rmdir", "unlink", "rename", "replace", "link", "symlink", "chmod", "utime", "fsync")
_READS = re.compile(r"\s*(SELECT(?! setval)|EXPLAIN|ATTACH|DETACH|SET |SAVEPOINT|ANALYZE|PRAGMA (?!main\.\w+ =))")
_PUBLISHING = {"EVALSHA", "LPUSH", "SET"}
_RANDOM = re.compile(r"[0-9a-f]{12,}")


class Steps:
    """Counts from the moment that `armed` is set. Only steps whose name `wanted` accepts are counted."""

    def __init__(self, mode=None, at=0, wanted=lambda _name: True):
        self.mode, self.at, self.wanted = mode, at, wanted
        self.armed = False
        self.seen = []
        self.broken = None

    def take(self, name, act, error):
        name = _RANDOM.sub("#", name)
        if not self.armed or not self.wanted(name):
            return act()
        self.seen.append(name)
        if self.number(name) == self.at or name == self.broken:
            return self.go_wrong(name, act, error)
        return act()

    def number(self, _name):
        """Of the step that is about to be taken."""
        return len(self.seen)

    def go_wrong(self, name, act, error):
        if self.mode.startswith("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.mode == "always":
            self.broken = name
        if self.mode == "lie":
            act()
        raise error

    def install(self):
        """For good: only call it in a process of its own."""
        # One thread, so that step N is the same step in every run.
        parallel.ThreadPoolExecutor = lambda **_: ThreadPoolExecutor(1)
        for name in _FILE_CALLS:
            self._wrap(os, name, partial(_file_step, name), _io_error)
        self._wrap(os, "open", lambda path, flags, *_: flags & os.O_CREAT and _file_step("create", path), _io_error)
        for module in (io, builtins):
            self._wrap(module, "open", lambda path, mode="r", *_: _opening(path, mode), _io_error)
        self._wrap(disk, "_rename", partial(_file_step, "swap"), _io_error)
        self._wrap(disk, "_sync_all", partial(_file_step, "syncfs"), _io_error)
        self._wrap(subprocess, "run", _command, _io_error)
        self._wrap(Git, "attempt", lambda _git, *words: _command(["git", *words]), partial(GitFailed, "git failed"))
        self._wrap(Server, "run", lambda _server, tool, *_: f"run {tool}", partial(PlanyardError, "the tool failed"))
        # These leave by a pipe to the process that holds the lock, and by the relay's own socket.
        self._wrap(_OnLockedSource, "commit", lambda _: "sqlite COMMIT of a migration", _sqlite_error)
        self._wrap(AtomicRun, "commit", lambda _: "postgresql COMMIT of a migration", partial(PlanyardError, "cut off"))
        self._wrap(DefaultDialect, "do_commit", lambda *_: "state write", _sqlite_error)
        self._wrap(redis.Redis, "execute_command", _publishing, redis.ConnectionError)
        self._wrap(psycopg.Connection, "execute", partial(_statement, "postgresql"), psycopg.OperationalError)
        self._wrap(psycopg.Cursor, "copy", partial(_statement, "postgresql"), psycopg.OperationalError)

        class Watched(sqlite3.Connection):
            pass

        for name in ("execute", "executescript"):
            self._wrap(Watched, name, partial(_statement, "sqlite"), _sqlite_error)
        self._wrap(Watched, "backup", lambda *_: "sqlite backup", _sqlite_error)
        sqlite3.connect = partial(sqlite3.connect, factory=Watched)

    def _wrap(self, owner, name, describe, error):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            act = partial(real, *arguments, **options)
            step = self.armed and describe(*arguments)
            return self.take(step, act, error()) if step else act()

        setattr(owner, name, watched)


def _file_step(call, path, *_):
    return f"{call} {os.fsdecode(Path(f'/proc/self/fd/{path}').readlink() if isinstance(path, int) else path)}"


def _opening(path, mode):
    return set(mode) & set("wxa+") and not isinstance(path, int) and _file_step("write", path)


def _command(words):
    words = [os.fsdecode(word) for word in words]
    plain = [word for word in words[1:] if re.fullmatch(r"[a-z][a-z-]+", word)]
    return " ".join(["run", Path(words[0]).name, *plain[:1]])


def _statement(engine, _connection, statement, *_):
    if isinstance(statement, Composable):
        statement = statement.as_string()
    text = " ".join(os.fsdecode(statement).split())
    return text and not _READS.match(text) and f"{engine} {text[:60]}"


def _publishing(_client, command, *_):
    # A lock is renewed by the clock, on a thread of its own, which would shift the numbers of all later steps.
    return command in _PUBLISHING and not threading.current_thread().daemon and f"redis {command}"


def _io_error():
    return OSError(errno.EIO, os.strerror(errno.EIO))


def _sqlite_error():
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode = sqlite3.SQLITE_IOERR
    return error
