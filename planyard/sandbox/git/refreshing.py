"""Preparing a worktree's refresh: its files, its index and its HEAD, on the branch's new tip."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from planyard.errors import Conflict
from planyard.events.values import Side
from planyard.sandbox import disk
from planyard.sandbox.files.base import Trees
from planyard.sandbox.files.scan import node_of
from planyard.sandbox.files.tree import Delta, Node, is_file, is_leaf
from planyard.sandbox.git import history, lfs, merging
from planyard.sandbox.git.harvest import GitBase
from planyard.sandbox.git.index import Blob, Changed, Index, changes, copy_index, quarantine, set_entries
from planyard.sandbox.git.merged import last_merged, with_merged
from planyard.sandbox.git.proposal import refuse_stranded_commits
from planyard.sandbox.git.pushes import Pushes
from planyard.sandbox.git.reconciling import Reconciled, Reconciler, still_differing
from planyard.sandbox.git.repository import is_ancestor
from planyard.sandbox.git.runner import joined
from planyard.sandbox.git.staging import Indexed
from planyard.sandbox.git.state import GitState
from planyard.sandbox.git.unpacking import Unpacker

if TYPE_CHECKING:
    from planyard.sandbox.git.worktree import GitSandbox


@dataclass(frozen=True)
class _Before:
    """As git trees: the start, all that is in the sandbox, and that less setup's changes."""

    start: str
    whole: str
    work: str


