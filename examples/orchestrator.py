#!/usr/bin/env python3
"""Land twenty agents' work on one git repository, and send conflicts back for another try.

    python orchestrator.py REPOSITORY

It adds commits to the repository, so give it a throwaway one. The agents are scripted stand-ins, not models:
put yours in `work` and `settle`.
"""

import asyncio
import sys
from pathlib import Path

from planyard import AsyncPlan, AsyncYard, Conflict

AGENTS = 20
TRIES = 5


async def work(sandbox: Path, number: int) -> None:
    """Each writes a file of its own. Every seventh also adds to a file that they share, and so they conflict."""
    (sandbox / f"feature_{number}.py").write_text(f"NUMBER = {number}\n")
    if number % 7 == 0:
        with (sandbox / "CHANGES").open("a") as changes:
            changes.write(f"Add feature {number}\n")


async def settle(sandbox: Path, paths: list[str]) -> None:
    """Keep both sides of each conflict."""
    for path in paths:
        lines = (sandbox / path).read_text().splitlines(keepends=True)
        (sandbox / path).write_text("".join(line for line in lines if not line.startswith(("<<<", "===", ">>>"))))


async def start(yard: AsyncYard, repository: str, number: int) -> AsyncPlan:
    plan = await yard.open({"code": repository}, title=f"Add feature {number}")
    await work(plan["code"].path, number)
    return plan


async def send_back(plan: AsyncPlan) -> None:
    try:
        await plan.refresh()
    except Conflict as conflict:
        paths = [each["path"] for each in conflict.conflicts]
        print(f"{plan.title}: settling {', '.join(paths)}")
        await settle(plan["code"].path, paths)


async def main(repository: str) -> int:
    yard = AsyncYard()
    plans = waiting = await asyncio.gather(*(start(yard, repository, number) for number in range(AGENTS)))
    for _ in range(TRIES):
        # Requested together, they land as a batch.
        waiting = [plan for plan in await yard.apply(waiting) if isinstance(plan.error, Conflict)]
        await asyncio.gather(*map(send_back, waiting))
    left = [plan for plan in plans if plan.state != "applied"]
    for plan in left:
        print(f"{plan.title}: left {plan.state} as {plan.id}: {plan.error}")
    print(f"{len(plans) - len(left)} of {len(plans)} landed")
    return 1 if left else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
