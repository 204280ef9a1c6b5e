"""The error object on its way through JSON."""

import json

import pytest

from planyard import errors
from planyard.errors import PlanyardError

KINDS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, PlanyardError)]
# Only a worker tells these apart. They have no code of their own, so a client gets the class that has their code.
COMES_BACK_AS = {errors.StoreFailed: errors.Unavailable, errors.Stalled: errors.SourceMoved}


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_comes_back_as_the_class_of_its_code_with_all_its_fields(kind):
    error = kind("it broke", hint="mend it", resource="code", conflicts=[{"path": str(n)} for n in range(150)])
    error.rolled_back = ["data"]

    again = PlanyardError.from_json(json.loads(json.dumps(error.to_json())))

    assert (type(again), again.to_json()) == (COMES_BACK_AS.get(kind, kind), error.to_json())
    assert (len(again.conflicts), again.conflict_count) == (100, 150)


def test_a_code_from_a_newer_yard_is_kept():
    error = PlanyardError.from_json({"code": "novel", "message": "m", "more": 1})

    assert (type(error), error.code, error.exit_status, str(error)) == (PlanyardError, "novel", 1, "m")


def test_any_name_becomes_text_that_json_can_carry():
    assert list(map(errors.readable, [b"caf\xe9", "caf\udce9", "\ud800", "é"])) == [r"caf\xe9"] * 2 + [r"\ud800", "é"]
