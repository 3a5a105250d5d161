"""Control files translated to options. tests/cli/gpload/test_command.py loads with them."""

import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ybload.cli.gpload.control import read_control
from ybload.errors import UsageError
from ybload.formats.delimited.dialect import Dialect
from ybload.options.settings import Settings


def control(given="", output="", more="", top="", flags=None):
    """`given` and `output` are further entries of those sections, separated by semicolons."""
    given, output = (
        "".join(f"  - {each}\n" for each in text.split("; ") if each) for text in (given, output)
    )
    Path("job.yml").write_text(
        f"{top}\nGPLOAD:\n  INPUT:\n  - SOURCE: {{FILE: [a.dat]}}\n{given}"
        f"  OUTPUT:\n  - TABLE: t\n{output}  {more}\n"
    )
    return read_control("job.yml", flags or {})


def settings(*args, **options):
    return Settings.of(control(*args, **options).values)


def dialect(given):
    return Dialect.of(settings(given).dialect, "text")


def test_nothing_is_guessed():
    text, csv = settings(), settings("FORMAT: CSV")
    assert (text.source.format, text.dialect.delimiter, text.dialect.nullmarker) == ("text", "\t", (r"\N",))
    assert (csv.source.format, csv.dialect.delimiter, csv.lines.null_if_empty) == ("csv", ",", "unquoted")
    assert (csv.lines.parse_header_line, csv.lines.num_header_lines) == (False, 0)
    assert not csv.bad_rows.max_bad_rows


@pytest.mark.parametrize(
    ("written", "delimiter"),
    [
        ("'|'", "|"),
        ("'\t'", "\t"),
        (r"'\t'", "\t"),
        (r'"\t"', "\t"),
        (r"E'\t'", "\t"),
        (r"'\x1c'", "\x1c"),
        (r"E'\001'", "\x01"),
        (r"'\u001c'", "\x1c"),
        (r"E'\''", "'"),
        ("'§'", "§"),
        ("E", "E"),
    ],
)
def test_delimiters(written, delimiter):
    assert dialect(f"DELIMITER: {written}").delimiter == delimiter.encode()


@pytest.mark.parametrize("name", ["UTF8", "LATIN1", "LATIN9", "WIN1252", "win866", "KOI8R", "SJIS", "GBK"])
def test_postgresql_names_of_encodings(name):
    assert codecs.lookup(dialect(f"ENCODING: {name}").encoding)


def test_scalars_stay_text_and_keys_are_case_blind():
    found = settings(
        "escape: OFF; Columns: [no: , On: int, '\"A \"\"b\"': 'numeric(9,2)']", top="password: 0123"
    )
    assert found.dialect.escape_char == "OFF"
    assert found.columns.field_defs == '"no", "on" int, "A ""b" numeric(9,2)'
    assert found.connection.password == "0123"


def test_an_emoji_as_json_spells_it():
    assert settings(top=r'PASSWORD: "\ud83d\ude00"').connection.password == "\U0001f600"


def test_flags_win_over_the_file():
    top = "HOST: file\nPORT: 1\nUSER: ann"
    mixed = settings(top=top, flags={"host": "flag"}).connection
    assert (mixed.host, mixed.port, mixed.username) == ("flag", 1, "ann")
    assert settings(top=top, flags={"dbname": "postgresql://flag/db"}).connection.host is None


def test_keys_of_gploads_own_server_and_tables_change_nothing():
    found = control(
        "SOURCE: {FILE: [b*, c], LOCAL_HOSTNAME: [etl], PORT: 8081, PORT_RANGE: [1, 2], SSL: true}; "
        "MAX_LINE_LENGTH: 65536",
        more="PRELOAD: [REUSE_TABLES: true, FAST_MATCH: true, STAGING_TABLE: s]\n  EXTERNAL: [SCHEMA: '%']",
    )
    assert found.sources == ["a.dat", "b*", "c"]
    assert (found.values, found.warnings) == (control().values, [])


