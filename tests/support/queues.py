"""Plans that wait in line on one branch, and a gate that a test can hold up."""

import json

from tests.support.repos import git
from tests.support.trees import write
from tests.support.yards import eventually, sandbox


def gated(yard, repo, gate, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"source": str(repo), "gate": gate, **settings}.items()]
    yard.configure("\n".join(["[resources.code]", *lines]))


def opened(yard, repo, *changes):
    """A plan for each set of files."""
    plans = [yard.wait(asked)["plan"] for asked in [yard.ask_open(code=repo) for _ in changes]]
    for plan, files in zip(plans, changes, strict=True):
        write(sandbox(plan, "code"), files)
    return plans


def ask_together(yard, plans):
    """All are in line before the first is taken up: a plan that changes nothing holds its head meanwhile."""
    doorstop = yard.open(code=plans[0]["sandboxes"]["code"]["source"])
    yard.rig({f"journal:{doorstop['id']}": "hold"})
    yard.ask(doorstop, "apply")
    yard.reached(f"journal:{doorstop['id']}")
    return [yard.ask(plan, "apply") for plan in plans]


def apply_together(yard, plans):
    """Each one's error code, or None."""
    asked = ask_together(yard, plans)
    yard.rig({})
    return endings(yard, asked)


def endings(yard, asked):
    return [(error := yard.wait(each)["error"]) and error["code"] for each in asked]


def landed(repo):
    """The plans on the branch, oldest first."""
    return git(repo, "log", "--reverse", "--format=%(trailers:key=Planyard-Plan,valueonly)").split()


def moves(repo):
    """How often planyard has moved the branch."""
    return git(repo, "reflog", "--format=%gs", "main").count("planyard:")


class Turnstile:
    """`command` notes each run, and waits while the turnstile is shut."""

    def __init__(self, folder):
        self._runs, self._shut = folder / "runs", folder / "shut"
        self._runs.touch()
        self.command = f"echo $$ >> '{self._runs}'; while test -e '{self._shut}'; do sleep 0.02; done"

    @property
    def runs(self):
        return [int(pid) for pid in self._runs.read_text().split()]

    def shut(self):
        self._shut.touch()

    def open(self):
        self._shut.unlink()

    def reached(self, count=1):
        """The process of that run."""
        return eventually(lambda: self.runs[count - 1 :])[0]
