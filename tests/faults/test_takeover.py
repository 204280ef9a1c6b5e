"""A sample of `python -m tests.sweep.takeover`, on one fleet."""

import pytest

from tests.support.postgres import postgres  # noqa: F401
from tests.sweep.takeover_cases import SENDING, Case, Run, TakeoverFleet

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):  # noqa: F811
    with TakeoverFleet(tmp_path_factory.mktemp("takeover"), postgres, hosts="ab") as running:
        yield running


def test_an_apply_whose_attempt_the_store_cannot_take_fails_with_nothing_changed(fleet):
    run = Run(fleet, Case("forward", "", ""), fleet.root / "store-away")
    plan, store = run.plan_with_work(0, "a"), fleet.root / "store"
    fleet.hold("a", "before sending the attempt")
    asked = fleet.ask(plan, "apply")
    fleet.held_at("a", "before sending the attempt")
    away = store.rename(fleet.root / "away")
    store.touch()
    fleet.hold("a")
    try:
        assert "store" in fleet.wait(asked)["error"]["message"]
    finally:
        store.unlink()
        away.rename(store)
    run.check_sources(0)
    assert fleet.plan(plan)["state"] == "open"


def test_a_host_that_was_paused_in_a_push_changes_no_source_after_another_has_undone_its_apply(fleet):
    fleet.run(Case("refused", "paused", SENDING))


def test_a_batch_whose_host_is_lost_between_its_two_sources_lands_whole(fleet):
    fleet.run(Case("batch", "lost", "before merge"))
