"""Lets a git sandbox move to another host, where it begins as a checkout of its first origin."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from planyard.errors import PlanyardError
from planyard.sandbox.files.moving.sandbox import MovableFiles
from planyard.sandbox.git.children.starting import NestingWorktree
from planyard.sandbox.git.moving.directory import Directory
from planyard.sandbox.git.moving.packing import GitPacker
from planyard.sandbox.git.moving.records import LARGE, OBJECTS
from planyard.sandbox.git.moving.unpacking import GitUnpacker
from planyard.sandbox.git.plumbing import history, index, packs
from planyard.sandbox.git.sending import large_files
from planyard.sandbox.git.worktree import fill, linking, succession
from planyard.sandbox.host import disk
from planyard.sandbox.interface import START


class MovableWorktree(NestingWorktree, MovableFiles):
    """A worktree that can be made from a parcel, with the agent's commits, its index and any merge under way."""

    def packer(self) -> GitPacker:
        return GitPacker(self, Directory(self, self._git_files))

    def unpack_origin(self, parcel: Path) -> list[str]:
        unpacker = GitUnpacker(self, parcel)
        notes, pins = unpacker.notes, unpacker.pins
        origins = {notes.origin, *(own.baseline.origin for own in unpacker.git_pieces if own.baseline)}
        with self.having(notes.branch, notes.tip, origins):
            disk.save(self._moves_file, self.site.moves)
            disk.save(self._link_file, linking.Link(linking.common_dir(self.source), notes.branch, notes.origin))
            self._receive_objects(parcel, set(pins.values()))
            succession.take_branch(self.worktree, self._earlier_sites, self.source)
            self.worktree.register(notes.origin, {self.pin(name): tip for name, tip in pins.items()})
        self.reflogs.begin()
        self.before_checkout(notes.origin)
        warnings = fill.fill(self, self.source, self.worktree, self.link)
        self.reflogs.begin_with(notes.logs)
        self.furnish(self.worktree.git)
        unpacker.take_content()
        unpacker.write_notes()
        return warnings

    @contextmanager
    def having(self, branch: str, tip: str, origins: Collection[str]) -> Iterator[None]:  # noqa: ARG002
        """See that the repository has what the branch had at `tip`, or at least these origins, if it can be had."""
        yield

    def before_checkout(self, commit: str) -> None:
        """Get what a checkout of this commit needs besides git's objects."""

    def unpack_start(self, parcel: Path) -> None:
        super().unpack_start(parcel)
        self._mark_start_of_git()
        GitUnpacker(self, parcel).write_states(Directory(self, self._git_files))

    def unpack_saved(self, parcel: Path, checkpoint: str | None) -> list[str]:
        state, notes = self.state(checkpoint or START), GitUnpacker(self, parcel).notes
        checked_out = {state.head_ref: state.head} if state.head_ref and state.head else {}
        for ref, commit in (notes.branches | checked_out).items():
            if ref != self.own_ref:
                self.worktree.add_branch(ref, commit)
        self._share_install_records()
        warnings = super().unpack_saved(parcel, checkpoint)
        index.mend_cached_trees(self.worktree.git)
        if not self.reflogs.stashes(self.site.plan).issuperset(notes.stashes):
            warnings.append("what `git stash` held did not come along, as no checkpoint has it")
        return warnings

    def clean_up(self) -> None:
        if self.has_arrived and self._link_file.exists():
            succession.remove_earlier(self.worktree, self._earlier_sites)
        super().clean_up()

    @property
    def _earlier_sites(self) -> list[str]:
        return [linking.site_name(self.site.plan, moves) for moves in range(self._moves)]

    def _receive_objects(self, parcel: Path, commits: set[str]) -> None:
        repository = self.worktree.repository
        for pack in parcel.glob(f"{OBJECTS}-*.pack"):
            packs.unpack(repository.git, pack)
        large_files.add(repository.git, parcel / LARGE)
        tip = repository.tip(self.branch_as_seen)
        if not history.has_all_of_each(repository.git, commits, but=[tip] if tip else []):
            raise PlanyardError(
                f"{self.resource.source} no longer has the commits that the plan's work builds on, as its branch"
                f" {self.link.branch!r} was rewritten or deleted after the plan was last saved",
                hint=f"push the commit {self.link.origin[:12]} there under any name, from a clone that has it;"
                " or bring the plan's own host back",
            )
        # A ref that outlived its objects in a power cut would break the whole repository.
        disk.flush_file_system(repository.objects)

    def _share_install_records(self) -> None:
        """Note under each baseline the install that the start has."""
        for baseline in self.records.glob("*.git-base"):
            for record in self.records.glob(f"{START}.install*"):
                disk.write(record.with_stem(baseline.stem), record.read_bytes())
