from pathlib import Path

import pytest

from tests.support.programs import run

# Laid out as Kettle's Greenplum Load step lays it out.
KETTLE = """\
VERSION: 1.0.0.1
DATABASE: {dbname}
USER: {user}
HOST: 127.0.0.1
PORT: {port}
GPLOAD:
    INPUT:
    - SOURCE:
        LOCAL_HOSTNAME:
         - localhost
        PORT: 8081
        FILE: ['load0.dat']
    - COLUMNS:
         - id:
         - "Name":
         - ok:
         - seen:
    - FORMAT: TEXT
    - DELIMITER: ','
    - QUOTE: ''
    - HEADER: FALSE
    - ENCODING: UTF8
    - ERROR_LIMIT: 50
    OUTPUT:
    - TABLE: public.test
    - MODE: {mode}
"""
KEYS = """\
    - MATCH_COLUMNS:
         - id
    - UPDATE_COLUMNS:
         - "Name"
"""


@pytest.mark.parametrize(
    ("mode", "old"),
    [
        ("insert", [(1, "Zoë", True, "2016-08-13 12:30:00.25"), (1, "old", False, None)]),
        ("merge\n" + KEYS, [(1, "Zoë", False, None)]),
    ],
    ids=["insert", "merge"],
)
def test_kettles_call(db, mode, old):
    db.run('CREATE TABLE test (seen timestamp, id int, "Name" text, ok boolean)')
    db.run("INSERT INTO test VALUES (NULL, 1, 'old', false)")
    Path("load0.dat").write_text("1,Zoë,Y,2016-08-13 12:30:00.250\n2,,N,\n")
    Path("control0.cfg").write_text(KETTLE.format(mode=mode, **db.parameters))
    outcome = run("ybload", "-f", "control0.cfg", "-l", "gpload.log")
    assert outcome.code == 0, outcome.log
    rows = db.rows('SELECT id, "Name", ok, seen::text FROM test ORDER BY id, seen')
    assert rows == [*old, (2, None, False, None)]
    assert "SUCCESSFUL BULK LOAD" in Path("gpload.log").read_text()


@pytest.fixture
def gpload(db, ybload):
    db.run("CREATE TABLE t (id int, name text, stock int DEFAULT 7)")

    def load(data, given="", output="", more="", flags=()):
        Path("a.dat").write_bytes(data.encode() if isinstance(data, str) else data)
        Path("job.yml").write_text(
            f"GPLOAD:\n INPUT: [SOURCE: {{FILE: [a.dat]}}, {given}]\n OUTPUT: [TABLE: t, {output}]\n {more}"
        )
        outcome = ybload("-f", "job.yml", "-l", "gpload.log", *flags)
        print(outcome.log)
        return outcome.code, db.rows("SELECT * FROM t ORDER BY id")

    return load


@pytest.mark.parametrize(
    ("data", "given", "rows"),
    [
        ('1\t\t\\N\n2\t"a,b\\tc"\t0\n', "", [(1, "", None), (2, '"a,b\tc"', 0)]),
        ("1|\\N|\n", "DELIMITER: '|', ESCAPE: OFF, NULL_AS: ''", [(1, "\\N", None)]),
        ('stock,name,id\n1,"",\n', "FORMAT: csv, HEADER: true", [(1, "", None)]),
        ("1,,NA\n", "FORMAT: csv, NULL_AS: NA", [(1, "", None)]),
        ("1,,\n", "FORMAT: csv, FORCE_NOT_NULL: [name]", [(1, "", None)]),
        ("1,'a\\',b',2\n", "FORMAT: csv, QUOTE: \"'\", ESCAPE: '\\'", [(1, "a',b", 2)]),
        (
            b"1\x1c\x80\r",
            r"DELIMITER: '\x1c', ENCODING: WIN1252, NEWLINE: CR, FILL_MISSING_FIELDS: true",
            [(1, "€", None)],
        ),
        ("1\t2\n", "COLUMNS: [id: serial, stock: BIGSERIAL]", [(1, None, 2)]),
        ("a\t1\n", "COLUMNS: [NAME: text, id: int]", [(1, "a", 7)]),
    ],
)
def test_dialects(gpload, data, given, rows):
    assert gpload(data, given) == (0, rows)


def test_a_header_is_data_unless_the_file_says_otherwise(gpload):
    assert gpload("id,name,stock\n1,a,2\n", "FORMAT: csv") == (2, [])


def test_only_mapped_columns_load(gpload):
    columns = "COLUMNS: [n: int, Word: text, stock: int, unused: text]"
    assert gpload("4\tab\t1\tx\n", columns, "MAPPING: {id: n * 2, name: upper(Word)}") == (0, [(8, "AB", 7)])


