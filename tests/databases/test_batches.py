"""Plans with rows that land in one batch, against the same plans landing one by one."""

import random

import pytest

from planyard.errors import Conflict, PlanyardError
from planyard.landing.batch import Batch, Member
from planyard.landing.commit import commit
from planyard.landing.land import resume
from planyard.sandbox.capabilities import CannotFollow
from planyard.sandbox.databases.postgres import combining
from planyard.sandbox.portable import Resumable
from tests.support.databases import DatabasePlan, Sqlite, rows, run, url_on, written
from tests.support.plans import Killed, MemoryCollector, conflicts, die, resource

pytestmark = pytest.mark.ordinary_role

SHOP = """
    CREATE TABLE users (id integer PRIMARY KEY, name text UNIQUE, visits integer);
    CREATE TABLE orders (id integer PRIMARY KEY, user_id integer REFERENCES users);
    INSERT INTO users VALUES (1, 'ann', 0), (2, 'bob', 0), (3, 'cy', 0), (4, 'di', 0), (5, 'ed', 0), (6, 'flo', 0);
    INSERT INTO orders VALUES (1, 1)"""
only_sqlite = pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


@pytest.fixture
def plans_on(tmp_path):
    """Opens a plan on a source for each script, and runs the script in it."""
    opened = []

    def open_plans(source, *scripts):
        for script in scripts:
            database = resource(source, "transaction_rollback", "db")
            opened.append(DatabasePlan(tmp_path / "yard", database, plan=f"p-{len(opened)}").open())
            run(opened[-1].url, script)
        return opened[-len(scripts) :]

    yield open_plans
    for plan in opened:
        plan.manager.cleanup_all()


def stacked(leader, *others):
    batch = Batch(leader.freeze())
    batch.stack([plan.freeze() for plan in others])
    return batch


def landed(batch, plans):
    """Commits the batch, and returns the plans that were in it."""
    entry = commit(batch, MemoryCollector(), plans[0].journal, None, is_gated=False)
    plans[0].journal.close()
    for plan in plans:
        plan.applied = ({plans[0].site.plan: entry.applied} | entry.riders).get(plan.site.plan)
    return [plan for plan in plans if plan.applied]


def on_another_host(plan, home):
    """The plan with new, empty records, and no sandbox."""
    there = DatabasePlan(home, *plan.resources, plan=plan.site.plan)
    there.site.make(list(plan.resources))
    return there


def shop(url):
    return [rows(url, f"SELECT * FROM {table} ORDER BY 1") for table in ("users", "orders")]


def ids(url):
    return [number for (number,) in rows(url, "SELECT id FROM users ORDER BY 1")]


def take_back(plan):
    reverting = plan.revert(f"{plan.site.plan}-revert")
    try:
        reverting.apply()
    finally:
        reverting.manager.cleanup_all()


def scripts(chance, count, *, with_ddl):
    """Work that is sound in each plan's own copy, and often clashes with that of the others."""

    def script(number):
        one, other, third = chance.sample(range(2, 7), 3)
        choices = [
            f"UPDATE users SET visits = visits + 1 WHERE id = {one}",
            f"UPDATE users SET name = 'name {chance.randrange(3)}' WHERE id = {one}",
            f"DELETE FROM users WHERE id = {other}",
            f"INSERT INTO users VALUES ({chance.randrange(10, 16)}, 'new {chance.randrange(5)}', {number})",
            f"INSERT INTO orders VALUES ({chance.randrange(10, 18)}, {third})",
            "DELETE FROM orders WHERE id = 1",
        ]
        ddl = [
            f"ALTER TABLE users ADD COLUMN c{chance.randrange(3)} text DEFAULT 'x'",
            f"CREATE TABLE t{chance.randrange(3)} (v); INSERT INTO orders VALUES ({30 + number}, 1)",
            f"CREATE INDEX i{chance.randrange(3)} ON users (visits)",
            "CREATE UNIQUE INDEX one_each ON orders (user_id, id % 2) WHERE user_id > 1",
            f"CREATE TRIGGER g{number} AFTER INSERT ON orders BEGIN UPDATE users SET visits = 99; END",
            "DROP TABLE orders",
        ]
        return ";".join(
            chance.sample(choices, chance.randint(1, 2)) + chance.sample(ddl, with_ddl * chance.randint(0, 1))
        )

    return [script(number) for number in range(count)]


def outcomes_one_by_one(plans):
    for plan in plans:
        try:
            plan.apply()
        except Conflict:
            continue
        plan.manager.finish_apply_all()
    return [plan.applied for plan in plans]


