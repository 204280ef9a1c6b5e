"""Moves a plan that has no server to another home, by way of a folder with its parcel."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from planyard.sandbox import arriving
from planyard.sandbox.interface import FROZEN
from tests.support.plans import Plan


def packed(plan, *also, **options):
    """The content of each file in the plan's parcel."""
    checkpoints = [name for name in plan._bases if name and _has(plan, name)]  # noqa: SLF001
    parcel = arriving.pack_plan(plan.manager, [*checkpoints, *also], **options)
    return {name: file.read_bytes() if isinstance(file, Path) else file for name, file in parcel.items()}


def arrived(plan, parcel, snapshot, home=None, **options):
    """The plan as another host makes it from this parcel. That host's home is longer than the last one's."""
    there = Plan(home or f"{plan.site.home.path} next", *plan.resources, plan=plan.site.plan)
    there._bases = dict(plan._bases)  # noqa: SLF001
    baseline = plan.site.baseline if snapshot == FROZEN else plan._bases[snapshot]  # noqa: SLF001
    there.site = replace(plan.site, home=there.site.home, baseline=baseline, moves=plan.site.moves + 1)
    with TemporaryDirectory() as folder:
        for name, content in parcel.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        there.warnings = arriving.unpack_plan(there.manager, Path(folder), snapshot, **options)
    there.warnings += arriving.finish(there.manager)
    return there


def moved(plan, **options):
    """The plan on another host, as it is now."""
    checkpoint = plan.checkpoint()
    return arrived(plan, packed(plan, is_leaving=True), checkpoint, **options)


def _has(plan, name):
    """A fork has only one of its original's checkpoints."""
    return any(plan.site.records.glob(f"*/{name}.*")) or any(plan.site.records.glob(f"**/{name}"))
