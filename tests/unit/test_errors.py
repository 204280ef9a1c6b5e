"""The error object on its way through JSON."""

import json

import pytest

from planyard import errors
from planyard.errors import PlanyardError

# A store's failure has no code of its own, and comes back as `Unavailable`.
KINDS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, PlanyardError)]
KINDS.remove(errors.StoreFailed)


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_comes_back_as_its_own_class_with_all_its_fields(kind):
    error = kind("it broke", hint="mend it", resource="code", conflicts=[{"path": str(n)} for n in range(150)])
    error.rolled_back = ["data"]

    again = PlanyardError.from_json(json.loads(json.dumps(error.to_json())))

    assert (type(again), again.to_json()) == (kind, error.to_json())
    assert (len(again.conflicts), again.conflict_count) == (100, 150)


def test_a_code_from_a_newer_yard_is_kept():
    error = PlanyardError.from_json({"code": "novel", "message": "m", "more": 1})

    assert (type(error), error.code, error.exit_status, str(error)) == (PlanyardError, "novel", 1, "m")


def test_any_name_becomes_text_that_json_can_carry():
    assert list(map(errors.readable, [b"caf\xe9", "caf\udce9", "\ud800", "é"])) == [r"caf\xe9"] * 2 + [r"\ud800", "é"]
