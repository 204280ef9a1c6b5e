"""The `include` and `exclude` patterns of a file resource."""

import glob
import os
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from planyard.sandbox.files.tree import ancestors


class Patterns:
    """`exclude` is written as in .gitignore; `include` holds globs from the source's root."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._globs = [pattern.strip("/") for pattern in include]
        self._include = GitIgnoreSpec.from_lines(f"/{pattern}" for pattern in self._globs)
        self._exclude = GitIgnoreSpec.from_lines(exclude)
        self.excludes_any = bool(exclude)

    def excluded(self, path: bytes, is_folder: bool = False) -> bool:  # noqa: FBT001, FBT002
        return self.excludes_any and self._exclude.match_file(os.fsdecode(path) + ("/" if is_folder else ""))

    def withholds(self, path: bytes) -> bool:
        """Whether a walk would miss this file: as in git, `!` brings nothing back from an excluded folder."""
        return self.excluded(path) or any(self.excluded(above, is_folder=True) for above in ancestors(path))

    def included(self, path: bytes) -> bool:
        return bool(self._globs) and self._include.match_file(os.fsdecode(path))

    def to_include(self, source: bytes) -> list[bytes]:
        """What the globs match in the source, except through symlinks."""
        return [
            path
            for pattern in self._globs
            for path in glob.glob(os.fsencode(pattern), root_dir=source, recursive=True, include_hidden=True)
            if not any(os.path.islink(os.path.join(source, above)) for above in ancestors(path))
        ]
