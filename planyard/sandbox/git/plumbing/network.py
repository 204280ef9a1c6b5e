"""Talks to a repository's remotes with no prompt, within a deadline, and with no trace in its refs."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from planyard.errors import BadRequest, PlanyardError, readable
from planyard.sandbox.git.plumbing import lfs
from planyard.sandbox.git.plumbing.objects import resolve
from planyard.sandbox.git.plumbing.runner import Git, GitFailed, verb_of
from planyard.sandbox.git.plumbing.settings import as_variables, matching

LOOK_SECONDS = 60
TRANSFER_SECONDS = 900

# The remote is used under this name, which has no refspec, so that git moves no remote-tracking ref.
ALIAS = "planyard-remote"
_CARRIED = {"proxy", "proxyauthmethod", "receivepack", "uploadpack", "vcs"}
_SETTINGS = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "30", "fetch.writeCommitGraph": "false"}
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
# The answers to its probes show that a quiet server is alive, and they end an ssh whose worker was killed.
_SSH = "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=10 -o ServerAliveCountMax=3"
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")


class RemoteFailed(PlanyardError):
    """A remote could not be reached, or said no."""


class Refused(RemoteFailed):
    """The remote answered, and took nothing."""


def remotes(git: Git) -> list[str]:
    return git.text("remote").splitlines()


def url_of(git: Git, remote: str, *, pushing: bool = False) -> str:
    """Return the address that git fetches from or pushes to for a remote. It may hold a password."""
    return git.text("remote", "get-url", *["--push"] * pushing, "--", remote)


def upstream(git: Git, branch: str) -> tuple[str, str] | None:
    """Return the remote that a branch follows, and the branch's name there."""
    remote, ref = (_setting(git, f"branch.{branch}.{key}") for key in ("remote", "merge"))
    return (remote, ref.removeprefix("refs/heads/")) if ref and remote in remotes(git) else None


