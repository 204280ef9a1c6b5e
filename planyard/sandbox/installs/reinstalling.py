"""Gives a sandbox that has come from another host the install that its key files ask for.

It has arrived with the result for its first origin, which a refresh or the plan's own work may have outdated.
"""

from collections.abc import Callable
from functools import cache

from planyard.sandbox.files.baseline import Baseline
from planyard.sandbox.files.tree import Delta, join
from planyard.sandbox.git.sandbox import GitSandbox
from planyard.sandbox.host import disk
from planyard.sandbox.installs import additions, giving
from planyard.sandbox.installs.keys import Recipe
from planyard.sandbox.interface import START

_INSTALLED = "installed"


def reinstall(sandbox: GitSandbox, snapshot: str | None, recipe: Recipe, run: additions.Run) -> list[str]:
    """Install in a sandbox that is as at a snapshot, if that has changed key files. Returns warnings.

    The result becomes part of each snapshot and baseline that has the same key files, so it is no work since then.
    """
    is_key_file: Callable[[bytes], bool] = cache(lambda path: bool(path) and recipe.depends_on([path]))

    def key_files(changes: Delta) -> Delta:
        return {path: node for path, node in changes.items() if is_key_file(path)}

    saved = {file.stem: key_files(disk.load(file, Delta)) for file in sandbox.records.glob("*.files")}
    wanted, warnings = saved.get(snapshot or START), list[str]()
    if wanted:
        try:
            made, warnings = _installed(sandbox, run)
            for name in (name for name in saved if saved[name] == wanted):
                disk.save(sandbox.records / f"{name}.files", sandbox.saved(name) | made)
            for file in sandbox.records.glob("*.base"):
                if key_files((baseline := disk.load(file, Baseline)).start) == wanted:
                    disk.save(file, Baseline(baseline.origin | made, baseline.start | made, baseline.marked))
                    # Without a key, the next refresh brings a shared result.
                    giving.remember(sandbox, file.stem, None, sandbox.patterns.installed)
        finally:
            sandbox.go_to(_INSTALLED, snapshot)
            for record in list(sandbox.records.glob(f"{_INSTALLED}.*")):
                record.unlink()
    if others := sorted(name for name, files in saved.items() if files and files != wanted):
        warnings.append(f"after a rollback to {', '.join(others)}, run the install again, as their key files differ")
    return warnings


def _installed(sandbox: GitSandbox, run: additions.Run) -> tuple[Delta, list[str]]:
    """Install afresh. Returns what that changes in the first result, and warnings."""
    before = sandbox.files.present()
    for root in sandbox.patterns.installed:
        if sandbox.files.start.get(root) and root not in before:
            disk.remove(join(sandbox.files.root, root))
    added, warnings = giving.run_in_place(sandbox, run)
    roots = {*sandbox.patterns.installed, *added}
    for name in (START, *(file.stem for file in sandbox.records.glob("*.base"))):
        giving.remember(sandbox, name, giving.remembered_key(sandbox, name), roots)
    now = sandbox.files.present()
    return {path: node for path, node in now.items() if giving.is_within(path, roots) and path not in before}, warnings
