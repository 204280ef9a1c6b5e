"""Stored times, after the wall clock has been set."""
# ruff: noqa: F811 - the fixture `yard` is imported

import time
from datetime import timedelta

import pytest
from sqlalchemy import update

from planyard.plans import records
from planyard.plans.queue import assignment
from planyard.plans.store import clock, cursors, tables
from planyard.plans.store.tables import now
from planyard.workers.upkeep import schedule
from tests.support.submitting import ask_open, make_open, yard  # noqa: F401

HOUR = timedelta(hours=1)


def store(yard, table, **values):
    with yard.database.writing() as connection:
        connection.execute(update(table).values(**values))


def plan_of(yard):
    with yard.database.reading() as connection:
        return records.get(connection, "p")


@pytest.mark.parametrize(("ahead", "is_due"), [(-HOUR, True), (timedelta(seconds=5), False), (HOUR, True)])
def test_a_retry_waits_for_its_back_off_but_not_for_a_clock_that_was_set_back(yard, ahead, is_due):
    ask_open(yard)
    assignment.take(yard.database, "p")

    store(yard, tables.requests, due_at=now() + ahead)

    with yard.database.reading() as connection:
        seen = [bool(assignment.due_plans(connection)), assignment.has_due_work(connection, "p")]
    assert [*seen, bool(assignment.take(yard.database, "p"))] == [is_due] * 3


def test_a_webhooks_lease_from_before_the_clock_was_set_back_is_over(yard):
    with yard.database.writing() as connection:
        cursors.enrol(connection, "hook", now())
    assert cursors.lease(yard.database, "hook")
    assert not cursors.lease(yard.database, "hook")

    store(yard, tables.webhooks, due_at=now() + HOUR)

    assert cursors.lease(yard.database, "hook")


@pytest.mark.parametrize(("was_set", "state"), [(True, "open"), (False, "cancelled")])
def test_a_plan_expires_when_time_passes_but_not_when_the_clock_is_set_forward(yard, monkeypatch, was_set, state):
    make_open(yard, ttl="1h")
    expiry, offset = schedule.Expiry(yard), clock.offset()
    expiry.look()

    store(yard, tables.plans, expires_at=now() - HOUR)
    monkeypatch.setattr(clock, "offset", lambda: offset + was_set * 2 * HOUR.total_seconds())
    expiry.look()

    assert plan_of(yard).state == state


def test_a_clock_that_was_set_back_does_not_lengthen_a_plans_life(yard):
    make_open(yard, ttl="1h")
    store(yard, tables.plans, expires_at=now() + 24 * HOUR)

    schedule.Expiry(yard).look()

    assert 3500 < plan_of(yard).expires_at.timestamp() - time.time() <= 3600
