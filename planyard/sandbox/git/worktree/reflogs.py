"""Tells from git's reflogs where the target branch has been and what the agent did with HEAD.

The commit graph alone cannot say whose a commit is: one that the owner dropped from the branch looks just like one that
the agent made.
"""

import errno
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import msgspec

from planyard.sandbox.files import first_format
from planyard.sandbox.git.plumbing.objects import resolve
from planyard.sandbox.git.plumbing.reflogs import Move, from_file, from_git, from_text
from planyard.sandbox.git.worktree.linking import OPENED
from planyard.sandbox.git.worktree.state import Worktree
from planyard.sandbox.host import disk

# The entries of commands that make a commit.
_MADE = re.compile(
    r"(commit|revert|am)\b|cherry-pick: (?!fast-forward$)"
    r"|(rebase|pull)[^:]*\((pick|reword|edit|squash|fixup|continue|merge)\)|(merge|pull)\b.*: Merge made"
)
# Each of these commands brings the files along with HEAD. A reset may not, and its entry does not say whether it did.
_MOVES_FILES = re.compile(r"(commit|revert|am|cherry-pick|rebase|merge|pull|checkout|planyard)\b")
_CHECKED_OUT = re.compile(r"checkout: moving from \S+ to ([^\s~^:@]+)")
_NO_HARD_LINKS = {errno.ENOENT, errno.EPERM, errno.EACCES, errno.EXDEV, errno.EMLINK, errno.ENOTSUP}
_TAIL = 16 << 10


class Carried(msgspec.Struct):
    """What the logs on a plan's last host have told: the target branch's tips, and the entries of HEAD's log."""

    tips: list[str] = []
    head_log: bytes = b""
    # A log that is in a reftable cannot be taken over, so its entries are kept beside it.
    head_moves: list[Move] = []

    def commits(self) -> set[str]:
        """Return the commits that HEAD has been at."""
        return {move.new for move in self._moves if move.new.strip("0")}

    def visited(self) -> set[str]:
        """Return the names that the agent has checked out, of which some are those of branches."""
        return {found[1] for move in self._moves if (found := _CHECKED_OUT.fullmatch(move.action))}

    @property
    def _moves(self) -> list[Move]:
        return [*self.head_moves, *from_text(self.head_log)]


