"""The state database decides whether work that a leader has read from the store may still land."""
# ruff: noqa: F811

from dataclasses import replace

import pytest
from sqlalchemy import update

from planyard.errors import Conflict
from planyard.events.outcomes import PlanApplied
from planyard.landing.freezing import refusal
from planyard.plans import parcels, records
from planyard.plans.fleet import hosts
from planyard.plans.queue import assignment, frozen, line
from planyard.plans.queue.assignment import StartOver
from planyard.plans.store import tables
from tests.support.submitting import ask, make_open, yard  # noqa: F401

REFUSAL = refusal("member", Conflict("it conflicts"))


@pytest.fixture
def leader(yard):
    """The head of the line on the host `a`, which has read a parcel of a member on `b`."""
    for plan, host in {"leader": "a", "member": "b"}.items():
        make_open(yard, plan)
        ask(yard, "PLAN_APPLY_REQUESTED", plan)
        with yard.database.writing() as connection:
            report = {"key": host, "home": host, "version": "", "workers": 1, "disk_free": 1, "disk_total": 1}
            hosts.beat(connection, hosts.Report(name=host, resources={}, **report))
            connection.execute(update(tables.plans).where(tables.plans.c.id == plan).values(host=host))
    send(yard, "1/first")
    work = assignment.take(yard.database, "leader")
    with yard.database.reading() as connection:
        [waiting] = line.behind(connection, work.plan, work.sequence, 10)
    work.taken["member"] = replace(waiting, parcel="1/first")
    return work


def send(yard, digest):
    with yard.database.writing() as connection:
        frozen.offer(connection, "member", line.oldest_request(connection, "member").sequence, {"frozen": digest})


def pass_the_leader(yard):
    with yard.database.writing() as connection:
        hosts.mark_down(connection, "a")
    return assignment.take(yard.database, "member")


def is_frozen_anew(yard):
    pass_the_leader(yard).stand_back()
    send(yard, "1/second")


def lands_by_itself(yard):
    pass_the_leader(yard).finish(PlanApplied(applied={}))


def has_its_own_journal(yard):
    pass_the_leader(yard).open_journal({}, ["another source"])


def is_refused_and_applied_again(yard):
    pass_the_leader(yard).finish(REFUSAL)
    ask(yard, "PLAN_APPLY_REQUESTED", "member")
    send(yard, "1/first")


def is_cancelled(yard):
    ask(yard, "PLAN_CANCELLED", "member")


def member(yard):
    with yard.database.reading() as connection:
        return records.get(connection, "member")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "meanwhile",
    [pass_the_leader, is_frozen_anew, lands_by_itself, has_its_own_journal, is_refused_and_applied_again, is_cancelled],
)
def test_a_leader_neither_lands_nor_refuses_a_member_that_has_gone_on_without_it(yard, leader, meanwhile):
    meanwhile(yard)
    before = member(yard)

    leader.refuse(leader.taken["member"], REFUSAL)
    with pytest.raises(StartOver):
        leader.open_journal({"riders": {"member": {}}}, ["the source"])

    assert (member(yard), leader.journal()) == (before, None)


def test_a_member_whose_host_is_down_lands_with_the_leader_and_keeps_its_parcel(yard, leader):
    with yard.database.writing() as connection:
        hosts.mark_down(connection, "b")

    leader.open_journal({"riders": {"member": {}}}, ["the source"])
    leader.finish(PlanApplied(applied={}))

    with yard.database.reading() as connection:
        assert (member(yard).state, parcels.find(connection, "member", "frozen")) == ("applied", "1/first")


def test_the_parcel_of_an_apply_that_failed_no_longer_counts(yard, leader):
    leader.refuse(leader.taken["member"], REFUSAL)

    with yard.database.reading() as connection:
        assert (member(yard).state, parcels.find(connection, "member", "frozen")) == ("open", None)