@pytest.mark.parametrize(("mode", "added"), [("update", []), ("merge", [(3, "new", 9)])])
def test_an_update_changes_only_its_columns_where_its_condition_holds(db, gpload, mode, added):
    db.run("INSERT INTO t VALUES (1, 'old', 1), (2, 'old', 0)")
    output = f"MODE: {mode}, MATCH_COLUMNS: [id], UPDATE_COLUMNS: [name], UPDATE_CONDITION: stock > 0"
    data = "1\tnew\t0\n2\tnew\t9\n3\tnew\t9\n"
    assert gpload(data, output=output) == (0, [(1, "new", 1), (2, "old", 0), *added])


def test_the_order_is_truncate_before_load_after(db, gpload):
    db.run("INSERT INTO t VALUES (9, 'old', 1)")
    more = (
        "PRELOAD: [TRUNCATE: true]\n SQL: [BEFORE: INSERT INTO t VALUES (1), AFTER: UPDATE t SET stock = 0]"
    )
    assert gpload("2\tnew\t5\n", more=more) == (0, [(1, None, 0), (2, "new", 0)])


def test_select_into_and_several_statements(db, gpload):
    before = "INSERT INTO t VALUES (9); SELECT id INTO TEMP earlier FROM t -- for AFTER"
    more = f"SQL: [BEFORE: '{before}', AFTER: 'SELECT * INTO kept FROM earlier;']"
    assert gpload("2\tnew\t5\n", more=more) == (0, [(2, "new", 5), (9, None, 7)])
    assert db.rows("TABLE kept") == [(9,)]


@pytest.mark.parametrize(
    ("given", "code", "rows"),
    [
        ("", 2, []),
        ("ERROR_LIMIT: 2", 2, []),
        ("ERROR_LIMIT: 3", 0, [(1, "a", 1)]),
        ("ERROR_LIMIT: 3, LOG_ERRORS: true", 1, [(1, "a", 1)]),
    ],
)
def test_exit_codes_for_two_bad_rows(gpload, given, code, rows):
    assert gpload("1\ta\t1\nx\tb\t2\ny\tc\t3\n", given) == (code, rows)


def test_a_refused_file_leaves_its_reason_in_the_log(gpload):
    assert gpload("1\ta\t1\n", "TRANSFORM: prices") == (2, [])
    assert "FAILED BULK LOAD: job.yml, line 2: TRANSFORM" in Path("gpload.log").read_text()


@pytest.mark.parametrize(
    ("flags", "code", "rows", "logged"),
    [
        (["--gpfdist_timeout", "30", "--max_retries", "0", "-v"], 0, [(1, "a", 1)], "no gpfdist is started"),
        (["-D", "-V"], 0, [], "DRY RUN"),
        (["--max_retries", "-1"], 2, [], "tries to connect once"),
        (["--no_auto_trans"], 2, [], "commit together"),
    ],
)
def test_gploads_own_flags(gpload, flags, code, rows, logged):
    assert gpload("1\ta\t1\n", flags=flags) == (code, rows)
    assert logged in Path("gpload.log").read_text()


def test_gploads_own_flags_need_a_control_file():
    outcome = run("ybload", "-D", "-t", "t", "a.csv")
    assert outcome.code == 2
    assert "need -f" in outcome.err


def test_any_failure_is_2():
    Path("job.yml").write_text("GPLOAD: {INPUT: [SOURCE: {FILE: [a.dat]}], OUTPUT: [TABLE: t]}")
    for arguments, message in [(["-l", "no/log"], "Cannot write the log"), (["b.dat"], "takes its sources")]:
        outcome = run("ybload", "-f", "job.yml", *arguments)
        assert outcome.code == 2
        assert message in outcome.err


def test_without_columns_the_data_has_no_field_for_a_serial(db, ybload):
    db.run("CREATE TABLE t (id serial, name text, n int)")
    Path("a.dat").write_text("x\t5\ny\t6\n")
    Path("job.yml").write_text("GPLOAD: {INPUT: [SOURCE: {FILE: [a.dat]}], OUTPUT: [TABLE: t]}")
    assert ybload("-f", "job.yml").code == 0
    assert db.rows("TABLE t") == [(1, "x", 5), (2, "y", 6)]


@pytest.mark.parametrize("columns", ["", ", COLUMNS: [a: , b: ]"])
def test_mapping_sees_a_field_with_the_type_of_its_column(db, ybload, columns):
    db.run("CREATE TABLE t (a int, b int)")
    Path("a.dat").write_text("1\t5\n")
    output = "OUTPUT: [TABLE: t, MAPPING: {a: a, b: b * 2}]"
    Path("job.yml").write_text(f"GPLOAD: {{INPUT: [SOURCE: {{FILE: [a.dat]}}{columns}], {output}}}")
    assert ybload("-f", "job.yml").code == 0
    assert db.rows("TABLE t") == [(1, 10)]
