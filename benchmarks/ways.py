"""The ways of doing the same steps: with planyard, by hand, and with jj. Each has a source of its own."""

import os
import shlex
import subprocess
import time
from itertools import count
from types import SimpleNamespace

from benchmarks.work import append, sh
from planyard.home import Home

_serial = count()


class Way:
    """`open` gives a task, which has a `path`. `setup` is a command that runs in it, and makes only ignored files."""

    setup = None

    def __init__(self, source):
        self.source = source

    def move_branch(self, name):
        append(self.source / name)
        commit = "$(git commit-tree -p HEAD -m Theirs $(git write-tree))"
        sh(f"git update-index {shlex.quote(name)}; git update-ref HEAD {commit}", self.source)

    def forget_checkpoints(self, task):
        """So that one commit lands."""

    def remove(self, task):
        """What follows an apply."""

    def finish(self):
        """Wait for any work in the background."""

    def _task(self):
        name = f"task-{next(_serial)}"
        return SimpleNamespace(name=name, path=self.source.with_name(name))


class Planyard(Way):
    def __init__(self, source, yard, home, strategy="git_worktree"):
        super().__init__(source)
        self._yard, self._home, self._strategy = yard, Home(home), strategy
        self._applied = []

    def open(self):
        plan = self._yard.open({"code": self.source}, strategies={"code": self._strategy})
        return SimpleNamespace(plan=plan, path=plan["code"].path)

    def checkpoint(self, task):
        task.saved = task.plan.checkpoint()

    def rollback(self, task):
        task.plan.rollback(task.saved)

    def apply(self, task):
        task.plan.apply()

    def apply_all(self, tasks):
        self._yard.apply([task.plan for task in tasks])

    def remove(self, task):
        self._applied.append(task.plan)

    def finish(self):
        while self._applied:
            (plan := self._applied.pop()).wait()
            assert plan.data["cleanup"] == "done", plan.data
        while os.listdir(self._home.trash):  # noqa: PTH208
            time.sleep(0.01)

    def empty_the_pool(self):
        self._yard.gc(everything=True)


class Git(Way):
    def open(self):
        task = self._task()
        sh(f"git worktree add -q -b {task.name} ../{task.name}", self.source)
        task.commits = 0
        if self.setup:
            sh(self.setup, task.path)
        return task

    def checkpoint(self, task):
        sh("git add -A; git commit -qm Checkpoint", task.path)
        task.commits += 1

    def rollback(self, task):
        # With -x, setup would have to run again.
        sh(f"git reset -q --hard; git clean -qfd{'' if self.setup else 'x'}", task.path)

    def forget_checkpoints(self, task):
        sh(f"git reset -q --soft HEAD~{task.commits}", task.path)

    def apply(self, task):
        merge = f"git -C ../{self.source.name} merge -q --ff-only {task.name}"
        sh(f"git add -A; git commit -qm Work; git rebase -q main; {merge}", task.path)

    def apply_all(self, tasks):
        merge = f"flock ../lock git -C ../{self.source.name} merge -q --no-edit"
        running = [
            subprocess.Popen(["sh", "-ec", f"git add -A; git commit -qm Work; {merge} {task.name}"], cwd=task.path)
            for task in tasks
        ]
        assert not any([process.wait() for process in running])  # noqa: C419 - all are waited for

    def remove(self, task):
        sh(f"git worktree remove ../{task.name}; git branch -qd {task.name}", self.source)


class Copy(Way):
    def open(self):
        task = self._task()
        sh(f"cp -a . ../{task.name}", self.source)
        return task

    def apply(self, task):
        sh(f"rsync -a --delete ../{task.name}/ .", self.source)

    def remove(self, task):
        sh(f"rm -rf ../{task.name}", self.source)


class Jj(Way):
    """A workspace for each task."""

    def __init__(self, source, program):
        super().__init__(source)
        self._jj = f"{shlex.quote(program)} --quiet --config user.name=Test --config user.email=test@example.com"
        self._run("jj git init --colocate", source)

    def open(self):
        task = self._task()
        self._run(f"jj workspace add -r main ../{task.name}", self.source)
        return task

    def checkpoint(self, task):
        self._run("jj commit -m Checkpoint", task.path)

    def rollback(self, task):
        self._run("jj restore", task.path)

    def move_branch(self, name):
        append(self.source / name)
        self._run("jj commit -m Theirs; jj --ignore-working-copy bookmark set main -r @-", self.source)

    def apply(self, task):
        self._run("jj describe -m Work; jj --ignore-working-copy rebase -d main", task.path)
        self._run(f"jj --ignore-working-copy bookmark set main -r {task.name}@; jj new main", self.source)

    def remove(self, task):
        self._run(f"jj --ignore-working-copy workspace forget {task.name}; rm -rf ../{task.name}", self.source)

    def _run(self, script, folder):
        sh(script.replace("jj ", f"{self._jj} "), folder)
