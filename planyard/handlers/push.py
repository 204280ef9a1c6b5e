"""Handles PLAN_PUSH_REQUESTED."""

from pathlib import Path

from planyard.config import plain_name
from planyard.errors import BadRequest
from planyard.events.outcomes import PlanPushed
from planyard.events.requests import PushRequested
from planyard.jobs.configured import Configured
from planyard.jobs.job import Job
from planyard.landing.reviewed import expected_checkpoint
from planyard.sandbox import pushing
from planyard.sandbox.git.plumbing.network import without_credentials


def push(job: Job, request: PushRequested) -> PlanPushed:
    """Publish the git work for review. The plan stays open."""
    configured, remotes = Configured(job.config), set[str]()

    def check(url: str, repository: Path, branch: str) -> None:
        _refuse_configured_branch(configured, url, repository, branch)
        remotes.add(without_credentials(url))
        job.note_wait(f"a worker to finish its push, which needs {' and '.join(sorted(remotes))}", lasting=True)

    expected = expected_checkpoint(job, job.plan, job.sandboxes, request.expect, command="push")
    message = job.plan.commit_message(request.message)
    pushed = pushing.push_all(job.sandboxes, request.remote, request.branch, message, check, expected=expected)
    return PlanPushed(pushed=pushed)


def _refuse_configured_branch(configured: Configured, url: str, repository: Path, branch: str) -> None:
    if name := plain_name(configured.naming_branch(url, repository, branch) or ""):
        raise BadRequest(
            f"{branch} is the branch of {name!r} in the config, and a push to it would skip the gate and the review",
            hint=f"name another with --branch, or apply a plan that was opened with `-r {name}`",
        )
