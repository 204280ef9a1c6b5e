"""A model of the line, which counts the runs of the gate that each pattern of bad plans takes."""

import random

import pytest

from planyard.landing.collect import LARGEST_BATCH
from planyard.landing.pace import Pace
from planyard.plans.queue.findings import VOUCHED_FOR


def gated(pattern):
    """Return how many plans each run of the gate had, for plans that wait at once and of which each "x" is bad."""
    pace, runs, vouched_for = Pace(), [], 0
    while pattern:
        batch = pattern[: min(pace.largest_batch or LARGEST_BATCH, LARGEST_BATCH)]

        def passes(count, batch=batch):
            runs.append(count)
            return "x" not in batch[:count]

        good = pace.count_passing(len(batch), passes)
        assert good == len(batch.partition("x")[0])
        if good:  # what lands has passed, and the last plan of it and the one refused take two of the places
            vouched_for = VOUCHED_FOR - 2 if pace.bad else 0
        elif vouched_for:
            vouched_for -= 1
        else:  # a leader that fails alone is blamed only if the bare source passes
            runs.append(0)
            vouched_for = VOUCHED_FOR - 1
        then_bad = good < len(batch)
        pace, pattern = pace.after(good, then_bad=then_bad), pattern[good + then_bad :]
    return runs


def at_random(share, size, seed):
    dice = random.Random(seed)
    return "".join("x" if dice.random() < share else "." for _ in range(size))


def test_good_plans_share_one_run_and_one_bad_plan_in_fifty_takes_eight():
    assert gated("." * 50) == [50]
    assert max(len(gated("." * place + "x" + "." * (49 - place))) for place in range(50)) == 8


@pytest.mark.parametrize("period", ["...x", "..x.", ".x..", "x..."])
def test_every_fourth_bad_takes_little_more_than_a_run_for_each_plan(period):
    assert len(gated(period * 8)) <= 38


@pytest.mark.parametrize("size", [32, 200])
def test_no_pattern_takes_much_more_than_a_run_for_each_plan(size):
    half = size // 2
    patterns = [(period * size)[:size] for period in ("x", ".x", "x.", "..x", ".xx", "." * 20 + "x" * 5)]
    patterns += ["x" * half + "." * half, "." * half + "x" * half]
    patterns += [at_random(share, size, seed) for share in (0.1, 0.3, 0.5, 0.7, 0.9) for seed in range(20)]
    # The first two bad plans are found by halving.
    assert max(len(gated(pattern)) for pattern in patterns) <= 1.2 * size + 10


def test_a_random_tenth_of_bad_plans_takes_far_fewer_runs_than_there_are_plans():
    assert sum(len(gated(at_random(0.1, 200, seed))) for seed in range(20)) <= 0.6 * 200 * 20


def test_batches_grow_back_once_plans_are_good_again():
    bad, runs = gated("x" * 32), gated("x" * 32 + "." * 1000)
    assert (len(runs) - len(bad) <= 25, runs[-3:-1]) == (True, [LARGEST_BATCH] * 2)