@dataclass(frozen=True)
class Reflogs:
    """The logs of one plan's HEAD, and of `ref`, the name under which its sandbox sees the target branch."""

    worktree: Worktree
    ref: str
    first_origin: str
    records: Path
    stored_format: int

    def begin(self) -> None:
        """Note where the branch's log ends as the plan opens.

        An owner who drops a secret from the branch also expires the reflogs. git does that by replacing their files,
        so a hard link to each keeps its entries. git passes over names that begin with a dot.
        """
        if not self._uses_reftable:
            self._kept_branch_log.parent.mkdir(exist_ok=True)
            # The repository may be shared by a group, whose `git gc` rewrites the logs here.
            shutil.copymode(self.worktree.entry, self._kept_branch_log.parent)
            _link(self._branch_log, self._kept_branch_log)
        newest = self._ask_git(self.ref, newest=2) if self._uses_reftable else from_file(self._branch_log, _TAIL)
        disk.save(self._mark, newest[-1] if newest else None)

    def begin_after(self, other: Self) -> None:
        """Begin with what another plan knows of the branch's log."""
        self.begin()
        disk.write(self._mark, other._mark.read_bytes())
        if other._carried_file.exists():
            disk.write(self._carried_file, other._carried_file.read_bytes())
        if other._kept_branch_log.exists():
            self._kept_branch_log.unlink(missing_ok=True)
            _link(other._kept_branch_log, self._kept_branch_log)

    def begin_head(self, other: Self | None = None) -> None:
        """Begin the log of HEAD, with the entries of another plan's. In a reftable, those cannot be taken over."""
        self._begin_head(other.head_entries() if other else b"")

    def carried(self) -> Carried:
        """Return what the plan's next host must know of the logs."""
        if self._has_head_in_reftable:
            return Carried(sorted(self.branch_tips()), head_moves=self._head_moves)
        return Carried(sorted(self.branch_tips()), self.head_entries(), self._carried.head_moves)

    def begin_with(self, carried: Carried) -> None:
        """Begin the log of HEAD, and keep what the plan's last host knew."""
        moves = [*carried.head_moves, *(from_text(carried.head_log) if self._has_head_in_reftable else ())]
        disk.save(self._carried_file, Carried(carried.tips, head_moves=moves))
        self._begin_head(carried.head_log)

    def stashes(self, plan: str) -> set[str]:
        """Return the commits of the plan's stashes. A linked worktree shares their log with all others."""
        worktree = self.worktree
        if worktree.git_dir != worktree.entry:
            log = worktree.git_dir / "logs/refs/stash"
            return {move.new for move in from_file(log)} if _is_plain(log) else set()
        moves = from_file(worktree.repository.common / "logs/refs/stash")
        return {move.new for move in moves if f" planyard/{plan}: " in move.action}

    def branch_tips(self) -> set[str]:
        """Return the commits that the branch is known to have pointed at since the plan opened."""
        return self._tips_on_this_host().union(self._carried.tips)

    def _begin_head(self, entries: bytes) -> None:
        if not self._has_head_in_reftable:
            log = self._head_log
            log.parent.mkdir(exist_ok=True)
            log.write_bytes(entries)
            shutil.copymode(self.worktree.git_dir / "HEAD", log)
            _link(log, self._kept_head_log)

    def head_entries(self) -> bytes:
        """Return the lines of HEAD's log, with the expired ones that its link has kept."""
        entries = b"".join(each.read_bytes() for each in (self._kept_head_log, self._head_log) if _is_plain(each))
        return b"".join(dict.fromkeys(entries.splitlines(keepends=True)))

    @property
    def _carried(self) -> Carried:
        return disk.load(self._carried_file, Carried) if self._carried_file.exists() else Carried()

    @property
    def _carried_file(self) -> Path:
        return self.records / "carried-logs"

    def _tips_on_this_host(self) -> set[str]:
        moves = self._ask_git(self.ref) if self._uses_reftable else _moves(self._branch_log, self._kept_branch_log)
        # The owner's reset or rebase leaves the tip that it dropped in ORIG_HEAD, which no expiry removes.
        tips = set(filter(None, resolve(self.worktree.repository.git, "ORIG_HEAD"))) if self.are_lost else set()
        if not moves:  # as in a bare repository
            return tips | self._tips_that_the_agent_named()
        if self._has_mark:
            mark = disk.load(self._mark, Move | None)  # type: ignore[arg-type]
            if mark in moves:
                moves = moves[moves.index(mark) :]
            elif self._uses_reftable:  # the log has been expired
                tips |= self._tips_that_the_agent_named()
        else:
            moves = moves[next((at for at, move in enumerate(moves) if move.new == self.first_origin), 0) :]
        # An apply that was undone has been dropped by nobody, and may be asked for again.
        undone = {
            move
            for move, back in pairwise(moves)
            if move.action.startswith("planyard:") and (back.action, back.new) == (move.action, move.old)
        }
        return tips | {move.new for move in moves if move not in undone}

    @property
    def are_lost(self) -> bool:
        """Whether the logs have been expired since the plan opened, in a reftable, where no link can keep them."""
        return self._has_head_in_reftable and self._has_mark and all(move.action != OPENED for move in self._head_moves)

    def made_in_the_sandbox(self) -> set[str]:
        """Return the commits that HEAD's log shows to have been made in the plan's worktree."""
        return {move.new for move in self._head_moves if _MADE.match(move.action)}

    def resets(self) -> list[Move] | None:
        """Return the moves of HEAD that may have left the files behind, or None if HEAD has no log."""
        moves = [move for move in self._head_moves if move.old != move.new and not _MOVES_FILES.match(move.action)]
        return moves if self._head_moves else None

    def _tips_that_the_agent_named(self) -> set[str]:
        """Return the commits that the agent checked out, reset to or merged by the branch's name."""
        name = rf"(refs/\w+/)?{re.escape(self.ref.split('/', 2)[2])}"
        went_to = re.compile(rf".*(: checkout|moving.* to) {name}$|merge {name}: Fast-forward")
        merged = re.compile(rf"merge {name}: Merge made|commit \(merge\): Merge branch '{name}'")
        tips = {move.new for move in self._head_moves if went_to.match(move.action)}
        return tips | {f"{move.new}^2" for move in self._head_moves if merged.match(move.action)}

    @cached_property
    def _head_moves(self) -> list[Move]:
        here = self._ask_git("HEAD") if self._has_head_in_reftable else _moves(self._head_log, self._kept_head_log)
        return [*self._carried.head_moves, *here]

    def _ask_git(self, ref: str, newest: int | None = None) -> list[Move]:
        return from_git(self.worktree.git, ref, self.first_origin, newest=newest)

    @property
    def _uses_reftable(self) -> bool:
        return (self.worktree.repository.common / "reftable").is_dir()

    @property
    def _has_head_in_reftable(self) -> bool:
        return self._uses_reftable and self.worktree.git_dir == self.worktree.entry

    @property
    def _kept_head_log(self) -> Path:
        return self._head_log.with_name(".head")

    @property
    def _kept_branch_log(self) -> Path:
        # Not in a clone's own git directory, where the link would let the agent write to the source's log.
        return self.worktree.entry / "logs" / ".branch"

    @property
    def _head_log(self) -> Path:
        return self.worktree.git_dir / "logs" / "HEAD"

    @property
    def _branch_log(self) -> Path:
        return self.worktree.repository.common / "logs" / self.ref

    @property
    def _has_mark(self) -> bool:
        return not first_format.lacks(self.stored_format, self._mark)

    @property
    def _mark(self) -> Path:
        return self.records / "branch-log"


def _moves(log: Path, kept: Path) -> list[Move]:
    """Return a log's entries, oldest first, with the expired ones that its hard link has `kept`."""
    with suppress(FileNotFoundError):
        if log.samefile(kept):
            return from_file(log)
    return list(dict.fromkeys([*(from_file(kept) if _is_plain(kept) else ()), *from_file(log)]))


def _is_plain(log: Path) -> bool:
    return log.is_file() and not log.is_symlink() and not log.parent.is_symlink()


def _link(log: Path, name: Path) -> None:
    try:
        os.link(log, name)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
