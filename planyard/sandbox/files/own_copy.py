"""Makes a copied sandbox of files its own: neither it nor its snapshots name the original afterwards.

Files that would land are the plan's work, and stay as they are.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from planyard.sandbox.files.baseline import Baseline
from planyard.sandbox.files.mentions import Mentions
from planyard.sandbox.files.sandbox import FileSandbox, restoring
from planyard.sandbox.files.scan import topmost
from planyard.sandbox.files.tree import Delta, Node, Patched
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START, Change
from planyard.sandbox.renaming import Renaming

# Given some files, it returns the paths of those that never land.
Private = Callable[[dict[bytes, Node]], Collection[bytes]]


class Moved(NamedTuple):
    """What is different about a sandbox that came from another host: it has all its snapshots, and some new files."""

    snapshots: list[str]
    is_new: Callable[[bytes], bool]


def make_own(
    sandbox: FileSandbox,
    renaming: Renaming,
    snapshot: str | None,
    suspects: Iterable[bytes],
    private: Private,
    prepared: Callable[[Path], Change],
    *,
    moved: Moved | None = None,
) -> list[str]:
    """Rewrite a sandbox that is as at a snapshot, and its records. Returns warnings.

    Of its start, only what setup made and the `suspects` can name the original. `prepared` loads the change
    to its files that has been saved in a folder.
    """
    files, records, scratch = sandbox.files, sandbox.records, sandbox.scratch()
    mentions = Mentions(renaming, sandbox.store, sandbox.patterns)
    old = Patched(files.start, sandbox.saved(snapshot))
    of_start = {path: files.start.get(path) for path in (*files.before_setup, *suspects)}
    touched: set[bytes] = set()

    def renamed(nodes: Delta, beside: Iterable[bytes]) -> Delta:
        found = mentions.among({path: node for path, node in nodes.items() if not (moved and moved.is_new(path))})
        allowed = {path: found[path] for path in private(found)} if found else {}
        mentions.left.update(path for path in found.keys() - allowed.keys() if old.get(path) == found[path])
        changed = mentions.rewritten(allowed, beside, os.fsencode(scratch / "draft")) if allowed else {}
        touched.update(changed)
        return changed

    def whole(nodes: Delta) -> Delta:
        return nodes | renamed(nodes, nodes)

    names = dict.fromkeys(filter(None, (START, snapshot, sandbox.site.baseline, *(moved.snapshots if moved else ()))))
    deltas = {file: whole(disk.load(file, Delta)) for file in _existing(records, names, "files")}
    baselines = {file: disk.load(file, Baseline) for file in _existing(records, names, "base")}
    for baseline in baselines.values():
        baseline.origin, baseline.start = whole(baseline.origin), whole(baseline.start)
    in_start = renamed(of_start, _lazily(files.start.leaves))
    if touched:
        present = {path: old.get(path) for path in touched}
        for file, record in (*deltas.items(), *baselines.items()):
            disk.save(file, record)
        files.amend_start(in_start)
        vars(sandbox).pop("timeline", None)
        new = Patched(files.start, sandbox.saved(snapshot))
        disk.save(scratch / "files", restoring(files, present, {path: new.get(path) for path in touched}))
        prepared(scratch).commit()
    if not moved:
        mentions.rewrite_in_place(files.root, excluded_in(sandbox, sandbox.place))
    disk.remove(scratch)
    return mentions.warnings()


def excluded_in(sandbox: FileSandbox, folder: Path) -> list[bytes]:
    """List the topmost names in a folder that the sandbox's `exclude` matches."""
    patterns = sandbox.patterns
    may_have_any = sandbox.resource.exclude and not folder.is_symlink()
    found = topmost(os.fsencode(folder), patterns.excluded) if may_have_any else []
    return [path for path in found if path not in patterns.databases and path != b".git"]


def _existing(records: Path, names: Iterable[str], suffix: str) -> list[Path]:
    return [file for name in names if (file := records / f"{name}.{suffix}").exists()]


def _lazily(paths: Callable[[], list[bytes]]) -> Iterator[bytes]:
    yield from paths()
