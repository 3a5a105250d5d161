"""A field's own values prove its date order or its number marks, however the load is run."""

import random
import re
from contextlib import nullcontext
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import csv, load, parquet, piped, refusal, stream, try_load
from ybload.badrows import syntax
from ybload.formats.delimited import reader
from ybload.loader.plan import notation_scan, point_watch

WAYS = [
    {},
    {"num_cores": 1},
    {"num_cores": 3, "connections": 2},
    {"rows_per_transaction": 70},
    {"truncate_before_insert": True},
]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 512)
    monkeypatch.setattr("ybload.loader.pipeline.scheduler.BATCH_BYTES", 512)


def numbered(values, name="in.csv"):
    return csv("n;v\n" + "".join(f"{n};{value}\n" for n, value in enumerate(values)), name)


def columns(values):
    return {"n": range(len(values)), "v": values}


def table(db, sql_type):
    db.run(f"CREATE TABLE t (n int, v {sql_type})")


def stored(db):
    return [value for (value,) in db.rows("SELECT v::text FROM t ORDER BY n")]


PROVED = [
    ("date", ["03/04/2024", "14/03/2024"], ["2024-04-03", "2024-03-14"]),
    ("date", ["03/04/2024", "03/14/2024"], ["2024-03-04", "2024-03-14"]),
    ("date", ["2024-01-02", "3.4.2024", "25.04.2024"], ["2024-01-02", "2024-04-03", "2024-04-25"]),
    ("date", ["03/04/24", "3/14/24"], ["2024-03-04", "2024-03-14"]),
    ("date", ["14/03/24", "01/02/99"], ["2024-03-14", "1999-02-01"]),
    ("timestamp", ["14-03-2024 10:30"], ["2024-03-14 10:30:00"]),
    ("numeric", ["1,234", "1,234.50"], ["1234", "1234.50"]),
    ("numeric", ["1234,5", "-1234,50"], ["1234.5", "-1234.50"]),
    ("numeric", ["1.234", "1.234,50"], ["1234", "1234.50"]),
    ("float8", [" 1.234 ", "7", "1.234,5"], ["1234", "7", "1234.5"]),
    ("int", ["1.234", "1.000", "1.234.567"], ["1234", "1000", "1234567"]),
    ("int", ["1,000", "1,234,567"], ["1000", "1234567"]),
]


@pytest.mark.parametrize(("sql_type", "texts", "expected"), PROVED)
def test_values_prove_their_notation_in_text_and_parquet(db, sql_type, texts, expected):
    table(db, sql_type)
    for source in numbered(texts), parquet("in.parquet", columns(texts)):
        run = load(db, source, truncate_before_insert=True)
        assert stored(db) == expected
        assert any("Field v has" in note for note in run.told("note"))


@pytest.mark.parametrize(
    ("sql_type", "texts", "option"),
    [
        ("date", ["03/04/2024"], "--date-style"),
        ("date", ["03/04/2024", "14/03/2024", "03/14/2024"], "--date-style"),
        ("date", ["14/03/24", "30/02/24"], "--date-style"),
        ("date", ["14/03/2024", "99/03/14"], "--date-style"),
        ("date", ["03/04/2024", "99/99/9999", "13/00/2024"], "--date-style"),
        ("numeric", ["1,234"], "--decimal-point"),
        ("numeric", ["1,234", "1,5", "1,234.5"], "--decimal-comma"),
    ],
)
def test_no_proof_or_two_name_the_option(db, sql_type, texts, option):
    table(db, sql_type)
    run = try_load(db, numbered(texts), max_bad_rows=-1)
    assert run.error and not stored(db)
    assert option in run.told("bad_row")[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("sql_type", "usual", "last", "expected"),
    [("numeric", "1.234", "1.234,50", "1234"), ("date", "03/04/2024", "14/03/2024", "2024-04-03")],
)
def test_proof_on_the_last_line_counts(db, way, sql_type, usual, last, expected):
    table(db, sql_type)
    first = "7" if sql_type == "numeric" else "2020-01-01"
    run = load(db, numbered([first] * 200 + [usual] * 200 + [last]), **way)
    assert run.numbers == (401, 401, 0, 0, 0, 0)
    assert stored(db)[:-1] == [first] * 200 + [expected] * 200