class Refresh:
    """Goes from the snapshot `present`, which has been saved; or with `reset`, from the start."""

    def __init__(self, sandbox: "GitSandbox", attempt: Path, present: str, *, reset: bool) -> None:
        self._sandbox, self._attempt, self._present, self._reset = sandbox, attempt, present, reset
        self._worktree, self._harvest, self._origin = sandbox.worktree, sandbox.harvest, sandbox.base.origin
        self._tip = tip = sandbox.tip()
        self._scratch = sandbox.scratch()
        self._pushes = Pushes(sandbox.records)
        git = self._harvest.git(self._scratch)
        self._git = quarantine(git, self._scratch / "merged", self._scratch / "objects", self._pushes.objects)
        self._reconciler = Reconciler(self._git, self._scratch)
        self._state = sandbox.state(present)
        self._snapshot = sandbox.footing.base.start if reset else sandbox.saved(present)
        self._files = sandbox.footing.tree(self._snapshot)
        self._by_plan = sandbox.footing.work(self._snapshot)
        self._incoming = changes(self._git, "diff-tree", self._origin, tip)
        # As in an apply, commits that do not stand on the origin count only for the files that they leave.
        head = None if reset else self._state.head
        self._head = head if head and is_ancestor(self._git, self._origin, head) else self._origin

    def prepare(self, prefer: Side | None) -> Conflict | None:
        sandbox, git = self._sandbox, self._git
        lfs.require(self._worktree.git, self._tip)
        if not self._reset:
            refuse_stranded_commits(git, self._state, sandbox.own_ref, self._origin, self._tip)
        before = self._before()
        merged = self._merge(before.work, prefer)
        start, whole = self._with_setup(before, merged.tree)
        state = self._new_state(merged.tree)
        trees = self._trees(before, start, whole, merged.tree)
        sandbox.prepare_state(self._attempt, self._state, state)
        self._harvest.keep(git, start, self._tip)
        disk.save(sandbox.base_file(self._present), GitBase(self._tip, start, merged.unsettled))
        left = sandbox.prepare_move(
            self._attempt, self._present, trees, merged.marked, merged.unsettled, reset=self._reset
        )
        disk.remove(self._scratch)
        return left

    def _before(self) -> _Before:
        start = self._sandbox.base.start or self._git.text("rev-parse", f"{self._origin}^{{tree}}")
        if self._reset:
            whole, work = start, self._git.text("rev-parse", f"{self._origin}^{{tree}}")
        else:
            whole, work, _ = self._harvest.trees(Indexed.read(self._git, self._origin), self._snapshot)
        # Ignored or included files, whose names the source has begun to track.
        added = [path for path, (old, _) in self._incoming.items() if old is None and is_leaf(self._files.get(path))]
        seen = changes(self._git, "diff-tree", self._origin, whole) if added else {}
        unseen = {path: self._blob(path, self._files[path]) for path in added if path not in seen}
        own = {
            path: blob
            for path, blob in unseen.items()
            if path in self._by_plan and not self._sandbox.patterns.included(path)
        }
        edited = self._reconciler.edited
        others = {path: blob for path, blob in unseen.items() if path not in own}
        return _Before(edited(start, others), edited(whole, unseen), edited(work, own))

    def _blob(self, path: bytes, node: Node) -> Blob:
        if not is_file(node):
            return Blob(b"120000", self._git("hash-object", "-w", "--stdin", stdin=node.data).strip())
        with (self._scratch / "content").open("w+b") as content:
            content.writelines(self._sandbox.store.chunks(node.data))
            content.seek(0)
            blob = self._git("hash-object", "-w", "--stdin", f"--path={os.fsdecode(path)}", stdin=content)
        return Blob(b"100755" if node.mode & stat.S_IXUSR else b"100644", blob.strip())

    def _merge(self, work: str, prefer: Side | None) -> Reconciled:
        git, source, below = self._git, self._tip, self._head
        if base := self._chosen_base():
            below = merging.commit(git, base)
            source = merging.commit(git, f"{source}^{{tree}}", below)
        merged = self._reconciler.merge(merging.commit(git, work, below), source)
        earlier = {} if self._reset else still_differing(git, work, self._origin, self._sandbox.base.unsettled)
        unsettled = still_differing(git, merged.tree, source, merged.unsettled | earlier)
        if prefer == "source":
            merged.tree = self._reconciler.taking(merged.tree, source, unsettled)
        merged.unsettled = {} if prefer else unsettled
        return merged

    def _chosen_base(self) -> str | None:
        """A tree, where git's own choice would bring back what was pushed and then undone, or what a reset dropped."""
        git, name = self._git, self._sandbox.name
        landed = None if self._reset else last_merged(git, self._pushes.read(), self._tip, name)
        if landed and not is_ancestor(git, landed.into, self._head):
            return with_merged(git, landed, self._origin, name)
        return None if is_ancestor(git, self._origin, self._tip) else f"{self._origin}^{{tree}}"

    def _with_setup(self, before: _Before, work: str) -> tuple[str, str]:
        """The new start, and all that will be in the sandbox. Where setup's changes do not merge, its files stay."""
        git, reconciler = self._git, self._reconciler
        by_setup = changes(git, "diff-tree", self._origin, before.start)
        on_work = changes(git, "diff-tree", before.work, before.whole)
        arriving = changes(git, "diff-tree", before.work, work) if on_work else {}
        start: dict[bytes, Blob | None] = {}
        whole = {path: new for path, (_, new) in on_work.items()}
        for path, (old, new) in by_setup.items():
            if path not in on_work:  # the plan has made the file its own
                start |= {} if path in self._incoming else {path: new}
                continue
            start[path] = new
            if path not in arriving or path not in self._incoming:
                continue
            if arriving[path][1] is None and self._by_plan.get(path):  # the plan's edits have gone with a rename
                start[path] = whole[path] = None
                continue
            in_start = reconciler.merge_blobs(old, new, self._incoming[path][1])
            in_whole = reconciler.merge_blobs(*on_work[path], arriving[path][1])
            if in_start and in_whole and not in_start[1] and not in_whole[1]:
                start[path], whole[path] = in_start[0], in_whole[0]
        tip = git.text("rev-parse", f"{self._tip}^{{tree}}")
        return reconciler.edited(tip, start), reconciler.edited(work, whole)

    def _trees(self, before: _Before, start: str, whole: str, work: str) -> Trees:
        sandbox, git = self._sandbox, self._git
        origin, common = sandbox.footing.origin, self._worktree.repository.common
        unpacker = Unpacker(git, work, origin, sandbox.source, common, sandbox.patterns, sandbox.store, self._scratch)
        absent = self._sparse() - self._files.keys()

        def present(changed: Changed) -> Changed:
            return {path: change for path, change in changed.items() if path not in absent}

        return Trees(
            unpacker.moved(origin, self._incoming),
            unpacker.moved(sandbox.footing.start, changes(git, "diff-tree", before.start, start)),
            unpacker.moved(self._files, present(changes(git, "diff-tree", before.whole, whole))),
        )

    def _sparse(self) -> set[bytes]:
        if self._reset:
            return set(map(os.fsencode, self._sandbox.resource.databases))
        return Index(self._worktree.git).sparse

    def _new_state(self, work: str) -> GitState:
        """Its commits are written to the repository, as the agent's own git must find them."""
        sandbox, worktree = self._sandbox, self._worktree
        git = worktree.git.using(**merging.identity(sandbox.source))
        head = history.caught_up(
            Reconciler(git, self._scratch), self._head, self._origin, self._tip, sandbox.link.branch
        )
        if self._has_left_the_origin_for_the_tip():
            head = self._state.head or head
        # A ref that outlived its objects in a power cut would break the whole repository.
        disk.flush_file_system(worktree.repository.objects)
        pins = {f"{self._present}-origin": self._tip, f"{self._present}-head": head}
        worktree.repository.set_refs({sandbox.pin(name): (pins[name], None) for name in pins}, "planyard: refresh")
        if head == self._state.head and not self._reset:
            return self._state
        index = self._new_index(head, work)
        with sandbox.store.adding(of_start=True) as keep:
            node = node_of(os.fsencode(index), index.stat().st_mode, keep)
        files: Delta = {} if self._reset else self._state.files
        # No branch but the plan's own is moved, so HEAD comes back to that one.
        moved = replace(self._state, head=head, head_ref=sandbox.own_ref, branch=head)
        return replace(moved, files=files | {b"index": node}, index_time=index.stat().st_mtime_ns)

    def _has_left_the_origin_for_the_tip(self) -> bool:
        """Whether the branch was reset, and the agent has rebased onto it already."""
        head = self._state.head
        if self._reset or head is None or head == self._head:
            return False
        return is_ancestor(self._git, self._tip, head)

    def _new_index(self, head: str, work: str) -> Path:
        """What was staged stays so, except in files that the new HEAD changes."""
        original, index = self._worktree.git_dir / "index", self._scratch / "new-index"
        git = copy_index(self._worktree.git, original, index)
        if self._reset or not original.exists():
            index.unlink(missing_ok=True)
            git("read-tree", head)
        else:
            changed = changes(git, "diff-tree", self._state.head or self._origin, head)
            # Or a file that the plan tracks in spite of .gitignore would be left out.
            added = {path for path, (old, _) in changes(self._git, "diff-tree", head, work).items() if old is None}
            set_entries(git, {path: new for path, (_, new) in changed.items() if path not in added}, len(head))
        if (sparse := self._sparse()) and (sparse := sparse & Index(git).entries().keys()):
            git("update-index", "--skip-worktree", "-z", "--stdin", stdin=joined(sparse))
        return index
