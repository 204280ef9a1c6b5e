"""Finds the config's entries for the repository that a plan lands in or pushes to, however either is spelt."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from planyard import sources
from planyard.config import Config, ResourceSettings
from planyard.drivers import registry
from planyard.events.values import Resource
from planyard.plans.records import Plan
from planyard.sandbox.git.plumbing import addresses, discovery, network, refs
from planyard.sandbox.git.plumbing.addresses import Location
from planyard.sandbox.git.plumbing.runner import Git, GitFailed

# It says whether an entry protects its source in some way.
Guard = Callable[[ResourceSettings], bool]


def has_gate(settings: ResourceSettings) -> bool:
    return bool(settings.gate)


class Configured:
    """The config's resources, looked up by where they lead. It remembers what it has asked git.

    `gated` are the entries that have a gate, or else those that have another `guard`, such as approval.
    """

    def __init__(self, config: Config, guard: Guard = has_gate) -> None:
        self.config = config
        self.gated = {name: settings for name, settings in config.resources.items() if guard(settings)}
        self.branches = {_branch(settings) for settings in self.gated.values()}
        self.locate = cache(addresses.locate)
        self._published_at = cache(self._find_publication)

    def git_directory(self, source: str) -> Path | None:
        """Return the shared git directory of a source that is a repository on this host."""
        return self.locate(source).git_directory if _may_be_git(source) else None

    def entries_of(self, plan: Plan) -> dict[str, str | None]:
        """Return, for each of a plan's resources, the config entry that `governing` names."""
        return {each.name: self.governing(each, plan.sandboxes[each.name].branch) for each in plan.resources}

    def gated_resources(self, plan: Plan) -> set[str]:
        """Name those of a plan's resources that have a gate."""
        return {name for name, entry in self.entries_of(plan).items() if entry in self.gated}

    def gating(self, repository: Path, branch: str | None) -> str | None:
        """Name the entry, if there is one, whose gate judges what lands on a branch of a repository on this host."""
        entry = self.governing(
            Resource(name="", source=str(repository), strategy=registry.for_folder(with_branches=True)), branch
        )
        return entry if entry in self.gated else None

    def governing(self, resource: Resource, branch: str | None) -> str | None:
        """Name the entry whose commands judge what a resource lands on a branch.

        That is the entry that the resource was opened by, unless choosing it would avoid another's gate.
        """
        usual = self.config.settings_for(resource.source, resource.configured_as)
        own = next((name for name, each in self.config.resources.items() if each is usual), None)
        is_named = bool(self.config.naming(resource.source))
        if not resource.apply:
            return own
        same = [name for name, each in self.gated.items() if name == own or self._is_same(each, resource)]
        of_branch = [name for name in same if branch and _branch(self.gated[name]) == branch]
        if own and is_named and branch and _branch(self.config.resources[own]) == branch:
            # An entry that names this branch exempts it from any gate that is for the whole repository.
            return of_branch[0] if of_branch and own not in of_branch else own
        of_any_branch = [name for name in same if not self.gated[name].branch]
        ranked = [*of_branch, *(name for name in same if name == own), *of_any_branch]
        if not ranked and not (is_named and branch):
            ranked = same or [name for name, each in self.gated.items() if self._follows(each, resource, branch)]
        return next(iter(ranked), own)

    def naming_branch(self, url: str, repository: Path, branch: str) -> str | None:
        """Name the entry, if there is one, whose own branch would be moved by this push from `repository`."""
        named = {name: each for name, each in self.config.resources.items() if each.branch}
        target = addresses.locate(url, repository) if named else None
        for name, each in named.items():
            places = [(self.locate(each.source), _branch(each)), *self._published_at(each)]
            # A server's disk may ignore case.
            if target and any(there.casefold() == branch.casefold() and at.is_same(target) for at, there in places):
                return name
        return None

    def _is_same(self, settings: ResourceSettings, resource: Resource) -> bool:
        if sources.identity(settings.source) == sources.identity(resource.source):
            return True
        one, other = sources.path_of(settings.source), sources.path_of(resource.source)
        if one and other and discovery.relative(one, other) == Path():  # by a hard link or a second mount
            return True
        if not (_may_be_git(settings.source) and _may_be_git(resource.source)):
            return False
        return self.locate(settings.source).is_same(self.locate(resource.source))

    def _follows(self, settings: ResourceSettings, resource: Resource, branch: str | None) -> bool:
        """Say whether the entry is a clone, whose branch follows the one that the resource lands on."""
        places = self._published_at(settings) if branch else []
        return any(there == branch and at.is_same(self.locate(resource.source)) for at, there in places)

    def _find_publication(self, settings: ResourceSettings) -> list[tuple[Location, str]]:
        """List the remote that a local repository's branch follows, or else `origin`, with the branch's name there."""
        if not (common := self.git_directory(settings.source)):
            return []
        git = Git(sources.path_of(settings.source) or common)
        try:
            branch = _branch(settings) or refs.current_branch(git)
            remote, there = network.upstream(git, branch) or ("origin", branch)
            found = [network.url_of(git, remote, pushing=pushing) for pushing in (False, True)]
        except GitFailed:  # it has no such remote, or git will not use it, so nothing follows that remote
            return []
        return [(addresses.locate(url, git.folder), there) for url in dict.fromkeys(found)]


def _branch(settings: ResourceSettings) -> str:
    return (settings.branch or "").removeprefix("refs/heads/")


def _may_be_git(source: str) -> bool:
    # Git may know a URL that planyard does not.
    return driver.may_be_repository if (driver := registry.driver_of(source)) else True
