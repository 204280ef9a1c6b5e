"""Says how the files of a copied plan must change, so that they name the copy where they named the original."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import quote

import msgspec

from planyard.drivers import registry
from planyard.sandbox.capabilities import Workspace
from planyard.sandbox.host import disk, ports
from planyard.sandbox.host.site import Site
from planyard.sandbox.interface import Sandbox

_FILE = "renaming"
# An id of the user's own may be any word, so only a generated one is looked for by itself.
_GENERATED_ID = re.compile(r"p-[a-z2-7]{8}")


class Renaming(msgspec.Struct, frozen=True, dict=True):
    """A record of what two plans call the same things, as old and new.

    `names` mean only one thing wherever they stand. `words`, such as ports, are replaced only in settings.
    """

    original: str
    folders: tuple[bytes, bytes]
    names: dict[bytes, bytes]
    words: dict[bytes, bytes]

    @classmethod
    def at(cls, site: Site) -> "Renaming | None":
        """Return what `prepare` has noted for a site."""
        return disk.load(site.folder / _FILE, cls) if (site.folder / _FILE).exists() else None

    def is_needed(self, content: bytes, *, is_settings: bool = False) -> bool:
        return any(name in content for name in self.names) or (is_settings and bool(self._words.search(content)))

    def of_text(self, text: bytes, *, is_settings: bool = False) -> bytes:
        for old, new in self.names.items():
            text = text.replace(old, new)
        return self._words.sub(lambda found: self.words[found[0]], text) if is_settings else text

    def of_program(self, program: bytes) -> bytes | None:
        """Return a program with the new paths, padded with slashes to the old length; or None if they do not fit."""
        old, new = self.folders
        padded = re.sub(rb"/+" + re.escape(old.lstrip(b"/")), lambda found: new.rjust(len(found[0]), b"/"), program)
        renamed = self.of_text(padded)
        return renamed if len(program) == len(padded) == len(renamed) else None

    @cached_property
    def _words(self) -> re.Pattern[bytes]:
        return re.compile(rb"(?<![A-Za-z0-9./])(?:%s)(?![A-Za-z0-9])" % (b"|".join(self.words) or b"(?!)"))


class Naming(msgspec.Struct, frozen=True):
    """What one site calls its folders, its ports and, by resource, its databases."""

    home: bytes
    folder: bytes
    ports: dict[str, int]
    databases: dict[str, str]

    @classmethod
    def of(cls, sandboxes: Sequence[Sandbox]) -> "Naming":
        site = sandboxes[0].site
        urls = {each.name: each.ref().url for each in sandboxes if not isinstance(each, Workspace)}
        words = {name: one.word_for(url) for name, url in urls.items() if url and (one := registry.driver_of(url))}
        return cls(os.fsencode(site.home.path) + b"/", os.fsencode(site.folder) + b"/", ports.of(site), words)


def prepare(originals: Sequence[Sandbox], copies: Sequence[Sandbox]) -> None:
    """Give a new plan's site its ports, and note there what its sandboxes will be called. They are not made yet."""
    old, new = originals[0].site, copies[0].site
    # Without the home, which a URL or a shell may spell in its own way.
    inside = {site.plan: f"/{site.folder.relative_to(site.home.path)}/" for site in (old, new)}
    names = {inside[old.plan] + part: inside[new.plan] + part for part in ("sandboxes", "inherited")}
    words = {old.plan: new.plan} if _GENERATED_ID.fullmatch(old.plan) else {}
    _note(old.plan, Naming.of(originals), copies, names, words)


def after_move(old: Naming, sandboxes: Sequence[Sandbox]) -> None:
    """Do as `prepare` does, for a plan whose last site was on another host."""
    site = sandboxes[0].site
    home, folders = site.home, (site.folder, site.home.mirrors, site.home.installs)
    paths = {f"{os.fsdecode(old.home)}{folder.relative_to(home.path)}/": f"{folder}/" for folder in folders}
    in_urls = {quote(os.fsencode(path)): quote(os.fsencode(new)) for path, new in paths.items()}
    _note(f"{site.plan} as it was on its last host", old, sandboxes, in_urls | paths, {})


def _note(original: str, old: Naming, copies: Sequence[Sandbox], names: dict[str, str], words: dict[str, str]) -> None:
    ports.allot(site := copies[0].site, sorted(old.ports))
    new = Naming.of(copies)
    words = {str(port): str(new.ports[name]) for name, port in old.ports.items()} | words
    names = names | {word: new.databases[name] for name, word in old.databases.items()}
    disk.save(site.folder / _FILE, Renaming(original, (old.folder, new.folder), _encoded(names), _encoded(words)))


def _encoded(pairs: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(old): os.fsencode(new) for old, new in pairs.items() if old != new}