def test_keys_that_act_otherwise_than_they_read_get_a_warning():
    found = control("QUOTE: '\"'; ERROR_TABLE: errors; ERROR_LIMIT: 2; ERROR_PERCENT: 5")
    assert [warning.split()[0] for warning in found.warnings] == ["QUOTE", "ERROR_TABLE", "ERROR_PERCENT"]
    assert found.logs_errors


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"given": "DELIMETER: ','"}, "job.yml, line 5: DELIMETER is not a key of INPUT"),
        ({"given": "TRANSFORM: prices"}, "TRANSFORM is not supported"),
        ({"given": "FORMAT: custom"}, "FORMAT takes one of text, csv"),
        ({"given": "HEADER: true; header: false"}, "HEADER is given twice"),
        ({"given": "HEADER: 2"}, "HEADER takes one of true"),
        ({"given": "ERROR_LIMIT: -1"}, "ERROR_LIMIT takes a whole number"),
        ({"given": "NULL_AS: [a]"}, "NULL_AS takes a single value"),
        ({"given": r'NULL_AS: "\0"'}, "NULL_AS cannot hold a NUL"),
        ({"given": r'NULL_AS: "\ud800"'}, "line 5: NULL_AS holds an escape"),
        ({"given": r'SOURCE: {FILE: ["\udcff"]}'}, "FILE holds an escape"),
        ({"given": r'COLUMNS: ["\ud800": int]'}, "COLUMNS holds an escape"),
        ({"more": "SQL: [BEFORE: a, BEFORE: b]"}, "BEFORE is given twice.* runs only the first.* semicolons"),
        ({"more": "SQL: [AFTER: a, AFTER: b]"}, "AFTER is given twice.* runs only the first"),
        ({"given": "SOURCE: {PORT: 1}"}, "FILE is missing"),
        ({"given": "SOURCE: {FILE: []}"}, "FILE is missing"),
        ({"given": "COLUMNS: [a, b]"}, "COLUMNS must hold entries"),
        ({"output": "MODE: merge; UPDATE_COLUMNS: [a]"}, "MATCH_COLUMNS must name a column"),
        ({"output": "MODE: update; MATCH_COLUMNS: [a]"}, "UPDATE_COLUMNS must name a column"),
        ({"output": "MODE: merge", "more": "PRELOAD: [TRUNCATE: true]"}, "TRUNCATE needs MODE insert"),
        ({"output": "MAPPING: {a: }"}, "a is missing"),
        ({"top": "VERSION: 2.0"}, "VERSION takes one of 1.0.0.1"),
        ({"top": "USER: !!python/object/apply:os.getcwd []"}, "tags and aliases are refused"),
        ({"top": "USER: &a x\nHOST: *a"}, "tags and aliases are refused"),
        ({"top": "USER: " + "[" * 100_000}, "nested more than 20 levels"),
        ({"top": "#" * 2_000_000}, "larger than 1 MB"),
        ({"top": "USER: \x01"}, "control character"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(parts, message):
    with pytest.raises(UsageError, match=message):
        control(**parts)


@pytest.mark.parametrize(
    "written", ["*hunter2", "!hunter2", "!hunter2!x", "'hunter2", "a: hunter2", "{hunter2}"]
)
def test_a_refusal_never_shows_the_password(written):
    with pytest.raises(UsageError) as refusal:
        control(top=f"PASSWORD: {written}")
    assert "hunter2" not in str(refusal.value)


PIECES = [
    "GPLOAD:",
    "INPUT:",
    "SOURCE:",
    "FILE:",
    *"\n []{}-:,?'\"a",
    "\n  ",
    "---",
    "\\U7FFFFFFF",
    "\\ud800",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_without_a_table_is_refused(text):
    Path("job.yml").write_text(text)
    with pytest.raises(UsageError, match=r"job\.yml"):
        read_control("job.yml", {})


def test_an_impossible_escape_is_refused():
    with pytest.raises(UsageError, match="not UTF-8"):
        control(top=r'USER: "\U7FFFFFFF"')