@pytest.mark.parametrize("way", WAYS)
def test_a_contradiction_on_the_last_line_counts(db, way):
    table(db, "date")
    run = load(db, numbered(["2020-01-01", *["14/03/2024"] * 300, "03/14/2024"]), max_bad_rows=-1, **way)
    assert stored(db) == ["2020-01-01"]
    assert any("'14/03/2024' and '03/14/2024'" in note for note in run.told("note"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("others", [["1.5", "1.234,50"], ["2,5"]])
def test_a_point_in_doubt_is_never_stored(db, way, others):
    table(db, "numeric")
    assert "--decimal-comma" in refusal(db, numbered(["1.234"] * 300 + others), max_bad_rows=-1, **way)
    assert not stored(db)


def test_a_stray_comma_among_decimal_points_is_a_bad_row(db):
    table(db, "numeric")
    texts = ["1.5", "1.234", "2,5"]
    assert "--decimal-point" in refusal(db, stream(columns(texts)), max_bad_rows=1)
    for source, options in (numbered(texts), {}), (stream(columns(texts)), {"decimal_point": True}):
        assert load(db, source, max_bad_rows=1, truncate_before_insert=True, **options).result.bad_rows == 1
        assert stored(db) == ["1.5", "1.234"]


def test_rows_that_are_not_loaded_count_as_proof(db):
    table(db, "numeric")
    load(db, numbered(["1.234"] * 300 + ["1.234,50"]), only_rows="in.csv:2-3")
    assert stored(db) == ["1234", "1234"]


def test_a_dry_run_proves_too(db):
    table(db, "date")
    assert load(db, numbered(["03/04/2024", "14/03/2024"]), dryrun=True).result.rows_read == 2


def test_each_source_and_field_has_its_own_notation(db):
    db.run("CREATE TABLE t (a date, b date, c numeric)")
    Path("1.csv").write_text("a;b;c\n03/04/2024;03/04/2024;1.234\n14/03/2024;03/14/2024;1.5\n")
    Path("2.csv").write_text("a;b;c\n03/04/2024;2024-01-01;1.234\n03/14/2024;2024-01-01;1.234,5\n")
    assert len(load(db, ["1.csv", "2.csv"]).told("again")) == 1
    assert db.rows("SELECT a::text, b::text, c::text FROM t")[::2] == [
        ("2024-04-03", "2024-03-04", "1.234"),
        ("2024-03-04", "2024-01-01", "1234"),
    ]


def test_an_option_is_not_overruled(db):
    table(db, "date")
    assert load(db, numbered(["03/04/2024", "14/03/2024"]), date_style="MDY", max_bad_rows=1).bad == [3]
    assert stored(db) == ["2024-03-04"]
    assert "cannot be used" in refusal(db, "in.csv", decimal_comma=True, decimal_point=True, code=2)


def test_a_stream_names_the_option_and_stores_no_point_in_doubt(db):
    table(db, "numeric")
    texts = ["1.234"] * 300 + ["1.234,50"]
    for ordered in texts, texts[::-1]:
        assert "--decimal-comma" in refusal(db, stream(columns(ordered), 50), max_bad_rows=-1)
    assert not stored(db)
    db.run("CREATE TABLE u (n int, v date)")
    assert "--date-style" in try_load(db, stream(columns(["14/03/2024"])), "u").told("bad_row")[0]


def test_clean_sources_are_read_once(db, monkeypatch):
    monkeypatch.delattr(notation_scan, "scan_notations")
    db.run("CREATE TABLE t (a date, b numeric)")
    Path("in.csv").write_text("a,b\n2024-03-04,1.234\n4 Mar 2024,12.345\nnever,n/a\n")
    assert not load(db, "in.csv", max_bad_rows=1).told("again")


def test_a_bad_file_keeps_the_notation(db):
    db.run("CREATE TABLE t (n int CONSTRAINT c CHECK (n > 0), d date, v numeric)")
    Path("in.csv").write_text("n;d;v\n0;03/04/2024;1.234\n1;14/03/2024;1.234,5\n")
    first = load(db, "in.csv", max_bad_rows=1).result.bad_row_file
    second = try_load(db, first, max_bad_rows=1).events[-1]["bad_row_file"]
    assert '"notations": [null, "DMY", "1.234,56"]' in Path(second).read_text()
    db.run("ALTER TABLE t DROP CONSTRAINT c")
    load(db, first)
    assert db.rows("SELECT d::text, v FROM t WHERE n = 0") == [("2024-04-03", 1234)]


@pytest.mark.parametrize("version", [1, syntax.VERSION])
def test_a_bad_file_proves_nothing_itself(db, version):
    table(db, "numeric")
    path = Path(load(db, numbered(["1.5", "2,5", "1,234"]), max_bad_rows=2).result.bad_row_file)
    path.write_text(re.sub(r'"version": \d+', f'"version": {version}', path.read_text()))
    assert "bad row" in refusal(db, path)
    load(db, path, decimal_comma=True)
    assert stored(db) == ["1.5", "2.5", "1.234"]


def test_a_bad_file_refuses_the_other_decimal_mark(db):
    table(db, "numeric")
    path = load(db, numbered(["1,5", "x"]), decimal_comma=True, max_bad_rows=1).result.bad_row_file
    assert "other decimal mark" in refusal(db, path, decimal_point=True, code=2)


@pytest.mark.parametrize("seed", range(6))
def test_random_values_load_as_they_were_meant(db, seed):
    rng = random.Random(seed)
    days = [date(1990, 1, 1) + timedelta(rng.randrange(15000)) for _ in range(200)]
    amounts = [
        Decimal(rng.randrange(-(10 ** rng.randrange(9)), 10**6)).scaleb(-rng.randrange(4)) for _ in days
    ]
    marks = str.maketrans(",.", ".," if seed % 2 else ",.")
    spelling = rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%y"])
    db.run("CREATE TABLE t (n int, d date, v numeric)")
    data = columns([f"{amount:,}".translate(marks) for amount in amounts])
    load(db, pa.table(data | {"d": [day.strftime(spelling) for day in days]}))
    assert db.rows("SELECT d, v FROM t ORDER BY n") == list(zip(days, amounts, strict=True))


@pytest.mark.parametrize(
    ("option", "texts"),
    [("decimal_comma", ["1.234", "1.234,50", "2,5"]), ("decimal_point", ["1,234", "1,234.50", "2.5"])],
)
def test_a_new_table_gets_a_numeric_column(db, option, texts):
    load(db, numbered(texts), create_table=True, **{option: True})
    assert db.rows("SELECT v FROM t ORDER BY n") == [(1234,), (Decimal("1234.5"),), (Decimal("2.5"),)]


@pytest.mark.parametrize(
    ("delimiter", "sql_type", "texts", "option", "expected"),
    [
        (";", "numeric", ["1,234", "2,50"], None, ["1.234", "2.50"]),
        (",", "numeric", ["1,234", "0.5"], None, ["1234", "0.5"]),
        (",", "numeric", ["1,234", "2,50"], "decimal_comma", ["1.234", "2.50"]),
        (";", "numeric", ["1,234", "0.5"], "decimal_point", ["1234", "0.5"]),
        (";", "int", ["1,000", "12,000", "1,00"], "decimal_point", ["1000", "12000"]),
    ],
)
def test_one_stray_value_does_not_settle_commas_against_the_delimiter(
    db, delimiter, sql_type, texts, option, expected
):
    table(db, sql_type)
    rows = [f'{n}{delimiter}"{text}"' for n, text in enumerate(texts)]
    Path("in.csv").write_text("\n".join([f"n{delimiter}v", *rows]))
    if option:
        assert f"--{option.replace('_', '-')}" in refusal(db, "in.csv", max_bad_rows=1)
    load(db, "in.csv", max_bad_rows=1, **({option: True} if option else {}))
    assert stored(db) == expected


def test_a_decimal_comma_casts_doubt_on_the_points_of_other_fields_and_sources(db):
    table(db, "numeric")
    Path("both.csv").write_text("n;v\n1.000;2,50\n25.000;1.234,50\n")
    piped = stream({"n": ["1.000", "3"], "v": ["2,50", "4"]})
    files = [numbered(["1.234,50"], "jan.csv"), numbered(["2.500"], "feb.csv")]
    for source in "both.csv", piped, files:
        assert "--decimal-comma" in refusal(db, source, max_bad_rows=1)
    load(db, ["both.csv", "feb.csv"], decimal_comma=True)
    assert db.rows("SELECT n, v::text FROM t ORDER BY n") == [(0, "2500"), (1000, "2.50"), (25000, "1234.50")]


def test_money_beside_decimal_commas(db):
    db.run("CREATE TABLE t (n money, v numeric)")
    Path("in.csv").write_text("n;v\n1,50;1,50\n1.234,50;2\n")
    for options in {}, {"decimal_comma": True}:
        load(db, "in.csv", truncate_before_insert=True, **options)
        assert db.rows("SELECT n::numeric::text FROM t") == [("1.50",), ("1234.50",)]
    for text in "n;v\n1,234;1,50\n", "n;v\n1.234;1,50\n", "n;v\n1.200;2\n":
        assert "--decimal-comma" in refusal(db, csv(text))


@pytest.mark.parametrize("text", ["3,50 €", "$3,50", "(1.234,50)"])
def test_money_with_a_currency_and_a_decimal_comma_is_a_bad_row(db, text):
    table(db, "money")
    assert "--decimal-comma" in try_load(db, numbered([text])).told("bad_row")[0]


def test_a_decimal_comma_in_money_alone_is_a_bad_row(db):
    table(db, "money")
    first = load(db, numbered(["3,50", "$1,234.50"]), max_bad_rows=1)
    assert "--decimal-comma" in first.told("bad_row")[0]
    load(db, first.result.bad_row_file, decimal_comma=True)
    assert db.rows("SELECT v::numeric::text FROM t ORDER BY n") == [("3.50",), ("1234.50",)]


@pytest.mark.parametrize("sql_type", ["int", "numeric", None])
def test_unproved_points_in_a_file_of_semicolons_name_the_options(db, sql_type):
    if sql_type:
        table(db, sql_type)
    source = numbered(["1.000", "25", "12.000"])
    assert "--decimal-point" in refusal(db, source, create_table=True)
    load(db, source, create_table=True, decimal_comma=True)
    assert stored(db) == ["1000", "25", "12000"]


@pytest.mark.parametrize("columns", ["n int, v numeric", "n int, v numeric, note text"])
@pytest.mark.parametrize(
    ("delimiter", "note"), [("\t", "2,50"), ("|", "1.234,50 €"), (",", '"12,5 kg"'), (";", "x")]
)
def test_a_decimal_comma_in_any_field_casts_doubt_on_a_point(db, columns, delimiter, note):
    db.run(f"CREATE TABLE t ({columns})")
    rows = [("n", "v", "note"), ("0", "1.200", ""), *[("1", "7", "")] * 300, ("2", "7", note)]
    text = "".join(delimiter.join(row) + "\n" for row in rows)
    for way in WAYS[1:4]:
        assert "--decimal-comma" in refusal(db, csv(text), **way)
        with piped(text) as pipe:
            assert "--decimal-comma" in refusal(db, pipe, **way)
    assert not stored(db)
    load(db, "in.csv", decimal_comma=True)
    assert stored(db)[0] == "1200"


@pytest.mark.parametrize("last", ["2|0.5|2,50", "2|7|1,2\n3|7|1,2,3", "2|7|Rome, 2,50 each", "2|7|1,234"])
def test_commas_that_are_no_decimal_marks_cast_no_doubt(db, last):
    table(db, "numeric")
    text = f"n|v|note\n1|1.200|a\n{last}\n"
    with piped(text) as pipe:
        for source in csv(text), pipe:
            load(db, source, truncate_before_insert=True)
            assert stored(db)[0] == "1.200"


def test_a_stream_commits_no_step_with_an_unproved_point(db):
    table(db, "numeric")
    with piped("n|v\n" + "1|1.234\n" * 3000 + "2|1.234,50\n") as pipe:
        assert "--decimal-point" in refusal(db, pipe, rows_per_transaction=10)
    assert not stored(db)
    with piped("n|v\n" + "1|0.125\n2|1.234\n" * 100) as pipe:
        assert load(db, pipe, rows_per_transaction=90).result.rows_loaded == 200


@pytest.mark.parametrize(
    "text",
    ["n;v;w\n1;7;x\n2;1.200;a;?\n", "n|v|w\n1,00|7|x\n2|1.200|a|?\n", "n|v|w\n1|7|x\n2|1.200|2,50|?\n"],
)
@pytest.mark.parametrize(("option", "expected"), [("decimal_comma", "1200"), ("decimal_point", "1.200")])
def test_a_point_in_a_fixed_malformed_line_is_doubted_too(db, text, option, expected):
    db.run("CREATE TABLE t (n numeric, v numeric, w text)")
    path = Path(load(db, csv(text), max_bad_rows=1).result.bad_row_file)
    path.write_text(re.sub(r"(?m).\?$", "", path.read_text()))
    again = try_load(db, path, max_bad_rows=1)
    assert "--decimal-comma" in again.told("bad_row")[0]
    load(db, path, **{option: True})
    assert stored(db) == ["7", expected]


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize(
    ("text", "doubted"),
    [
        ("n|v|w\n1|1.200|a|?\n2|7|2,50 €\n", True),
        ("n|v|w\n1|1.200|a|?\n2|7|2,50|?\n3|7|b\n", True),
        ("n|v|w\n1|1.200|a|?\n2|7|b\n", False),
        ("n;v;w\n1;1.200;a;?\n2;0.5;2,50\n", False),
    ],
)
def test_a_fixed_malformed_line_is_read_as_it_would_be_in_its_source(db, text, doubted, pipe):
    db.run("CREATE TABLE t (n numeric, v numeric, w text)")
    with piped(text) if pipe else nullcontext(csv(text)) as source:
        path = Path(load(db, source, max_bad_rows=2).result.bad_row_file)
    path.write_text(re.sub(r"(?m).\?$", "", path.read_text()))
    told = try_load(db, path).told("bad_row")
    assert ["--decimal-comma" in message for message in told] == [True] * doubted
    assert ("1.200" in stored(db)) != doubted


@pytest.mark.parametrize("proof_first", [True, False])
def test_the_batches_of_a_pipe_are_judged_in_order(db, monkeypatch, proof_first):
    units = point_watch.PointWatch.__call__

    def read_backwards(*given):
        found = list(units(*given))
        batches = [list(unit.read()) for unit in reversed(found)]
        return (unit._replace(read=batches.pop().__iter__) for unit in found)

    monkeypatch.setattr(point_watch.PointWatch, "__call__", read_backwards)
    table(db, "numeric")
    lines = ["1;0.5\n", *["2;7\n"] * 600, "3;1.200\n"]
    with piped("n;v\n" + "".join(lines if proof_first else lines[::-1])) as pipe:
        assert bool(try_load(db, pipe).error) != proof_first


@pytest.mark.parametrize("amount", ["1.234,50-", "12,50 €", "1 234,50", "1\u202f234,50"])
def test_a_bad_amount_with_a_decimal_comma_casts_doubt_on_a_point(db, amount):
    table(db, "numeric")
    text = f"n|v\n1|{amount}\n2|1.200\n"
    with piped(text) as pipe:
        for source in csv(text), pipe:
            assert "--decimal-comma" in refusal(db, source, max_bad_rows=1)
