"""Rows, as far as PostgreSQL's types, triggers and constraints are its own."""

import pytest

from planyard.errors import Conflict
from tests.support import postgres as support
from tests.support.plans import conflicts

scene = support.scene

ODDITIES = r"""
CREATE EXTENSION citext; CREATE SCHEMA "Other One";
CREATE TABLE kinds (id int PRIMARY KEY, j json, b bytea, a text[], f float8, t timestamptz, s text, n numeric, p point);
INSERT INTO kinds VALUES (1, '{"a":  1}', '\x00ff', '{a,NULL}', 0.1, '2020-01-01 00:00+05', NULL, 1.0, '(1,2)'),
    (2, NULL, NULL, NULL, 'NaN', 'infinity', '\.', NULL, NULL), (3, NULL, NULL, NULL, 0, NULL, '', 1, NULL);
CREATE TABLE people (email citext PRIMARY KEY, age int); INSERT INTO people VALUES ('Ann', 1);
CREATE TABLE "Other One"."it's ""100%s"" é" ("select" int, "a %s b" text, "r" int, PRIMARY KEY ("a %s b", "select"));
INSERT INTO "Other One"."it's ""100%s"" é" VALUES (1, E'x\ty', 1), (2, E'x\ty', 2);
CREATE TABLE coded (code text NOT NULL UNIQUE, n int); INSERT INTO coded VALUES ('a', 1), ('b', 2);
CREATE TABLE loose (line text); INSERT INTO loose VALUES ('same'), ('same'), (''), ('\.');
CREATE TABLE sums (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED,
    state varchar(5) CHECK (state IN ('on', 'off')));
INSERT INTO sums (n) VALUES (1);
CREATE TABLE parts (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF parts FOR VALUES FROM (0) TO (10); CREATE TABLE late PARTITION OF parts DEFAULT;
INSERT INTO parts VALUES (1, 1), (2, 20);
"""
ODD_WORK = r"""
UPDATE kinds SET j = '{"a": 1}', s = E'a\tb\nc\\d\r\\N', n = 1.00, f = 0.1::float8 + 0.2 WHERE id = 1;
DELETE FROM kinds WHERE id = 2; UPDATE kinds SET f = '-0', s = NULL WHERE id = 3;
UPDATE people SET email = 'ANN';
UPDATE "Other One"."it's ""100%s"" é" SET r = NULL WHERE "select" = 1;
UPDATE coded SET n = 5 WHERE code = 'a';
INSERT INTO loose VALUES ('same'), (NULL);
UPDATE sums SET n = 4; INSERT INTO sums (n, state) VALUES (7, 'on');
UPDATE parts SET day = 15 WHERE id = 1;
"""


def rows(contents):
    """A copy spells the CHECK differently, which an undo must not take for a change."""
    return [line for line in contents if "CHECK" not in line]


def test_odd_values_names_and_keys_land_exactly_and_are_undone_exactly(scene):
    plan = scene.open(ODDITIES)
    scene.sandbox(plan, ODD_WORK)
    meanwhile = "UPDATE coded SET n = 6 WHERE code = 'b'; INSERT INTO parts VALUES (3, 30)"
    scene.source(meanwhile)
    before = scene.contents()
    change = plan.prepared()
    scene.sandbox(plan, meanwhile)

    change.commit()
    assert rows(scene.contents()) == rows(scene.contents(scene.url_of(plan)))
    change.undo()
    assert scene.contents() == before


def test_conflicts_follow_the_equality_of_the_keys_type(scene):
    plan = scene.open(ODDITIES)
    scene.sandbox(plan, "INSERT INTO people VALUES ('bob', 1); INSERT INTO loose VALUES ('x'); UPDATE kinds SET n = 2")
    scene.source("INSERT INTO people VALUES ('BOB', 1), ('Cy', 1); INSERT INTO loose VALUES ('y')")
    scene.source("""UPDATE kinds SET j = '{"a": 1}' WHERE id = 1""")

    with pytest.raises(Conflict) as raised:
        plan.apply()

    assert conflicts(raised) == {
        "people (email=bob)": "both_added",
        "kinds (id=1)": "both_modified",
        "loose": "table_changed",
    }


FAMILY = """
CREATE TABLE parents (id int PRIMARY KEY, name text);
CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents ON DELETE CASCADE);
INSERT INTO parents VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO children VALUES (1, 1), (2, 2);
"""


def test_triggers_and_cascades_do_not_fire_a_second_time(scene):
    plan = scene.open(f"""{FAMILY} CREATE TABLE audit (id serial PRIMARY KEY, what text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO audit (what) VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER noting AFTER INSERT OR UPDATE OR DELETE ON parents FOR EACH ROW EXECUTE FUNCTION note()""")
    scene.sandbox(plan, "UPDATE parents SET name = 'z' WHERE id = 1; DELETE FROM parents WHERE id = 2")

    plan.apply()

    assert scene.source("SELECT what FROM audit ORDER BY id") == [("UPDATE",), ("DELETE",)]
    assert scene.contents() == scene.contents(scene.url_of(plan))


def test_a_foreign_key_broken_from_either_side_is_a_conflict(scene):
    plan = scene.open(f"""{FAMILY}
        CREATE TABLE visits (day int, parent int REFERENCES parents) PARTITION BY LIST (day);
        CREATE TABLE all_visits PARTITION OF visits DEFAULT""")
    scene.sandbox(plan, "DELETE FROM parents WHERE id = 2; INSERT INTO children VALUES (3, 3)")
    scene.source(
        "DELETE FROM parents WHERE id = 3; INSERT INTO children VALUES (4, 2); INSERT INTO visits VALUES (1, 2)"
    )
    before = scene.contents()

    with pytest.raises(Conflict) as raised:
        plan.apply()

    assert conflicts(raised) == dict.fromkeys(
        ["children (parent=2)", "children (parent=3)", "visits (parent=2)"], "constraint"
    )
    assert scene.contents() == before


def test_deferrable_unique_and_exclusion_constraints_still_hold(scene):
    plan = scene.open("""CREATE TABLE seats (id int PRIMARY KEY, place int UNIQUE DEFERRABLE, during int4range,
        EXCLUDE USING gist (during WITH &&) DEFERRABLE); INSERT INTO seats VALUES (1, 1), (2, 2)""")
    scene.sandbox(plan, "UPDATE seats SET place = 3 - place; INSERT INTO seats VALUES (3, 3, '[1,5)')")

    for rival, constraint in (("3, NULL", "seats_place_key"), ("4, '[4,9)'", "seats_during_excl")):
        scene.source(f"INSERT INTO seats VALUES (4, {rival})")
        with pytest.raises(Conflict) as raised:
            plan.apply()
        assert [constraint in path for path in conflicts(raised)] == [True]
        scene.source("DELETE FROM seats WHERE id = 4")
    plan.apply()

    assert scene.source("SELECT id, place FROM seats ORDER BY id") == [(1, 2), (2, 1), (3, 3)]
