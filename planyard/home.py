"""Says where a yard keeps its files."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from planyard.errors import BadConfig

# A socket's address holds 104 bytes on macOS, and its own name needs some of them.
_LONGEST_SOCKET_FOLDER = 88

# The suffix of what in the trash could not be purged.
SET_ASIDE = ".failed"


@dataclass(frozen=True)
class Home:
    """The folder that `PLANYARD_HOME` names."""

    path: Path

    @classmethod
    def locate(cls) -> "Home":
        """Return the home that `PLANYARD_HOME` names, or else the one in the user's state folder."""
        if not (named := os.environ.get("PLANYARD_HOME")):
            from platformdirs import user_state_dir

            named = user_state_dir("planyard")
        return cls(Path(named).expanduser().resolve())

    @property
    def config(self) -> Path:
        named = os.environ.get("PLANYARD_CONFIG")
        return Path(named).expanduser().absolute() if named else self.path / "planyard.toml"

    @property
    def database(self) -> Path:
        return self.path / "state" / "planyard.db"

    @property
    def host_file(self) -> Path:
        """Return the file in which a fleet's host keeps its name and a key. A local yard has none."""
        return self.path / "state" / "host"

    @property
    def store(self) -> Path:
        """Return the folder in which a fleet's host remembers what the store has."""
        return self.path / "state" / "store"

    @property
    def store_link(self) -> Path:
        """Return the link to the fleet's part of a store that is a folder, by which confinement knows to hide that."""
        return self.store / "folder"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def locks(self) -> Path:
        return self.path / "locks"

    @property
    def bases(self) -> Path:
        """Return the folder of the content that the plans on one source share."""
        return self.path / "bases"

    @property
    def plans(self) -> Path:
        return self.path / "plans"

    def plan_around(self, folder: str | Path = ".") -> str | None:
        """Return the id of the plan in whose sandboxes a folder lies, going by its path alone."""
        try:
            parts = Path(os.path.realpath(folder)).relative_to(os.path.realpath(self.plans)).parts
        except (ValueError, FileNotFoundError):  # it lies elsewhere, or the working directory has been removed
            return None
        return parts[0] if parts[1:2] == ("sandboxes",) else None

    @property
    def landed(self) -> Path:
        """Return the folder that keeps what applied plans changed, for `revert` and `diff`."""
        return self.path / "landed"

    @property
    def pool(self) -> Path:
        """Return the folder of the checkouts that wait for the next plan on their repository."""
        return self.path / "pool"

    @property
    def installs(self) -> Path:
        """Return the folder of the results of `install`, which plans and gates get copies of."""
        return self.path / "installs"

    @property
    def copies(self) -> Path:
        """Return the folder of the records and dumps of the database copies that scratch copies are cloned from."""
        return self.path / "copies"

    @property
    def checkouts(self) -> Path:
        """Return the folder of the caches and temporary files of confined `after_apply` commands."""
        return self.path / "checkouts"

    @property
    def trash(self) -> Path:
        """Return the folder that holds what has been cleaned up, until its disk is freed."""
        return self.path / "trash"

    def in_trash(self, *, failed_too: bool = False) -> list[Path]:
        """List what waits to be purged. With `failed_too`, also list what could not be purged before."""
        entries = self.trash.iterdir() if self.trash.exists() else ()
        return [entry for entry in entries if failed_too or entry.suffix != SET_ASIDE]

    @property
    def mirrors(self) -> Path:
        """Return the folder of the copies of git remotes."""
        return self.path / "mirrors"

    def plan_lock(self, plan: str) -> Path:
        return self.locks / f"plan-{plan}"

    def commands(self, plan: str) -> Path:
        """Return the folder that registers the commands that run in a plan."""
        return self.plans / plan / "commands"

    @property
    def run(self) -> Path:
        """Return the folder of the sockets.

        It is under /tmp when the home's own path is too long for a socket's address.
        """
        inside = self.path / "run"
        if len(os.fsencode(inside)) <= _LONGEST_SOCKET_FOLDER:
            return inside
        digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        return Path(f"/tmp/planyard-{os.geteuid()}-{digest}")  # noqa: S108 - `prepare` checks who owns it

    @property
    def api_socket(self) -> Path:
        return self.run / "api.sock"

    @property
    def plan_socket(self) -> Path:
        """Return the socket for confined commands, which has a folder to itself."""
        return self.run / "plans" / "api.sock"

    @property
    def redis_socket(self) -> Path:
        return self.run / "redis.sock"

    def prepare(self) -> None:
        """Make the yard's folders, for their owner alone."""
        self.path.mkdir(parents=True, exist_ok=True)
        for folder in (
            self.database.parent,
            self.logs,
            self.locks,
            self.bases,
            self.plans,
            self.landed,
            self.mirrors,
            self.pool,
            self.installs,
            self.copies,
            self.trash,
            self.run,
        ):
            folder.mkdir(mode=0o700, exist_ok=True)
        found = self.run.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise BadConfig(
                f"{self.run} is not a private folder of yours, so the yard's sockets would not be safe there",
                hint="remove it, or set PLANYARD_HOME to another folder",
            )