def test_a_batch_gives_the_rows_outcomes_and_diffs_of_its_plans_landing_one_by_one(engine, plans_on):
    is_quick = isinstance(engine, Sqlite)
    for seed in range(8) if is_quick else [5]:
        work = scripts(random.Random(seed), 6 if is_quick else 5, with_ddl=is_quick and seed % 2)
        alone, together = (plans_on(engine.database(SHOP), *work) for _ in range(2))
        expected = outcomes_one_by_one(alone)
        landed(stacked(*together), together)
        assert [plan.applied for plan in together] == expected, (seed, work)
        results = []
        for plans in (alone, together):
            for plan in (applied := [plan for plan in plans if plan.applied]):
                plan.end()
            objects, source = engine.objects(plans[0].source), plans[0].source
            tables = [name for name in ("users", "orders") if name in dict(objects)]
            content = [rows(source, f"SELECT * FROM {table} ORDER BY 1") for table in tables]
            results.append((objects, content, [plan.landed_diff() for plan in applied], engine.markers(source)))
        assert results[0] == results[1], (seed, work)


def test_clashes_drop_out_gates_see_the_first_plans_and_each_revert_takes_back_its_own_part(engine, plans_on, tmp_path):
    """The plan that is reverted comes from another host, with nothing but its frozen records."""
    source = engine.database(SHOP)
    plans = first, clashing, sender, last = plans_on(
        source,
        "DELETE FROM users WHERE id = 2",
        "INSERT INTO orders VALUES (7, 2)",
        "DELETE FROM users WHERE id IN (2, 3, 4)",
        "INSERT INTO users VALUES (8, 'new', 0)",
    )
    plans[2] = second = on_another_host(sender, tmp_path / "elsewhere")
    arrived = second.manager
    arrived.sandboxes[0].unpack_frozen(written(sender.freeze().changed[0].pack_frozen(), tmp_path / "parcel"))
    sender.manager.cleanup_all()
    batch = stacked(first, clashing)
    batch.stack([Member(arrived, "", arrived.sandboxes), last.freeze()])
    assert ids(url_on(source, batch.lay_out(2)[1]["db"].url)) == [1, 5, 6]
    run(source, "DELETE FROM users WHERE id = 4; INSERT INTO users VALUES (9, 'live', 0)")
    assert not batch.has_moved()
    assert landed(batch, plans) == [first, second, last]
    assert (ids(source), first.applied["db"].deleted, second.applied["db"].deleted) == ([1, 5, 6, 8, 9], 1, 1)
    first.end()
    second.end()
    take_back(second)
    assert ids(source) == [1, 3, 5, 6, 8, 9]


def test_a_batch_is_committed_once_after_a_crash_and_is_undone_whole(engine, plans_on, tmp_path):
    """The leader has no rows of its own, and the last plan changes a row that the one before it inserts."""
    source, insert = engine.database(SHOP), "INSERT INTO users VALUES (7, 'new', 0)"
    plans = plans_on(source, "SELECT 1", f"{insert}; UPDATE users SET visits = 1 WHERE id = 1")
    before = shop(source)
    run(source, insert)
    plans += plans_on(source, "UPDATE users SET visits = 5 WHERE id = 7")
    run(source, "DELETE FROM users WHERE id = 7")
    (leader := plans[0]).journal.on_begin = [die]
    with pytest.raises(Killed):
        landed(stacked(*plans), plans)
    for plan in plans[1:]:
        plan.manager.cleanup_all()
    for _ in range(2):
        resume(leader.manager, leader.journal)
    assert rows(source, "SELECT id, visits FROM users WHERE visits > 0 ORDER BY 1") == [(1, 1), (7, 5)]
    assert len(engine.markers(source)) == 1
    [sandbox] = leader.manager.sandboxes
    attempt = sandbox.attempts / leader.journal.entry.attempt
    if isinstance(sandbox, Resumable):
        parcel = written(sandbox.pack_attempt(attempt), tmp_path / "parcel")
        [sandbox] = on_another_host(leader, tmp_path / "elsewhere").manager.sandboxes
        sandbox.unpack_attempt(parcel, attempt := sandbox.attempts / "taken")
    sandbox.prepared_apply(attempt).undo()
    assert (shop(source), engine.markers(source)) == (before, [])


def test_counters_pass_the_ids_of_every_plan_and_two_new_keys_for_one_row_clash(engine, plans_on):
    key = "INTEGER PRIMARY KEY AUTOINCREMENT" if isinstance(engine, Sqlite) else "serial PRIMARY KEY"
    source = engine.database(f"{SHOP}; CREATE TABLE notes (id {key}, body text)")
    note, move = "INSERT INTO notes (body) VALUES ('new')", "UPDATE orders SET id = {}".format
    third, first, second = plans_on(source, move(8), f"{note}; {move(9)}", note)
    assert landed(stacked(second, first, third), [second, first, third]) == [second, first]
    run(source, note.replace("new", "live"))
    assert rows(source, "SELECT body FROM notes ORDER BY id") == [("new",), ("new",), ("live",)]