def without_credentials(text: str) -> str:
    """Return a text without the user, the password and the query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def unattended(git: Git, settings: dict[str, str]) -> Git:
    """Return a git for talking to a remote, which has these settings and never prompts.

    It inherits none of our locks, since a credential helper's daemon would keep them.
    """
    git = git.using(**_NO_PROMPTS, **_ssh(git), **as_variables(_SETTINGS | settings))
    return replace(git, holds_locks=False, is_remote=True)


class Remote:
    """One of a repository's remotes.

    `git` runs in the repository. What is fetched goes to its object directory, which may be a quarantine.
    """

    def __init__(self, git: Git, name: str, *, pushing: bool = False) -> None:
        if name not in (known := remotes(git)):
            # It is not quoted back unless it looks like a name, since a URL may hold a password.
            named = f"no remote {name!r}" if re.fullmatch(r"[\w./-]+", name) else "no remote of that name"
            raise BadRequest(
                f"{git.folder} has {named}; it has {', '.join(map(repr, known)) or 'none'}",
                hint="name one with --remote, or add one in the source with `git remote add`",
            )
        self.name = name
        self._url = url_of(git, name, pushing=pushing)
        settings = {f"remote.{ALIAS}.url": self._url}
        for entry in matching(git, r"^remote\."):
            key, _, value = os.fsdecode(entry).partition("\n")
            section, _, last = key.rpartition(".")
            if section == f"remote.{name}" and last in _CARRIED:
                settings[f"remote.{ALIAS}.{last}"] = value
        self._git = unattended(git, settings)

    @property
    def url(self) -> str:
        """The remote's address, which may hold a password."""
        return self._url

    def look(self, branch: str) -> tuple[str | None, str | None]:
        """Return the branch's tip on the remote, and the name of the remote's default branch."""
        ref = f"refs/heads/{branch}"
        listed = os.fsdecode(self._run(LOOK_SECONDS, "ls-remote", "--symref", ALIAS, "HEAD", ref).stdout)
        pairs = [line.split("\t") for line in listed.splitlines()]
        tip = next((value for value, name in pairs if name == ref and not value.startswith("ref: ")), None)
        default = next((value for value, name in pairs if name == "HEAD" and value.startswith("ref: ")), None)
        return tip, default and default.removeprefix("ref: refs/heads/")

    def fetch(self, branch: str) -> str | None:
        """Return the branch's tip on the remote, and fetch its objects if they are missing here."""
        tip, _ = self.look(branch)
        if tip and not resolve(self._git, tip)[0]:
            self.download(branch)
            if not resolve(self._git, tip)[0]:
                raise RemoteFailed(f"{branch} was rewritten on {self.name!r} while it was fetched", hint="try again")
        return tip

    def download(self, branch: str) -> None:
        """Fetch a branch's objects. This moves no ref, so a git that is killed leaves no lock file."""
        self.download_commit(f"refs/heads/{branch}")

    def download_commit(self, name: str) -> None:
        """Fetch the objects of a commit, which is given by its id or by a ref's full name."""
        options = ("-q", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules")
        self._run(TRANSFER_SECONDS, "fetch", *options, ALIAS, name)

    def upload_large_files(self, commit: str) -> None:
        """Upload a commit's Git LFS files, as LFS's pre-push hook would if hooks ran."""
        if self._git.succeeds("grep", "-qF", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"):
            lfs.require(self._git, commit)
            if _setting(self._git, "filter.lfs.process") or _setting(self._git, "filter.lfs.clean"):
                self._run(TRANSFER_SECONDS, "lfs", "push", "--", self.name, commit)

    def push(self, commit: str, branch: str, expected: str | None, hooks: Path | None = None) -> None:
        """Move the branch on the remote to `commit`, but only if it is at `expected`, or for None, does not exist."""
        ref = f"refs/heads/{branch}"
        options = ("--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        lease = f"--force-with-lease={ref}:{expected or ''}"
        # The config's hooks go off by name, as a switch for the whole event may also turn off the one in `hooks`.
        command = (*self._git.without_config_hooks(), *(("-c", f"core.hooksPath={hooks}") if hooks else ()), "push")
        done = self._run(TRANSFER_SECONDS, *command, *options, lease, ALIAS, f"{commit}:{ref}", allowed=(0, 1))
        if done.returncode:
            verdicts = [line.split(b"\t")[-1] for line in done.stdout.splitlines() if line.startswith(b"!")]
            kind = Refused if any(b"rejected]" in verdict for verdict in verdicts) else RemoteFailed
            said = self._scrub(readable(b"\n".join([*verdicts, done.stderr]))).strip()[-2000:]
            raise kind(f"{self.name!r} did not take {branch}: {said}", hint="remove the cause, and push again")

    def _run(self, seconds: float, *words: str, allowed: Collection[int] = (0,)) -> subprocess.CompletedProcess[bytes]:
        hint = f"check that `git ls-remote {self.name}` works in the source with no prompt, and try again"
        try:
            # Every status is let through, so that git's words are scrubbed before they are cut short.
            done = replace(self._git, seconds=seconds).attempt(*words, allowed=range(-64, 256))
        except GitFailed as error:
            raise RemoteFailed(f"the remote {self.name!r}: {error.message}", hint=hint) from None
        if done.returncode not in allowed:
            said = self._scrub(readable(done.stderr)).strip()[-2000:] or f"status {done.returncode}"
            raise RemoteFailed(f"the remote {self.name!r}: git {verb_of(words)} failed: {said}", hint=hint)
        return done

    def _scrub(self, text: str) -> str:
        """Remove secrets from what git said. A token may be in a URL as its password, as its user, or in its query."""
        text = without_credentials(text)
        if found := _USER.search(self._url):
            user, _, password = found[0][:-1].partition(":")
            for secret in filter(None, (password, user if self._url.startswith("http") else "")):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text.replace(ALIAS, self.name)


def _setting(git: Git, key: str) -> str:
    return os.fsdecode(git.attempt("config", "--get", key).stdout).removesuffix("\n")


def _ssh(git: Git) -> dict[str, str]:
    """Return the variable that makes ssh run unattended, unless the user has chosen an ssh command.

    Such a command is kept, and has no terminal to ask on.
    """
    chosen = os.environ.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"} or _setting(git, "core.sshCommand")
    return {} if chosen else {"GIT_SSH_COMMAND": _SSH}
