"""Fifty plans asked to land at once through a 2 s gate, against gating each in turn by hand.

Run as `python -m benchmarks.gates`.
"""

import json
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support.queues import Turnstile, endings, gated, moves, opened
from tests.support.repos import commit, git, make_repo
from tests.support.yards import RunningYard

PLANS = 50
GATE = "sleep 2; test ! -e bad"


def changes(bad):
    return [{"bad" if number == bad else f"good-{number}": "new\n"} for number in range(PLANS)]


def with_planyard(yard, folder, bad):
    repo, turnstile = folder / "repo", Turnstile(folder)
    make_repo(repo, {"app.py": ""})
    gated(yard, repo, f"{turnstile.command}; {GATE}")
    plans = opened(yard, repo, *changes(bad))
    began = time.monotonic()
    asked = [yard.ask(plan, "apply") for plan in plans]
    for each in asked:
        yard.wait(each, until="done")
    seconds = round(time.monotonic() - began, 1)
    ended = Counter(code or "applied" for code in endings(yard, asked))
    return {"seconds": seconds, "gate_runs": len(turnstile.runs), "moves_of_the_branch": moves(repo), **ended}


def by_hand(repo, bad):
    make_repo(repo, {"app.py": ""})
    began = time.monotonic()
    for files in changes(bad):
        commit(repo, files)
        if subprocess.run(["sh", "-c", GATE], cwd=repo, check=False).returncode:
            git(repo, "reset", "-q", "--hard", "HEAD^")
    return round(time.monotonic() - began, 1)


def main():
    with tempfile.TemporaryDirectory() as root, RunningYard(Path(root, "yard")) as yard:
        hand = by_hand(Path(root, "hand"), bad=None)
        for bad in (None, 0, PLANS // 2, PLANS - 1):
            (folder := Path(root, f"bad-{bad}")).mkdir()
            figures = with_planyard(yard, folder, bad)
            print(
                json.dumps({"bad_plan": bad, **figures, "by_hand": hand, "ratio": round(hand / figures["seconds"], 1)})
            )


if __name__ == "__main__":
    main()
