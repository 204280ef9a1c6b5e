"""Carries the few files of a worktree that bear on how its work is merged, so that no checkout is needed."""

import os
import re
import stat
from pathlib import Path

import msgspec

from planyard.sandbox.files.tree import View, is_file
from planyard.sandbox.git.plumbing import settings
from planyard.sandbox.git.plumbing.index import ATTRIBUTES
from planyard.sandbox.git.plumbing.runner import Git

_DRIVER = r"^merge\..*\.driver$"
_NAMED_DRIVER = re.compile(rb"\smerge=(\S+)")


class Outline(msgspec.Struct):
    """The content of each `.gitattributes` in a worktree, and the target of each link."""

    attributes: dict[bytes, bytes]
    links: dict[bytes, bytes]
    # The settings of the merge drivers that the attributes name. Their commands may need the whole worktree.
    drivers: list[str]

    @classmethod
    def read(cls, git: Git, common: Path, files: View, *, with_links: bool) -> "Outline":
        """Read the outline of the worktree in which `git` runs. Links matter only to work that has a link in it."""
        attributes = {
            path: file.read_bytes()
            for path, node in files.items()
            if path.endswith(ATTRIBUTES) and os.path.basename(path) == ATTRIBUTES and is_file(node)
            if (file := git.folder / os.fsdecode(path)).is_file() and not file.is_symlink()
        }
        if (of_all := common / "info" / "attributes").is_file():
            # These outrank the others. Where the other host lacks them, they still apply from here.
            attributes[ATTRIBUTES] = attributes.get(ATTRIBUTES, b"") + b"\n" + of_all.read_bytes()
        links = {path: node.data for path, node in files.items() if stat.S_ISLNK(node.mode)} if with_links else {}
        named = {f"merge.{os.fsdecode(n)}.driver" for text in attributes.values() for n in _NAMED_DRIVER.findall(text)}
        return cls(attributes, links, sorted(named.intersection(settings.keys_matching(git, _DRIVER) if named else ())))

    @property
    def uses_lfs(self) -> bool:
        return any(b"filter=lfs" in text for text in self.attributes.values())

    def lay_out(self, root: Path) -> None:
        """Make a folder with only these files and links."""
        root.mkdir()
        for path in (*self.attributes, *self.links):
            (root / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
        for path, text in self.attributes.items():
            (root / os.fsdecode(path)).write_bytes(text)
        for path, target in self.links.items():
            (root / os.fsdecode(path)).symlink_to(os.fsdecode(target))
