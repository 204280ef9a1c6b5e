"""PLAN_PUSH_REQUESTED."""

from planyard.errors import BadRequest
from planyard.events.outcomes import PlanPushed
from planyard.events.requests import PushRequested
from planyard.handlers.job import Job


def push(job: Job, request: PushRequested) -> PlanPushed:
    """Publish the git work for review. The plan stays open."""
    pushed = job.sandboxes.push_all(request.remote, request.branch, job.plan.commit_message(request.message))
    if not pushed:
        raise BadRequest("none of its resources is a git repository", hint="review it with `planyard diff`")
    return PlanPushed(pushed=pushed)
