"""Defines the tools that land, publish or discard a plan's work."""

from typing import Annotated

from pydantic import Field

from planyard.mcp import results
from planyard.mcp.tools.shared import PlanId, ToolGroup

Expect = Annotated[str | None, Field(description="Refuse if the sandboxes differ from this checkpoint.")]


class Landing(ToolGroup):
    """The tools that land, publish or discard a plan's work."""

    async def dry_run(self, plan: PlanId, expect: Expect = None) -> results.Forecast:
        """Find the conflicts that apply_plan would meet now, or else how much it would change.

        Nothing changes, and no gate runs.
        """
        found = await self._yard.get(plan)
        return results.Forecast(
            would_change=results.shortened(await found.dry_run(expect=expect)), warnings=found.warnings
        )

    async def apply_plan(
        self,
        plan: PlanId,
        *,
        message: Annotated[str | None, Field(description="The commit message.")] = None,
        expect: Expect = None,
        stop: Annotated[bool, Field(description="First end commands that planyard runs in the plan.")] = False,
    ) -> results.Plan:
        """Land a plan's changes on the real sources, all or none, once the gates pass. Its sandboxes are then removed.

        If it is refused, the plan stays open with its work. A child lands in its parent instead, while that is open.
        """
        found = await self._yard.get(plan)
        await found.apply(message, expect=expect, stop=stop)
        return results.Plan.of(found)

    async def push_plan(
        self,
        plan: PlanId,
        *,
        branch: Annotated[str | None, Field(description="The branch to publish on, if not the plan's own.")] = None,
        remote: Annotated[str | None, Field(description="The git remote, if not the usual one.")] = None,
        message: Annotated[str | None, Field(description="The commit message for uncommitted work.")] = None,
        expect: Expect = None,
    ) -> results.Published:
        """Publish a plan's git work on a branch of a remote, for people to review. The plan stays open.

        Folders and databases are not published, and no gate runs.
        """
        found = await self._yard.get(plan)
        pushed = await found.push(branch=branch, remote=remote, message=message, expect=expect)
        return results.Published(pushed=pushed, warnings=found.warnings)

    async def cancel_plan(self, plan: PlanId, reason: str | None = None) -> results.Plan:
        """Discard a plan's work and remove its sandboxes. This cannot be undone. The sources are not touched.

        Its children are cancelled too.
        """
        found = await self._yard.get(plan)
        await found.cancel(reason=reason)
        return results.Plan.of(found)
