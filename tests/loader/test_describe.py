from tests.support import programs
from tests.support.loading import FIXTURES

PEOPLE = FIXTURES / "person_data_1.parquet"


def test_without_a_database_it_prints_a_table_that_the_file_loads_into(db, ybload):
    done = programs.run("ybload", "--describe", "-t", "people", PEOPLE)
    assert (done.code, done.err) == (0, "")
    assert "person_data_1.parquet" in done.out and "Ruby" in done.out
    db.run(done.out[done.out.index("CREATE TABLE") : done.out.index("\n);") + 2])
    assert ybload("-t", "people", PEOPLE).code == 0
    assert db.value("SELECT languages ->> 'mother_language' FROM people WHERE age = 35") == "Spanish"


def test_with_a_table_it_shows_the_mapping_and_its_faults(db, ybload):
    db.run("CREATE TABLE t (name text, languages int, at date DEFAULT now())")
    done = ybload("--describe", "-t", "t", PEOPLE)
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert {"name -> name text", "age -> not loaded", "(default) -> at date"} <= set(lines)
    assert "A load would fail: Parquet Error: Nested" in done.out
    assert db.rows("TABLE t") == []


def test_a_table_made_from_a_pipe_suits_its_last_row(db, ybload):
    assert ybload("-t", "t", "--create-table", "-", stdin="n\n" + "1\n" * 5000 + "007\n").code == 0
    assert db.rows("SELECT count(*), min(n) FROM t") == [(5001, "007")]


def test_it_follows_the_options_and_checks_what_a_load_checks(db, ybload):
    assert '"next" ' in ybload("--describe", "-t", "t", "--set", "next = age + 1", PEOPLE).out
    db.run("CREATE TABLE t (name text PRIMARY KEY, other int)")
    out = " ".join(ybload("--describe", "-t", "t", "--write-op", "update", PEOPLE).out.split())
    assert "(unchanged) -> other" in out and "A load would fail: There is nothing to update" in out
