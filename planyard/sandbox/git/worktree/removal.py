"""Takes a plan's worktree and refs out of its repository, or tells the user how to where that cannot be done."""

from pathlib import Path

from planyard.sandbox.git.plumbing import settings
from planyard.sandbox.git.plumbing.refs import Repository
from planyard.sandbox.git.worktree import linking
from planyard.sandbox.git.worktree.state import SUCCEEDED, Worktree
from planyard.sandbox.host import disk


def remove(worktree: Worktree, pins: str) -> None:
    """Remove the worktree, the plan's branch, and the refs under `pins`. Safe to run again."""
    repository, own_ref = worktree.repository, worktree.own_ref
    repository.clear_own_locks()
    if is_branch_anothers(worktree):
        remove_site(repository, worktree.entry, pins)
        return
    remove_site(repository, worktree.entry, pins, own_ref)
    disk.remove(repository.common / "logs" / own_ref)  # a power cut can leave the log without its ref
    for folder in ("refs/heads/planyard", "logs/refs/heads/planyard"):
        disk.remove_if_empty(repository.common / folder)
    # An agent's `git push -u` leaves this section. `git branch -d` would remove it too.
    section = f"branch.{own_ref.removeprefix('refs/heads/')}"
    if any(key.rpartition(".")[0] == section for key, _ in settings.read(repository.common)):
        settings.remove_section(repository.git, section)
    repository.flush_refs(own_ref, f"logs/{own_ref}")


def remove_site(repository: Repository, entry: Path, pins: str, *others: str) -> None:
    """Remove one site's git directory, the refs under `pins`, and these other refs."""
    linking.remove(repository, entry)
    repository.set_refs(dict.fromkeys(repository.refs_under(pins, *others), (None, None)), "planyard: clean up")
    for folder in (pins, "refs/planyard"):
        disk.remove_if_empty(repository.common / folder)
    repository.flush_refs(pins, "worktrees")


def is_branch_anothers(worktree: Worktree) -> bool:
    """Say whether the plan's branch belongs to its site on another host, which has the same repository."""
    first = linking.git_dir_of(worktree.repository.common, worktree.own_ref.rpartition("/")[2])
    entries = {first, *first.parent.glob(f"{first.name}+*")} - {worktree.entry}
    return any(entry.exists() and not (entry / SUCCEEDED).exists() for entry in entries)


def has_been_replaced(worktree: Worktree, pins: str) -> bool:
    """Return whether the repository has no trace of the plan, as when a new clone has been put in its place."""
    return not worktree.entry.exists() and not worktree.repository.refs_under(pins)


def by_hand(worktree: Worktree, pins: str) -> str:
    """Return the warning for a repository that is out of reach, with the commands that finish the clean-up."""
    refs = f"git for-each-ref --format='delete %(refname)' {worktree.own_ref} {pins} | git update-ref --stdin"
    return (
        f"the repository at {worktree.place} was moved, replaced or deleted, so it cannot be cleaned up. If you still"
        f' have it, run there: rm -r "$(git rev-parse --git-common-dir)/worktrees/{worktree.entry.name}"; {refs}'
    )
