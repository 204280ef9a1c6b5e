"""Handles PLAN_APPROVAL_REQUESTED."""

from dataclasses import replace

from planyard.errors import NotAsReviewed
from planyard.events.approvals import Approval
from planyard.events.outcomes import PlanApproved
from planyard.events.requests import ApprovalRequested
from planyard.events.values import Checkpoint
from planyard.jobs.job import Job
from planyard.landing.approval import Approvals
from planyard.landing.reviewed import check_nothing_dropped
from planyard.plans.store.tables import now
from planyard.plans.transitions import baseline_at
from planyard.sandbox.capabilities import Nameable
from planyard.sandbox.manager import SandboxManager
from planyard.sandbox.parallel import each


def approve(job: Job, request: ApprovalRequested) -> PlanApproved:
    """Approve the work of a checkpoint, which is a new one of the present unless the request names one."""
    plan, approvals, saved = job.plan, Approvals(job), None
    if named := request.checkpoint or request.expect:
        checkpoint = plan.checkpoint(named).id
        with job.work.database.reading() as connection:
            baseline = baseline_at(connection, plan, checkpoint)
    else:
        check_nothing_dropped(plan, "approve")
        checkpoint, baseline = plan.next_checkpoint, plan.base
        job.sandboxes.checkpoint_all(checkpoint)
        saved = Checkpoint(id=checkpoint, name=None, created_at=now())
    if request.expect:
        if baseline != plan.base:
            raise NotAsReviewed(f"a refresh lies between the checkpoint {checkpoint} and now", hint="review it again")
        job.sandboxes.freeze_all(checkpoint)
    # Approval is of what reaches the sources, so a child's work is read as it would go there.
    landing = SandboxManager(replace(job.sandboxes.site, baseline=baseline), plan.resources).applicable
    work = each([one for one in landing if isinstance(one, Nameable)], lambda one: one.name_of_work(checkpoint))
    return PlanApproved(
        approval=Approval(checkpoint=checkpoint, by=request.approver or "", at=now(), work=work),
        saved=saved,
        needs_approval=approvals.is_needed(plan),
    )
