"""Decides the gates' verdict on a batch: how many of its plans may land, and which one is to blame for the rest."""

from dataclasses import dataclass, field

from planyard.errors import GateFailed, PlanyardError, SourceBroken
from planyard.jobs.steps import Failure
from planyard.landing.batch import Batch
from planyard.landing.gates import Gates
from planyard.landing.rehearsal import Refused, TooManyDatabases, way_out

_ASSUMED = "the source alone passed a few plans ago and was not gated again, so the gate itself may have broken since"


@dataclass(frozen=True)
class Verdict:
    """A decision that the first `passing` plans of a batch may land. It is void once the batch is stacked anew.

    `refusals` has the failure of the plan behind them, which is reported only if all of them do land.
    """

    passing: int
    refusals: dict[str, PlanyardError] = field(default_factory=dict)


def decide(batch: Batch, gates: Gates) -> Verdict:
    """Run the gates until it is known which plans may land. Raises if the leader may not."""
    size = len(batch.plans)
    if not (batch.changes_anything() or gates.migrate):
        return Verdict(size)
    batch.rehearse()  # so that a conflict is found before a gate's time is spent
    failures: dict[int, Failure] = {}

    def passes(count: int) -> bool:
        if failure := gates.run(batch, count):
            failures[count] = failure
        return not failure

    good = gates.findings.pace.count_passing(size, passes)
    if good == size:
        gates.findings.learn(good, then_bad=False)
        return Verdict(good)
    return _on_failure(batch, gates, good, failures[good + 1])


def _on_failure(batch: Batch, gates: Gates, good: int, failure: Failure) -> Verdict:
    """Find what is to blame, given that the first `good` plans pass, if there are any, and fail with the next."""
    suspect = batch.plans[good]
    if good and isinstance(failure.error, TooManyDatabases):  # it may land in the next batch, which it will lead
        return Verdict(good)
    # Plans that have passed the same gates show that the sources are sound, with no run on those alone.
    are_sound = good > 0 and gates.are_same(batch, good, good + 1)
    # So does an earlier leader's pass, unless an install or a setup failed: those often depend on a network.
    is_assumed = not are_sound and failure.step == "gate" and gates.have_passed_without_plans(batch)
    if not (are_sound or is_assumed) and gates.fail_without_plans(batch, good + 1):
        if good:
            return Verdict(good)
        # Any one plan may be the one that mends the source, so each is tried alone.
        gates.findings.note_broken(batch)
        raise _blame_source(failure, suspect)
    gates.findings.learn(good, then_bad=True)
    blame = _blame_plan(failure, suspect)
    if is_assumed:
        blame.hint = f"{blame.hint}; {_ASSUMED}"
    if not good:
        raise blame
    return Verdict(good, {suspect: blame})


def _blame_plan(failure: Failure, plan: str) -> PlanyardError:
    if error := failure.error:
        return Refused(error.message, hint=error.hint or way_out(plan), resource=failure.resource)
    hint = f"`planyard logs {plan}` has the output; `planyard refresh {plan}` brings in what has landed since"
    return GateFailed(_describe(failure), hint=hint, resource=failure.resource)


def _blame_source(failure: Failure, plan: str) -> PlanyardError:
    if error := failure.error:
        hint = (
            f"`planyard logs {plan}` has the output; mend the command in the config, the database,"
            " or the migrations in this plan or another, and apply again"
        )
        return Refused(
            f"with or without this plan, {error.message}", hint=error.hint or hint, resource=failure.resource
        )
    return SourceBroken(
        f"the source is broken, with or without this plan: {_describe(failure)}",
        hint=f"`planyard logs {plan}` has the output; apply a plan that mends the source, then this one again",
        resource=failure.resource,
    )


def _describe(failure: Failure) -> str:
    purpose = "" if failure.step == "gate" else " for the gate"
    return f"the {failure.step} of {failure.resource!r}{purpose} {failure.ran.ending}"
