"""Swaps one result for another in the trees of a refresh, which then writes it and can be rolled back as any other."""

import os
import stat
from collections.abc import Collection

from planyard.sandbox.files.baseline import Baseline, Trees
from planyard.sandbox.files.notices import is_cache, named
from planyard.sandbox.files.scan import Manifest, scan, walk
from planyard.sandbox.files.tree import Delta, Node, difference, folders_above, is_folder, is_leaf, parent
from planyard.sandbox.git.sandbox import GitSandbox
from planyard.sandbox.host import disk
from planyard.sandbox.installs import giving
from planyard.sandbox.installs.relocation import Relocation
from planyard.sandbox.installs.results import Result


def take_out(sandbox: GitSandbox, trees: Trees, tracked: Collection[bytes]) -> Trees:
    """Remove the sandbox's result from the trees, but for what git has come to track there. Returns what it removes."""
    kept = {*tracked, *folders_above(tracked)}
    gone = {path for path in trees.origin.keys() | trees.start.keys() | trees.plan.keys() if path not in kept}
    gone = set(filter(sandbox.patterns.is_installed, gone))
    whole = (trees.origin, trees.start, trees.plan)
    taken = Trees(*({path: tree.pop(path) for path in gone if path in tree} for tree in whole))
    # A folder that the source has removed was kept only for what was installed in it.
    above = folders_above(sandbox.patterns.installed) - {b""}
    rest = {path for tree in whole for path, node in tree.items() if path not in above or not is_folder(node)}
    for folder in above - rest - folders_above(rest):
        for tree in whole:
            tree.pop(folder, None)
    return taken


def put_in(sandbox: GitSandbox, trees: Trees, result: Result, relocation: Relocation, old: Trees) -> list[bytes]:
    """Add a result to the trees in place of `old`, with its content in the store. Returns the names that it adds."""
    roots, listing = giving.free_roots(result, trees.plan.get), result.frozen.listing
    paths = [path for root in roots for path in (root, *listing.below(root)) if not sandbox.patterns.withholds(path)]
    whole = listing.whole
    nodes = {path: whole[path] for path in paths}
    sandbox.store.share(result.frozen.content)
    draft = sandbox.records / "rewritten"
    with sandbox.store.adding(of_start=True) as keep:
        for path, content in relocation.rewritten(result.frozen.tree, result.home.path, sandbox.path).items():
            if node := nodes.get(path):
                draft.write_bytes(content)
                nodes[path] = Node(node.mode, content if stat.S_ISLNK(node.mode) else keep(os.fsencode(draft)))
    draft.unlink(missing_ok=True)
    above = {path: trees.plan[path] for path in folders_above(roots)}
    for tree in (trees.origin, trees.start, trees.plan):
        tree.update({path: node for path, node in (above | nodes).items() if path not in tree})
    _keep_setup(trees, old, roots)
    return roots


def _keep_setup(trees: Trees, old: Trees, roots: Collection[bytes]) -> None:
    """Give the new result what `setup`, which does not run again, did to the old one, such as generate a client."""
    by_setup = {path: node for path, node in difference(old.origin, old.start).items() if giving.is_within(path, roots)}
    edited, parents = by_setup.keys() & old.origin.keys(), set(map(parent, trees.plan.keys() - old.origin.keys()))
    # Its edits stay only if all of them fit, or a package could be left half in one version and half in another.
    if all(trees.origin.get(path) == old.origin[path] and path not in parents for path in edited):
        for path in edited:
            del trees.start[path], trees.plan[path]
    for path in sorted(by_setup):
        if (node := by_setup[path]) and path not in trees.plan and is_folder(trees.start.get(parent(path))):
            trees.start[path] = trees.plan[path] = node


def losses(old: Trees, trees: Trees, checkpoint: str) -> list[str]:
    """Warn of the changes to the `old` result that the trees no longer have."""

    def lost(changes: Delta) -> list[bytes]:
        return [
            path
            for path, node in changes.items()
            if (is_leaf(node) or is_leaf(trees.plan.get(path))) and node != trees.plan.get(path) and not is_cache(path)
        ]

    found = {
        "`setup`": (lost(difference(old.origin, old.start)), "run its command again with `planyard exec`"),
        "the plan": (lost(difference(old.start, old.plan)), f"the checkpoint {checkpoint} has the plan as it was"),
    }
    return [
        f"the new install has replaced what {who} had changed in {named(paths)}; {way_out}"
        for who, (paths, way_out) in found.items()
        if paths
    ]


def add_to_baseline(sandbox: GitSandbox, name: str, roots: Collection[bytes]) -> None:
    """Make what an install has just left in a refreshed sandbox part of that refresh's origin and start."""
    top, file = os.fsencode(sandbox.path), sandbox.records / f"{name}.base"
    names = (each for root in roots for each in walk(top, sandbox.patterns.skip, below=root))
    with sandbox.store.adding(of_start=True) as keep:
        nodes = scan(top, names, Manifest(), keep, now=0).tree
    baseline = disk.load(file, Baseline)
    baseline.origin.update(nodes)
    baseline.start.update(nodes)
    disk.flush_file_system(top)
    disk.save(file, baseline)
