"""Packs a git sandbox's frozen work, with as much of its history as the branch may lack."""

import stat
from pathlib import Path

import msgspec

from planyard.errors import Unsupported
from planyard.sandbox.git.capture.change import Assessor
from planyard.sandbox.git.capture.lineage import ReadReflogs
from planyard.sandbox.git.capture.push_record import Pushes
from planyard.sandbox.git.capture.sandbox import CapturingSandbox
from planyard.sandbox.git.plumbing import history, loose, origin
from planyard.sandbox.git.plumbing.objects import quarantine, resolve
from planyard.sandbox.git.plumbing.packs import write_packs
from planyard.sandbox.git.plumbing.runner import Git
from planyard.sandbox.git.sending import large_files
from planyard.sandbox.git.sending.outline import Outline
from planyard.sandbox.git.sending.record import SentWork
from planyard.sandbox.git.worktree import shared_directory
from planyard.sandbox.git.worktree.baseline import INHERITED
from planyard.sandbox.host import disk
from planyard.sandbox.interface import FROZEN
from planyard.sandbox.portable import Parcel

# The names in a parcel.
RECORD, OBJECTS, LARGE_FILES = "work", "objects", "lfs"


def pack(sandbox: CapturingSandbox) -> Parcel:
    """Return the parcel of a sandbox that has just been frozen. Raises Unsupported if only its own host can land it."""
    frozen, scratch = sandbox.frozen, sandbox.scratch()
    git = quarantine(frozen.git, scratch / OBJECTS, frozen.objects, Pushes(sandbox.records).objects)
    work = _record(sandbox, git)
    (folder := scratch / "packs").mkdir()
    wanted = [_commit_of_work(git, work), *_commits(git, work)]
    packs = write_packs(git, folder / "pack", wanted, but=[work.stands_on], quickly=True)
    parcel: dict[str, Path | bytes] = {RECORD: msgspec.msgpack.encode(work)}
    parcel |= {f"{OBJECTS}/pack/{file.name}": file for each in packs for file in (each, each.with_suffix(".idx"))}
    if work.outline.uses_lfs:
        parcel |= {f"{LARGE_FILES}/{file.name}": file for file in large_files.named_in(git, packs)}
    return parcel


def _record(sandbox: CapturingSandbox, git: Git) -> SentWork:
    frozen, baseline, assessor, records = sandbox.frozen, sandbox.baseline, sandbox.assessor, sandbox.records
    repository, timeline, snapshot = sandbox.worktree.repository, sandbox.timeline, sandbox.saved(FROZEN)
    has_links = any(node and stat.S_ISLNK(node.mode) for node in timeline.work(snapshot).values())
    outline = Outline.read(git, repository.common, timeline.tree(snapshot), with_links=has_links)
    _refuse_if_bound_to_host(sandbox, assessor, outline)
    stands_on = repository.tip(sandbox.branch_as_seen) or sandbox.link.origin
    if (head := frozen.state.head) and head != baseline.origin:
        _note_commits(sandbox, git, assessor, head, stands_on)
    return SentWork(
        branch=sandbox.link.branch,
        stands_on=stands_on,
        baseline=baseline,
        inherited=disk.load(records / INHERITED, tuple[str, str]) if (records / INHERITED).exists() else None,
        state=frozen.state,
        tree=frozen.tree,
        left_out=frozen.left_out,
        reflogs=ReadReflogs.of(sandbox.reflogs),
        offered=assessor.tracer.offered(),
        pushes=assessor.pushes,
        installed=sorted(sandbox.patterns.installed),
        private=set(filter(assessor.is_private, timeline.since_origin({}) if sandbox.resource.include else ())),
        outline=outline,
        memory=frozen.git.memory,
        warnings=sandbox.shared_warnings(shared_directory.SharedState.read),
    )


def _refuse_if_bound_to_host(sandbox: CapturingSandbox, assessor: Assessor, outline: Outline) -> None:
    if assessor.arrivals:
        raise Unsupported("it holds uncommitted work, of which only this host's other plans can be told")
    is_of_a_remote = sandbox.branch_as_seen != f"refs/heads/{sandbox.link.branch}"
    if any(not is_of_a_remote or push.remote != origin.NAME for push in assessor.pushes):
        raise Unsupported("it was pushed to a remote whose address only this host has")
    # For these, some merges pass over a conflict, so a driver that did not run would go unnoticed.
    if outline.drivers and (assessor.pushes or sandbox.baseline.inherited):
        raise Unsupported("its history is traced with merge drivers, which run in its sandbox")


def _note_commits(sandbox: CapturingSandbox, git: Git, assessor: Assessor, head: str, stands_on: str) -> None:
    """Note the agent's commits as a stack on this host would, since another host cannot write to these records."""
    tracer, commits = assessor.tracer, list(history.graph(git, head, but=stands_on))
    if assessor.hold_included_files(git, commits):
        raise Unsupported("its commits hold an included file, which may be a secret")
    if not tracer.reflogs.made_in_the_sandbox().issuperset(commits):
        lineage = tracer.trace(git, head, sandbox.newest_tip()[0], frozenset())
        commits = lineage.own if lineage.can_land else []
    tracer.note_offered(commits)


def _commit_of_work(git: Git, work: SentWork) -> str:
    """Return a commit of the work on its origin. Given a bare tree, git would pack or walk all of it."""
    person = "planyard <planyard@localhost> 0 +0000"
    content = f"tree {work.tree}\nparent {work.baseline.origin}\nauthor {person}\ncommitter {person}\n\nplanyard\n"
    return loose.write(git, b"commit", content.encode(), len(work.tree) // 2).hex()


def _commits(git: Git, work: SentWork) -> list[str]:
    """List the commits that tracing the work may ask about. `git gc` may have removed those that only a log names."""
    logs, baseline = work.reflogs, work.baseline
    named = {work.state.head, work.state.branch, baseline.origin, baseline.inherited, *(work.inherited or ())}
    named |= {commit for push in work.pushes for commit in (push.commit, push.origin, push.tip)}
    passed = {end for move in logs.resets() or () for end in (move.old, move.new)}
    logged = {logs.first_origin, *logs.branch_tips(), *passed} - named - {work.stands_on}
    return sorted(set(filter(None, (*named, *(resolve(git, *logged) if logged else ())))))
