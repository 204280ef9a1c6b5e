"""The demo's story, told by running the real commands on a yard and resources of its own."""

import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from planyard.cli import terminal
from planyard.errors import Conflict, PlanyardError
from planyard.home import Home
from planyard.local.yard import LocalYard

_FILES = {"shop/prices.txt": "tea 3\ncake 4\n", "shop/hours.txt": "9 to 5\n", "assets/banner.txt": "Welcome\n"}
_ALL = "-r shop -r assets -r db=members.db"
_MEMBERS = "CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO members VALUES (1, 'Ada'), (2, 'Bo')"
# Stands in for the sqlite3 command, which a machine may lack.
_SQL = """\
import os, sqlite3, sys
database = sqlite3.connect(os.environ.get("PLANYARD_RESOURCE_DB", "members.db").removeprefix("sqlite:///"))
with database:
    for statement in sys.argv[1:]:
        for row in database.execute(statement):
            print(*row, sep=" | ")
"""


class _Stage:
    """Runs the story's commands, apart from the user's yard and git settings."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.home = Home(root / "yard")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PLANYARD_", "GIT_"))}
        (root / "gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.com\n")
        self._environment = inherited | {
            "PLANYARD_HOME": str(self.home.path),
            "GIT_CONFIG_GLOBAL": str(root / "gitconfig"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_PAGER": "cat",
            # Celery leaves a temporary folder if it is killed.
            "TMPDIR": str(root),
            "PATH": os.pathsep.join([str(root / "bin"), os.environ.get("PATH", os.defpath)]),
        }

    def tell(self, heading: str) -> None:
        terminal.out()
        terminal.out(heading, "cyan", bold=True)

    def do(self, line: str, status: int = 0) -> None:
        terminal.out(f"$ {line}", bold=True)
        argv = shlex.split(line)
        if argv[0] == "planyard":
            argv[:1] = [sys.executable, "-P", "-m", "planyard"]
        ended = subprocess.call(argv, cwd=self._root, env=self._environment, stdin=subprocess.DEVNULL)
        if ended != status:
            hint = "`planyard doctor` checks this machine"
            raise PlanyardError(f"the demo's `{line}` exited with status {ended}, not {status}", hint=hint)


def give() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="planyard-demo-") as folder:
        root = Path(folder).resolve()
        for name, content in _FILES.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(content)
        with closing(sqlite3.connect(root / "members.db")) as database:
            database.executescript(_MEMBERS)
        (root / "bin").mkdir()
        (root / "bin" / "sql").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", _SQL])} "$@"\n')
        (root / "bin" / "sql").chmod(0o700)
        stage = _Stage(root)
        try:
            _story(stage)
        finally:
            LocalYard(stage.home, terminal.note).stop()
    stage.tell("The demo's yard and files are gone. Try your own: planyard run -r . --no-apply -- COMMAND")


def _story(stage: _Stage) -> None:
    stage.tell("1. Three resources: `shop` is a git repository, `assets` a plain folder, `db` a SQLite database.")
    stage.do("git init -q -b main shop")
    stage.do("git -C shop add .")
    stage.do("git -C shop commit -q -m 'Open the shop'")

    stage.tell("2. Two agents each get a plan, with private sandboxes of all three, and set to work.")
    edit = """printf "tea 2\\ncake 4\\n" > prices.txt; echo "Tea sale" > "$PLANYARD_RESOURCE_ASSETS/banner.txt\""""
    stage.do(f"planyard open {_ALL} --id sale --title 'Put tea on sale'")
    stage.do(f"planyard open {_ALL} --id late --title 'Stay open late'")
    stage.do(f"planyard exec sale -- sh -c '{edit}'")
    stage.do("planyard exec sale -- sql 'ALTER TABLE members ADD points' 'UPDATE members SET points = 10'")
    stage.do("planyard exec late -- sh -c 'echo 9 to 9 > hours.txt'")

    stage.tell("3. One saves a checkpoint, wrecks its sandboxes, and rolls back.")
    stage.do("planyard checkpoint sale --name good")
    stage.do("""planyard exec sale -- sh -c 'rm prices.txt "$PLANYARD_RESOURCE_ASSETS/banner.txt"'""")
    stage.do("planyard exec sale -- sql 'DROP TABLE members'")
    stage.do("planyard rollback sale good")
    stage.do("planyard diff sale")

    stage.tell("4. A third agent changes the price of tea too. Then the first two plans land at once.")
    edit = """printf "tea 9\\ncake 4\\n" > prices.txt; echo Posh > "$PLANYARD_RESOURCE_ASSETS/sign.txt\""""
    stage.do(f"planyard run {_ALL} --id posh --title 'Go upmarket' --no-apply -- sh -c '{edit}'")
    stage.do("planyard apply sale late")
    stage.do("git -C shop log --oneline")
    stage.do("sql 'SELECT * FROM members'")

    stage.tell("5. The third now conflicts in `shop`, so nothing changes: `assets` gets no sign.txt either.")
    stage.do("planyard apply posh", Conflict.exit_status)
    stage.do("cat shop/prices.txt")
    stage.do("ls assets")

    stage.tell("6. Cancelling it leaves no worktree, branch or copy behind.")
    stage.do("planyard cancel posh")
    stage.do("git -C shop branch")
    stage.do("planyard list")
