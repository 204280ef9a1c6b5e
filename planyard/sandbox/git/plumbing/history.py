"""Answers questions about commits: which descend from which, what they touch, and what they say."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from planyard.errors import readable
from planyard.sandbox.git.plumbing.objects import existing
from planyard.sandbox.git.plumbing.runner import Git, split

# More would not fit on a command line.
_MOST_PATHS = 200


@dataclass(frozen=True)
class Summary:
    """A commit as a list of commits shows it to a person."""

    id: str
    author: str
    subject: str


@dataclass(frozen=True)
class Details:
    """What is needed to make a commit again. `author` has the variables that give git its author and date."""

    parents: list[str]
    author: dict[str, str]
    message: str


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    """Return whether `newer` is `older` or descends from it."""
    return older == newer or git.succeeds("merge-base", "--is-ancestor", older, newer)


def merge_base(git: Git, one: str, other: str, *, missing_ok: bool = False) -> str | None:
    """Return the best common ancestor of two commits, or None. With `missing_ok`, a missing commit also gives None."""
    allowed = (0, 1, 128) if missing_ok else (0, 1)
    return git.attempt("merge-base", one, other, allowed=allowed).stdout.decode().strip() or None


def independent(git: Git, commits: list[str]) -> list[str]:
    """Return the commits that are not ancestors of another among them."""
    return git.text("merge-base", "--independent", *commits).split() if len(commits) > 1 else commits


def graph(git: Git, *tips: str, but: str) -> dict[str, list[str]]:
    """Return the commits up to `tips` that `but` lacks, oldest first, each with its parents."""
    if not tips:
        return {}
    revisions = "".join(f"{revision}\n" for revision in (*tips, f"^{but}")).encode()
    # `git gc` may have removed a commit that only a reflog named.
    words = ("rev-list", "--ignore-missing", "--reverse", "--topo-order", "--parents", "--stdin")
    return {commit: parents for commit, *parents in map(str.split, git.text(*words, stdin=revisions).splitlines())}


def count(git: Git, tip: str, *, but: Sequence[str]) -> int:
    """Count the commits up to `tip` that `but` lack."""
    return int(git.text("rev-list", "--count", "--ignore-missing", tip, *(f"^{each}" for each in but), "--"))


def has_commits(git: Git) -> bool:
    """Return whether any ref of the repository leads to a commit."""
    return bool(git("rev-list", "-n1", "--all"))


def is_complete(git: Git, commit: str, *, fetched_from: str) -> bool:
    """Return whether the store has a commit with all that it reaches. What a remote's refs reach is taken on trust."""
    words = ("rev-list", "--quiet", "--objects", commit, "--not", f"--remotes={fetched_from}")
    return not git.attempt(*words, allowed=(0, 1, 128)).returncode


def has_all_of(git: Git, commit: str, *, but: Collection[str]) -> bool:
    """Return whether this is the id of a commit, and the store has all that it reaches and `but` do not.

    What a partial clone can fetch counts as there, and is not fetched.
    """
    # With --missing, a newer git passes over a starting point that it lacks.
    if not existing(git, [commit.encode()]):
        return False
    words = ("rev-list", "--quiet", "--objects", "--missing=allow-promisor", commit, "--not", *but, "--")
    return not git.attempt(*words, allowed=(0, 1, 128)).returncode and git.text("cat-file", "-t", commit) == "commit"


def has_all_of_each(git: Git, commits: Collection[str], *, but: Collection[str]) -> bool:
    """Do as `has_all_of` does for several ids, which are known to be those of commits."""
    if len(existing(git, [commit.encode() for commit in commits])) < len(commits):
        return False
    revisions = "".join(f"{revision}\n" for revision in (*commits, *(f"^{each}" for each in but))).encode()
    words = ("rev-list", "--quiet", "--objects", "--missing=allow-promisor", "--stdin")
    return not git.attempt(*words, stdin=revisions, allowed=(0, 1, 128)).returncode


def has_unpushed_commits(git: Git) -> bool:
    """Return whether HEAD, a branch or the stash has a commit that no remote-tracking branch has."""
    # A tag proves nothing, as it may have been made here. The pattern matches the stash, if there is one.
    return bool(git("rev-list", "-n1", "HEAD", "--branches", "--glob=refs/stas[h]", "--not", "--remotes"))


def has_trailer(git: Git, trailer: str, tip: str, *, but: str, indented: bool = False) -> bool:
    """Return whether a commit up to `tip` that `but` lacks has this line in its message.

    With `indented`, spaces may come before the line, as they do where a squash merge quotes a message.
    """
    return bool(git("rev-list", "-n1", "--basic-regexp", _grep(trailer, indented=indented), tip, f"^{but}"))


def without_trailer(git: Git, trailer: str, tip: str, *, but: str) -> list[str]:
    """Return the commits up to `tip` that `but` lacks and whose messages lack this line, oldest first."""
    lacking = ("--basic-regexp", "--invert-grep", _grep(trailer))
    return git.text("rev-list", "--reverse", "--topo-order", *lacking, tip, f"^{but}").split()


def touching(git: Git, paths: Collection[bytes], tip: str, *, but: Sequence[str]) -> list[str]:
    """Return the commits up to `tip` that `but` lack and that change any of the paths, oldest first.

    Given very many paths, it returns those that change other paths too.
    """
    listing = ("--literal-pathspecs", "rev-list", "--reverse", "--topo-order", "--full-history", "--ignore-missing")
    named = map(os.fsdecode, paths) if len(paths) <= _MOST_PATHS else ()
    return git.text(*listing, tip, *(f"^{each}" for each in but), "--", *named).split()


def paths_touched(git: Git, tip: str, *, but: Sequence[str]) -> set[bytes]:
    """Return the paths that are changed by the commits up to `tip` that `but` lack."""
    listing = ("log", "-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "--ignore-missing")
    return set(split(git(*listing, "-c", tip, *(f"^{each}" for each in but))))


def short_ids(git: Git, commits: Sequence[str]) -> list[str]:
    """Return the abbreviated id of each of one or more commits."""
    return git.text("log", "--no-walk=unsorted", "--no-show-signature", "--format=%h", *commits).split()


def summaries(git: Git, commits: Sequence[str]) -> list[Summary]:
    if not commits:
        return []
    words = ("log", "-z", "--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%an%n%s")
    said = split(git(*words, "--stdin", stdin="\n".join([*commits, ""]).encode()))
    return [Summary(*readable(each).split("\n", 2)) for each in said]


def details(git: Git, commit: str) -> Details:
    layout = "--format=format:%P%x00%an%x00%ae%x00%ad%x00%B"
    said = git("log", "-1", "--no-show-signature", "--date=raw", layout, commit)
    parents, name, email, date, message = map(os.fsdecode, said.split(b"\0", 4))
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
    return Details(parents.split(), author, message)


def _grep(trailer: str, *, indented: bool = False) -> str:
    """Return the option that matches a trailer. Of the characters in a plan's id, only the dot is special to it."""
    return f"--grep=^{' *' * indented}{trailer.replace('.', '[.]')}$"
