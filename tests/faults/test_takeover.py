"""A sample of `python -m tests.sweep.takeover`. test_store_faults.py has takeovers that need no real processes."""

import pytest

from tests.support.postgres import postgres  # noqa: F401
from tests.sweep.takeover_cases import SENDING, Case, TakeoverFleet

pytestmark = pytest.mark.long


def test_a_host_that_was_paused_in_a_push_changes_no_source_after_another_has_undone_its_apply(tmp_path, postgres):  # noqa: F811
    with TakeoverFleet(tmp_path, postgres, hosts="ab") as fleet:
        fleet.run(Case("refused", "paused", SENDING))
