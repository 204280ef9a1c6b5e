"""Keeps objects as files in a folder that all hosts have mounted.

obstore's own folder store never calls fsync, and hides its half-written files from a listing, so `gc` would miss them.
"""

import errno
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from planyard import deadlines, durations, flushing
from planyard.config.store import StoreSettings
from planyard.parcels.objects import Objects

T = TypeVar("T")

_TRIES = 3


class Folder(Objects):
    """The folder of a `file://` URL. It is never made here: a missing one is most likely a missing mount."""

    def __init__(self, settings: StoreSettings, path: Path) -> None:
        super().__init__(settings)
        self._path = path

    def put(self, name: str, content: bytes) -> None:
        self._call(partial(self._write, self._path / name, content))

    def get(self, name: str) -> bytes | None:
        return self._call(partial(self._unless_missing, (self._path / name).read_bytes))

    def has(self, name: str) -> bool:
        def look() -> bool:
            (self._path / name).stat()
            self._flush_above(self._path / name)  # the host that wrote it may have died before it did this
            return True

        return self._call(partial(self._unless_missing, look)) or False

    def below(self, prefix: str) -> Iterator[tuple[str, int]]:
        for entry in self._call(partial(self._unless_missing, lambda: list(os.scandir(self._path / prefix)))) or ():
            if entry.is_dir(follow_symlinks=False):
                yield from self.below(f"{prefix}/{entry.name}")
            elif found := self._call(partial(self._unless_missing, partial(entry.stat, follow_symlinks=False))):
                yield f"{prefix}/{entry.name}", found.st_size

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            self._call(partial((self._path / name).unlink, missing_ok=True))
        for folder in {(self._path / name).parent for name in names} - {self._path}:
            self._call(partial(_remove_if_empty, folder))

    def _write(self, file: Path, content: bytes) -> None:
        # Several hosts may write the same object at once.
        draft = file.with_name(f"{file.name}.{secrets.token_hex(8)}")
        try:
            with os.fdopen(self._create(draft), "wb") as stream:
                stream.write(content)
                stream.flush()
                flushing.fsync(stream.fileno())
            draft.replace(file)
        except OSError:
            with suppress(OSError):  # `gc` takes it otherwise
                draft.unlink()
            raise
        self._flush_above(file)

    def _create(self, file: Path) -> int:
        """Make a file with the folders above it, any of which `gc` may be removing because it is empty."""
        create = partial(os.open, file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):
                return create()
            with suppress(FileNotFoundError):
                for folder in reversed(file.relative_to(self._path).parents[:-1]):
                    (self._path / folder).mkdir(exist_ok=True)
        return create()

    def _flush_above(self, file: Path) -> None:
        for folder in file.relative_to(self._path).parents:
            descriptor = os.open(self._path / folder, os.O_RDONLY)
            try:
                flushing.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _unless_missing(self, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except FileNotFoundError:
            self._path.stat()
            return None

    def _call(self, call: Callable[[], T]) -> T:
        """Make a call that a mount which hangs cannot hold up for ever."""
        try:
            return deadlines.within(self.settings.timeout.total_seconds(), call, key=self._path)
        except deadlines.Overdue:
            waited = durations.spell(self.settings.timeout)
            raise self.failure(f"has not answered in {waited}", "check its mount, and try again") from None
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            if error.errno in {errno.ENOSPC, errno.EDQUOT}:
                raise self.failure(f"is full ({cause})", "free some space there, as with `planyard gc`") from error
            hint = "make or mount that folder on every host, and let the workers write to it"
            raise self.failure(f"cannot be used ({cause})", hint) from error


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # an empty folder that stays does no harm
        folder.rmdir()
