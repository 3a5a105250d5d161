"""The Parquet examples that users of Yellowbrick's ybload know, through the command."""

import re

import pytest

from tests.support.loading import FIXTURES

MATCH = FIXTURES / "match.snappy.parquet"
PEOPLE = FIXTURES / "person_data_1.parquet"
MATCH_COLUMNS = (
    "seasonid smallint, {} timestamp, htid smallint, atid smallint, ftscore char(3), htscore char(3)"
)


def people_table(db, languages):
    db.run(f"CREATE TABLE person (name varchar(25), age smallint, languages varchar(100) {languages})")


def test_a_simple_load_and_its_log(db, ybload, tmp_path):
    db.run(f"CREATE TABLE match ({MATCH_COLUMNS.format('matchday')})")
    log = tmp_path / "match.log"
    done = ybload(
        "-t", "match", "--format", "parquet", "--logfile", log, "--logfile-log-level", "info", MATCH
    )
    assert (done.code, done.err) == (0, "")
    rate = r" *[\d.]+[ KMG]"
    expected = [
        f"Logfile written to {log}",
        "Gathering metadata on input files",
        r"Bad rows will be written to .*match\.snappy\.parquet\.\d{14}\.bad",
        r"Flushing last 8606 rows \(of 8606 total\) in transaction #1 for match",
        r"Committing 8606 rows into transaction #1 for match \.\.\.",
        r"Committed transaction #1 after a total of \d+ bytes and 8606 good rows for match",
        rf"READ:{rate}B\({rate}B/s\)\. ROWS G/B: 8606/0\({rate}/s\)\. WRITE:{rate}B\({rate}B/s\)\.  "
        r"TIME E/R:   0:00:\d\d/ --:--:--",
        r"SUCCESSFUL BULK LOAD: Loaded 8606 good rows from 1 source\(s\) in   0:00:\d\d "
        rf"\(READ: {rate}B/s WRITE: {rate}B/s\)",
    ]
    pattern = r"(.*\n)*".join(rf"\d\d:\d\d:\d\d\.\d{{3}} \[ INFO\] {line}\n" for line in expected)
    assert re.search(pattern + r"\Z", done.out)
    assert log.read_text().endswith(done.out)
    assert db.rows("SELECT count(*), min(matchday)::text FROM match") == [(8606, "1992-08-15 00:00:00")]


def test_a_misnamed_column_is_fatal_and_the_message_has_the_fix(db, ybload):
    db.run(f"CREATE TABLE newmatch ({MATCH_COLUMNS.format('newmatchday')})")
    done = ybload("-t", "newmatch", MATCH)
    assert done.code == 1
    assert "--field-defs seasonid,newmatchday,htid,atid,ftscore,htscore\n" in done.err
    assert "--allow-unmatched-fields" in done.err
    assert "FAILED BULK LOAD: " in done.err.splitlines()[-1]

    fix = ["--field-defs", "seasonid,newmatchday,htid,atid,ftscore,htscore"]
    assert ybload("-t", "newmatch", *fix, MATCH).code == 0
    assert db.rows("SELECT count(*), count(newmatchday) FROM newmatch") == [(8606, 8606)]

    done = ybload("-t", "newmatch", "--allow-unmatched-fields", MATCH)
    assert done.code == 0
    assert re.search(r"\[ WARN\].* matchday", done.err)
    assert db.rows("SELECT count(*), count(newmatchday) FROM newmatch") == [(17212, 8606)]


def test_nested_data_as_json(db, ybload):
    people_table(db, "NOT NULL DEFAULT 'English'")
    assert (
        ybload("-t", "person", "--serialize-nested-as-json", "--ignore-unsupported-schema", PEOPLE).code == 0
    )
    assert db.rows("SELECT * FROM person")[0] == (
        "Tom",
        35,
        '{"mother_language":"Spanish","other_languages":["English","German","French"]}',
    )


def test_nested_data_is_refused_without_an_option(db, ybload):
    people_table(db, "NOT NULL DEFAULT 'English'")
    done = ybload("-t", "person", "--format", "parquet", PEOPLE)
    assert done.code == 1
    assert (
        "[FATAL] Parquet Error: Nested structure not supported, at field: \n"
        "optional group languages {\n"
        "  optional binary mother_language (STRING);\n"
        "  optional group other_languages (LIST) {\n"
    ) in done.err
    assert db.value("SELECT count(*) FROM person") == 0


@pytest.mark.parametrize(("declared", "stored"), [("NOT NULL DEFAULT 'English'", "English"), ("", None)])
def test_ignored_nested_data_leaves_the_default(db, ybload, declared, stored):
    people_table(db, declared)
    assert ybload("-t", "person", "--ignore-unsupported-schema", PEOPLE).code == 0
    assert db.rows("SELECT * FROM person") == [("Tom", 35, stored), ("Bob", 25, stored), ("Ruby", 30, stored)]


def test_ignored_nested_data_cannot_fill_a_not_null_column(db, ybload):
    people_table(db, "NOT NULL")
    done = ybload("-t", "person", "--ignore-unsupported-schema", PEOPLE)
    assert done.code == 1
    assert (
        "[FATAL] No source field found for the following destination columns:\n   languages\n"
        "Source Fields:\n   name\n   age\nDestination Columns:\n   name\n   age\n   languages\n"
    ) in done.err
