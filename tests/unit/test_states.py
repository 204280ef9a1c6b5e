"""The state machine, cell by cell."""

from typing import get_args

import pytest

from planyard.cli import changing, reading
from planyard.errors import PlanyardError
from planyard.events import requests
from planyard.handlers.table import HANDLERS
from planyard.plans import states

ASKED = (requests.CheckpointRequested, requests.RollbackRequested, requests.ApplyRequested, requests.PlanCancelled)
ANSWERS = {
    "opening": ["wrong_state", "wrong_state", "wrong_state", "accepted"],
    "open": ["accepted", "accepted", "accepted", "accepted"],
    "rolling_back": ["wrong_state", "wrong_state", "wrong_state", "accepted"],
    "refreshing": ["wrong_state", "wrong_state", "wrong_state", "accepted"],
    "applying": ["wrong_state", "wrong_state", "wrong_state", "accepted"],
    "applied": ["wrong_state", "wrong_state", "already_done", "wrong_state"],
    "cancelled": ["cancelled", "cancelled", "cancelled", "already_done"],
    "failed": ["wrong_state", "wrong_state", "wrong_state", "already_done"],
    "stuck": ["wrong_state", "wrong_state", "wrong_state", "wrong_state"],
}


def answer(state, request):
    try:
        states.check("p", state, request)
    except PlanyardError as error:
        return error.code
    return "accepted"


@pytest.mark.parametrize("state", get_args(states.State))
def test_each_state_answers_each_request(state):
    assert [answer(state, request) for request in ASKED] == ANSWERS[state]


@pytest.mark.parametrize(
    ("asked", "accepting"),
    [(requests.ResolveRequested, ["stuck"]), (requests.CleanupRequested, ["applied", "cancelled"])],
)
def test_resolve_and_clean_up_are_accepted_only_where_they_have_work(asked, accepting):
    assert [state for state in get_args(states.State) if answer(state, asked) == "accepted"] == accepting


def test_every_request_has_a_handler():
    assert set(requests.REQUESTS.values()) <= set(HANDLERS)


def test_the_command_line_knows_the_same_states():
    """It has copies, since importing these would slow its start."""
    assert (get_args(states.State), states.UNFINISHED) == (reading._STATES, changing.UNFINISHED)  # noqa: SLF001
