"""Fifty plans on git, a folder and SQLite land through a 2 s gate, against the last commit that batched only git.

Run as `python -m benchmarks.batches`, in a whole clone.
"""

import argparse
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import tests.conftest  # noqa: F401 - keeps the machine's settings out
from tests.support import releases
from tests.support.queues import Turnstile, endings, landed
from tests.support.repos import make_repo
from tests.support.trees import write
from tests.support.yards import ROOT, RunningYard, sandbox

BASELINE = "f63840d1"


def sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def land(root, code, count):
    """Time the plans from the first request until the last is applied, and until all are cleaned up."""
    root.mkdir()
    repo, data = make_repo(root / "repo", {"app.py": ""}), write(root / "data", {"kept": ""})
    database, turnstile = root / "app.db", Turnstile(root)
    sql(database, "CREATE TABLE notes (id integer PRIMARY KEY, text text)")
    with RunningYard(root / "yard", code=code) as yard:
        yard.patience = 3600
        gate = json.dumps(f"{turnstile.command}; sleep 2")
        yard.configure(f'[resources.code]\nsource = "{repo}"\ngate = {gate}')
        opening = [yard.ask_open(code=repo, data=data, db=f"sqlite:///{database}") for _ in range(count)]
        plans = [yard.wait(asked)["plan"] for asked in opening]
        for number, plan in enumerate(plans):
            for name in ("code", "data"):
                write(sandbox(plan, name), {f"new-{number}": f"{number}\n"})
            copy = plan["sandboxes"]["db"]["url"].removeprefix("sqlite:///")
            sql(copy, f"INSERT INTO notes VALUES ({number}, 'new')")

        began = time.monotonic()
        asked = [yard.ask(plan, "apply") for plan in plans]
        assert endings(yard, asked) == [None] * count
        applied = time.monotonic() - began
        for each in asked:
            yard.wait(each, until="done")
        done = time.monotonic() - began
    found = len(landed(repo)), len(list(data.glob("new-*"))), len(sql(database, "SELECT id FROM notes"))
    assert found == (count,) * 3, found
    return {"gate_runs": len(turnstile.runs), "applied": round(applied, 1), "cleaned_up": round(done, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=50)
    count = parser.parse_args().plans
    with tempfile.TemporaryDirectory() as root:
        now = land(Path(root, "now"), ROOT, count)
        before = land(Path(root, "before"), releases.install("0.2.0", Path(root, "code"), BASELINE), count)
    ratios = {name: round(before[name] / now[name], 1) for name in ("applied", "cleaned_up")}
    print(json.dumps({"plans": count, "now": now, "before": before, "ratios": ratios}))


if __name__ == "__main__":
    main()