@only_sqlite
def test_a_plan_that_another_resource_keeps_out_leaves_no_rows_in_the_batch(engine, plans_on, tmp_path):
    source = engine.database(SHOP)
    plans = plans_on(source, *(f"INSERT INTO users VALUES ({number}, 'n{number % 2}', 0)" for number in (7, 8, 10)))
    [first], [out], [last] = (plan.manager.freeze_all() for plan in plans)
    stack = first.stack()
    for count, sandbox in ((0, first), (1, out), (1, last)):
        stack.add(count, sandbox, "")
    (attempt := tmp_path / "attempt").mkdir()
    stack.prepare(2, attempt)
    first.prepared_apply(attempt).commit()
    assert ids(source)[6:] == [7, 10]
    del stack
    assert list(first.records.glob("stacks/*")) == []


@only_sqlite
def test_plans_that_add_columns_to_one_row_are_reverted_each_by_itself(engine, plans_on):
    source = engine.database(SHOP)
    plans = plans_on(source, *(f"ALTER TABLE orders ADD {name} text; UPDATE orders SET {name} = 1" for name in "ab"))
    batch = stacked(*plans)
    run(source, "INSERT INTO orders VALUES (2, 2)")
    assert [plan.applied["db"].warnings[0][:11] for plan in landed(batch, plans)] == ["1 newer row"] * 2
    assert shop(source)[1] == [(1, 1, "1", "1"), (2, 2, None, None)]
    for plan in plans:
        plan.end()
    take_back(plans[1])
    assert rows(source, "SELECT *, a FROM orders") == [(1, 1, "1", "1"), (2, 2, None, None)]


@only_sqlite
def test_a_write_to_a_members_row_during_the_gate_changes_nothing_and_is_a_conflict(engine, plans_on):
    source = engine.database(SHOP)
    plans = plans_on(source, *(f"UPDATE users SET visits = 1 WHERE id = {number}" for number in (1, 2)))
    batch = stacked(*plans)
    run(source, "UPDATE users SET visits = 7 WHERE id = 2")
    with pytest.raises(PlanyardError) as raised:
        landed(batch, plans)
    assert [each["path"] for each in raised.value.conflicts] == ["users (id=2)"]
    batch.keep_first(1)
    assert landed(batch, plans) == plans[:1]
    assert [visits for *_, visits in shop(source)[0][:2]] == [1, 7]


def test_plans_that_add_tables_share_a_batch_with_plans_that_change_rows(engine, plans_on):
    source = engine.database(SHOP)
    table = "CREATE TABLE {0} (id integer PRIMARY KEY, owner integer REFERENCES users); INSERT INTO {0} VALUES (1, {1})"
    work = table.format("a", 2), "DELETE FROM users WHERE id = 2", table.format("a", 3), table.format("b", 4)
    plans = first, _, _, last = plans_on(source, *work)
    assert landed(stacked(*plans), plans) == [first, last]
    assert rows(source, "SELECT a.owner, b.owner FROM a, b") == [(2, 4)]
    first.end()
    take_back(first)
    assert {"a", "b"} & dict(engine.objects(source)).keys() == {"b"}


@only_sqlite
def test_an_index_on_a_table_that_another_plan_has_dropped_is_a_conflict(engine, plans_on):
    first, second = plans_on(engine.database(SHOP), "DROP TABLE orders", "CREATE INDEX by_user ON orders (user_id)")
    assert landed(stacked(first, second), [first, second]) == [first]
    with pytest.raises(Conflict) as raised:
        second.apply()
    assert conflicts(raised) == {"orders (index by_user)": "schema_changed"}


@only_postgres
def test_an_index_on_a_table_in_use_and_too_many_rows_lead_the_next_batch(engine, plans_on, monkeypatch):
    plans = plans_on(engine.database(SHOP), "DELETE FROM orders", "CREATE INDEX ON users (visits)")
    [plain], [ddl] = (plan.manager.freeze_all() for plan in plans)
    monkeypatch.setattr(combining, "MOST_BYTES", 4)
    for first, second, reason in ((plain, ddl, "schema"), (ddl, plain, "schema"), (plain, plain, "too many rows")):
        (stack := first.stack()).add(0, first, "")
        with pytest.raises(CannotFollow, match=reason):
            stack.add(1, second, "")
