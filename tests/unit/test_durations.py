"""Lengths of time."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planyard import durations
from planyard.errors import BadRequest


@pytest.mark.parametrize(
    ("text", "spelt"), [("90", "90s"), ("0", "0s"), (" 1H 30m ", "90m"), ("1.5d", "36h"), ("2w", "14d"), ("10d", "10d")]
)
def test_a_length_is_read_as_people_type_it(text, spelt):
    assert durations.spell(durations.parse(text)) == spelt


@pytest.mark.parametrize("text", ["", "-1s", "1ms", "1,5h", "1h30", "7 days", "1e3s", "99999w"])
def test_anything_else_is_refused(text):
    with pytest.raises(BadRequest, match=repr(text)):
        durations.parse(text)


@given(st.timedeltas(timedelta(0), timedelta(days=36_500)))
def test_any_length_survives_being_spelt(length):
    assert durations.parse(durations.spell(length)) == length
