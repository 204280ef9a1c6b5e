"""Tells a child plan's own commits from its parent's, and copies them to a branch that lacks the parent's.

A child's origin is a commit of its parent's work. The branch may have that work in other commits, or not at all.
"""

from dataclasses import dataclass

from planyard.sandbox.files.notices import named
from planyard.sandbox.files.tree import ancestors
from planyard.sandbox.git.capture.lineage import Lineage, Tracer
from planyard.sandbox.git.plumbing import history, merges, trees
from planyard.sandbox.git.plumbing.committer import Committer
from planyard.sandbox.git.plumbing.differences import tree_changes
from planyard.sandbox.git.plumbing.history import is_ancestor
from planyard.sandbox.git.plumbing.objects import tree_of
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.worktree.baseline import first_baseline


@dataclass(frozen=True)
class ChildTracer(Tracer):
    """A tracer for a child, whose parent had the commit `inherited` as its HEAD.

    If it `is_aimed`, the tip is a commit of the parent's newer work, and not the branch's.
    """

    inherited: str
    is_aimed: bool

    def trace(self, git: Git, head: str | None, tip: str, on_branch: frozenset[str]) -> Lineage:
        if not self.is_aimed and is_ancestor(git, self.origin, tip):
            return super().trace(git, head, tip, on_branch)
        commits = history.graph(git, head, but=self.origin) if head else {}
        own = commits.keys() & history.graph(git, head, but=tip).keys() if head and commits else set()
        if own and not self.is_aimed:
            own -= history.graph(git, *self.reflogs.branch_tips(), but=tip).keys() - self.reflogs.made_in_the_sandbox()
        base = self.origin
        # What the agent has merged by hand is no more its own than what it started from.
        for taken in history.independent(git, [commit for commit in commits if commit not in own]):
            base = merges.commit(git, _yielding(git, base, taken), base, taken)
        # After an amend or a rebase, copies of the parent's commits would pass for the child's.
        kept = [commit for commit in commits if commit in own]
        kept = kept if kept and is_ancestor(git, self.inherited, str(head)) else []
        first = first_baseline(self.origin, self.records).origin
        refreshed = frozenset(tree_changes(git, first, self.origin) if kept and first != self.origin else ())
        inherited = self.inherited, self.origin
        return Lineage(
            base, base_is_on_branch=False, own=kept, can_land=False, inherited=inherited, refreshed=refreshed
        )


def replayed(git: Git, committer: Committer, lineage: Lineage, work: str, onto: str) -> str:
    """Copy a child's commits onto another, as a rebase would. What conflicts is left for the uncommitted `work`.

    A `git commit -a` in the child also takes the parent's uncommitted changes, which the copy leaves out.
    """
    if not (lineage.inherited and lineage.own):
        return onto
    left_out, tree = of_the_parent(git, lineage, work), tree_of(git, lineage.inherited[1])
    for commit in lineage.own:
        original = history.details(git, commit)
        if len(original.parents) != 1:
            continue
        parent = original.parents[0]
        changed = {path: new for path, (_, new) in tree_changes(git, parent, commit).items() if path not in left_out}
        root = merges.commit(git, tree)
        # The commit's version of a file is built on the parent's, unless a refresh has brought a newer one since.
        if stale := changed.keys() & lineage.refreshed:
            combined = trees.files_at(git, _yielding(git, commit, merges.commit(git, tree, parent)), stale)
            changed |= {path: combined.get(path) for path in stale}
        tree = trees.edited(git, tree, changed)
        below = tree_of(git, onto)
        merged = _yielding(git, merges.commit(git, tree, root), merges.commit(git, below, root))
        if merged != below:
            onto = committer.commit(git, merged, onto, message=original.message, author=original.author)
    return onto


def of_the_parent(git: Git, lineage: Lineage, work: str) -> set[bytes]:
    """Return the paths at which the parent had uncommitted changes, and the child's `work` has none of its own."""
    if not lineage.inherited:
        return set()
    head, origin = lineage.inherited
    return tree_changes(git, head, origin).keys() - tree_changes(git, origin, work).keys()


def of_discarded_work(git: Git, inherited: tuple[str, str], work: str) -> list[str]:
    """Warn where the child has gone back to its parent's HEAD, and so would undo the parent's uncommitted changes."""
    uncommitted, own = tree_changes(git, *inherited), tree_changes(git, inherited[1], work)
    if not (paths := [path for path, (old, _) in uncommitted.items() if path in own and own[path][1] == old]):
        return []
    cause = "`git stash`, `git reset --hard` and `git clean` in a child do that too"
    return [f"it takes back what its parent had not committed in {named(paths)}; {cause}"]


def _yielding(git: Git, plan: str, source: str) -> str:
    """Return the merged tree of two commits, with the source's version wherever they conflict."""
    outcome = merges.attempt(git, plan, source, follow_moved_folders=False)
    tops = {*outcome.stages, *outcome.made_up}
    differing = tree_changes(git, outcome.tree, source) if tops else {}
    theirs = {path: new for path, (_, new) in differing.items() if not tops.isdisjoint((path, *ancestors(path)))}
    return trees.edited(git, outcome.tree, theirs)
