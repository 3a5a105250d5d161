"""JSON Lines into a real table."""

import gzip
import json
import os
import random
import threading
import tracemalloc
from pathlib import Path

import pytest

from tests.support.json_lines import random_line
from tests.support.loading import load, refusal
from ybload.formats.jsonl import lines, reader, scan
from ybload.formats.jsonl.rows import split_objects
from ybload.options.load import ValueOptions

MANY = "".join(f'{{"id": {number}}}\n' for number in range(1, 301))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(reader, "SAMPLE_BYTES", 300)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 1000)


def saved(text, name="a.jsonl"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def texts(db, columns):
    return db.rows(f"SELECT {', '.join(f'{name}::text' for name in columns.split())} FROM t ORDER BY id")


def bad_file(run):
    return Path(run.events[-1]["bad_row_file"])


def test_values_reach_their_columns_exactly(db):
    db.run("CREATE TABLE t (id int, n numeric, s text, j json, b jsonb, a text[], m int[], d date)")
    text = r"""{"ID":1,"n":1.10,"s":1.10,"j":"1","b":"[1]","a":["x,\"",null,"NULL"],"m":[[1],[2]]}
    {"ID":2,"n":1e400,"s":"\ud83d\ude00\n","j":{"k": 1.0,"k":2},"b":{"k":1.50},"a":[],"d":"2024-02-29"}

    {"ID":3,"n":123456789012345678901234567890,"s":"","j":null,"b":"null","a":["NULL", "b c"]}"""
    assert load(db, saved(text)).numbers == (3, 3, 0, 0, 0, 0)
    assert texts(db, "n s j b a m d") == [
        ("1.10", "1.10", '"1"', '"[1]"', r'{"x,\"",NULL,"NULL"}', "{{1},{2}}", None),
        ("1" + "0" * 400, "😀\n", '{"k": 1.0,"k":2}', '{"k": 1.50}', "{}", None, "2024-02-29"),
        ("123456789012345678901234567890", "", None, '"null"', '{"NULL","b c"}', None, None),
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_random_lines_are_stored_as_the_server_reads_them(db, threads):
    rng = random.Random(3)
    given = [f'{{"id":{number},"v":{random_line(rng)}}}' for number in range(200)]
    given += [
        f'{{"id":{number},{random_line(rng).strip()[1:]}'.replace(",}", "}") for number in range(200, 400)
    ]
    db.run("CREATE TABLE t (id int, v jsonb, a jsonb, b json, c text)")
    given = [line.replace('"\\u00e9"', '"other"') for line in given]  # It would repeat the key é.
    load(db, saved("\n".join(given)), serialize_nested_as_json=True, num_cores=threads)
    differing = """
        SELECT line FROM unnest(%s::json[]) AS line LEFT JOIN t ON id = (line->>'id')::int
        WHERE (v::text, a::text, b::text) IS DISTINCT FROM
            ((line->'v')::jsonb::text,
             nullif((line->'a')::jsonb, 'null')::text, nullif((line->'b')::text, 'null'))
        OR CASE WHEN json_typeof(line->'c') IN ('object', 'array') THEN c::jsonb <> (line->'c')::jsonb
            ELSE c IS DISTINCT FROM line->>'c' END"""
    assert db.rows(differing, [given]) == []


@pytest.mark.parametrize(
    ("name", "encode", "options"),
    [
        ("a.ndjson.gz", lambda text: gzip.compress(text.encode()), {}),
        ("a.JSON", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        ("a.txt", lambda text: text.encode("utf-16"), {"format": "jsonl", "encoding": "UTF-16"}),
    ],
)
def test_a_file_loads_however_it_was_saved(db, name, encode, options):
    db.run("CREATE TABLE t (id int)")
    load(db, saved(encode(MANY), name), **options)
    assert db.rows("SELECT count(*), sum(id) FROM t") == [(300, 45150)]


def test_a_late_key_is_loaded_from_a_pipe(db):
    db.run("CREATE TABLE t (id int, late text DEFAULT 'x')")
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=(MANY + '{"id": 0, "Late": "y"}', "pipe"), daemon=True).start()
    load(db, "pipe", format="jsonl")
    assert db.rows("SELECT late, count(*) FROM t GROUP BY 1 ORDER BY 1") == [("y", 1), (None, 300)]


@pytest.mark.parametrize("options", [{}, {"dryrun": True}, {"rows_per_transaction": 100}])
def test_a_late_key_with_no_column_is_named(db, options):
    db.run("CREATE TABLE t (id int)")
    run = load(db, saved(MANY + '{"id": 0, "late": 1}'), **options)
    assert run.told("columns") == ["The table has no column for these fields, so they were not loaded: late"]
    assert run.result.rows_read == 301
    assert db.value("SELECT count(*) FROM t") == (0 if "dryrun" in options else 301)


def test_sql_may_name_a_late_key(db):
    db.run("CREATE TABLE t (id int)")
    load(db, saved(MANY + '{"late": {"id": -5}}'), set=["id=coalesce(id::int, (late::json->>'id')::int)"])
    assert db.rows("SELECT count(id), min(id) FROM t") == [(301, -5)]


def test_a_condition_may_name_a_late_key(db):
    db.run("CREATE TABLE t (id int)")
    run = load(db, saved(MANY + '{"id": 0, "late": "x"}'), where=["late = 'x'"])
    assert (run.result.rows_skipped, texts(db, "id")) == (300, [("0",)])


def test_a_fixed_line_keeps_its_line_number(db):
    db.run("CREATE TABLE t (id int, _source_row int)")
    run = load(db, saved('{"id": 1}\n\n{"id": 2\n'), max_bad_rows=1)
    bad_file(run).write_text(bad_file(run).read_text().replace('"id": 2', '"id": 2}'))
    load(db, bad_file(run))
    assert texts(db, "id _source_row") == [("1", "1"), ("2", "3")]


def test_arrays_load_into_vectors(vector_db):
    vector_db.run("CREATE TABLE embeddings (v vector(2), h halfvec(1))")
    load(vector_db, saved('{"v": [1, -2.5e-1], "h": [3]}'), "embeddings")
    assert vector_db.value("SELECT v::text || h::text FROM embeddings") == "[1,-0.25][3]"


def test_bad_rows_reload_once_fixed_even_with_a_new_key(db):
    db.run("CREATE TABLE t (id int, b jsonb, s text, extra json)")
    text = r"""{"id": 1, "s": "a"}
{"id": 2, "extra": "e",}
{"id": "x", "b": "str"}
{"id": 4, "b": {"k": 1, "k": 2}}
{"id": 5, "s": {"k": [1, " "]}}
{"id": 6, "s": "a\u0000b\ud800"}
"""
    first = load(db, saved(text), max_bad_rows=-1)
    assert first.bad == [2, 3, 4, 5, 6]
    bad_file(first).write_text(bad_file(first).read_text().replace("\nx\t", "\n3\t"))
    again = load(db, bad_file(first), max_bad_rows=-1)
    assert again.numbers == (5, 1, 0, 0, 4, 0)
    path = bad_file(again)
    path.write_text(path.read_text().replace(",}", "}").replace('"k": 2', '"l": 2'))
    load(db, path, serialize_nested_as_json=True, on_zero_char="REMOVE", on_invalid_char="REPLACE")
    assert texts(db, "b s extra") == [
        (None, "a", None),
        (None, None, '"e"'),
        ('"str"', None, None),
        ('{"k": 1, "l": 2}', None, None),
        (None, '{"k":[1," "]}', None),
        (None, "ab\ufffd", None),
    ]


def test_a_fixed_row_does_not_replace_a_later_one_of_its_key(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, s text)")
    run = load(
        db, saved('{"id":1,"s":"a","s":"b"}\n{"id":1,"s":"last"}\n'), write_op="upsert", max_bad_rows=1
    )
    bad_file(run).write_text(bad_file(run).read_text().replace('"s":"a",', ""))
    load(db, bad_file(run), write_op="upsert")
    assert texts(db, "s") == [("last",)]


def test_nested_values_follow_the_rules_of_other_formats(db):
    db.run("CREATE TABLE t (id int, s text, a int[])")
    assert "--serialize-nested-as-json" in refusal(db, saved('{"id":1,"s":{"k":1}}'))
    load(db, "a.jsonl", ignore_unsupported_schema=True)
    assert load(db, saved('{"id":2,"a":[1]}\n{"id":3,"a":{}}'), max_bad_rows=1).bad == [2]
    assert texts(db, "id s a") == [("1", None, None), ("2", None, "{1}")]


@pytest.mark.parametrize("options", [{}, {"decimal_comma": True}])
def test_a_number_keeps_its_point_beside_strings_with_decimal_commas(db, options):
    db.run("CREATE TABLE t (id int, n numeric)")
    load(db, saved('{"id":1,"n":1.234}\n{"id":2,"n":"1.234,5"}\n{"id":3,"n":1234e-2}'), **options)
    assert texts(db, "n") == [("1.234",), ("1234.5",), ("12.34",)]


def test_a_new_table_loses_nothing(db):
    first = '{"i":1,"n":1,"big":1,"code":"007","ok":true,"day":"2024-01-31","mixed":1,"o":{},"huge":1}\n'
    last = '{"n":1.10,"big":9223372036854775808,"code":"8","mixed":"1","o":[1e400],"huge":1e999999,"no":null}'
    load(db, saved(first * 30 + last), create_table=True)
    types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass"
    assert " ".join(name for (name,) in db.rows(f"{types} AND attnum > 0 ORDER BY attnum")) == (
        "bigint numeric numeric text boolean date jsonb jsonb text text"
    )
    assert db.rows("SELECT n::text, big::text, mixed::text, huge FROM t WHERE i IS NULL") == [
        ("1.10", "9223372036854775808", '"1"', "1e999999")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([{"id": number} for number in range(100)]), "is one JSON array"),
        (json.dumps([{"id": 1}], indent=2), "is one JSON array"),
        ('[{"id": 1},\n{"id": 2}\n]', "is one JSON array"),
        (json.dumps({"id": [1] * 200}, indent=2), "is pretty-printed"),
        ("[]\n", "is one JSON array"),
        ('{"id": 1,\n "b": 2}', "is pretty-printed"),
        (MANY.encode("utf-16"), "--encoding UTF-16"),
        (MANY + json.dumps({"id": "x" * 9000}), "Line 301 of"),
        ("".join(f'{{"k{number}": 1}}\n' for number in range(99)), "different keys, which is the limit"),
    ],
    ids=range(9),
)
def test_other_files_are_refused_whatever_the_limit_on_bad_rows(db, monkeypatch, text, message):
    monkeypatch.setattr(lines.JsonCutter, "max_row_bytes", 4000)
    monkeypatch.setattr(reader, "MAX_KEYS", 50)
    db.run("CREATE TABLE t (id int)")
    assert message in refusal(db, saved(text), max_bad_rows=-1)


def test_files_with_no_key_take_the_tables_columns(db):
    db.run("CREATE TABLE t (id int NOT NULL)")
    files = [saved(""), saved("\n{}\n", "b.jsonl"), saved('{"ID": 1', "c.jsonl")]
    run = load(db, [*files, saved('{"id": 0}', "d.jsonl")], max_bad_rows=-1)
    assert run.bad == [2, 1]
    bad_file(run).write_text(bad_file(run).read_text().replace('"ID": 1', '"ID": 1}'))
    load(db, bad_file(run), max_bad_rows=1)
    assert texts(db, "id") == [("0",), ("1",)]


def test_describe_shows_every_key(ybload, db):
    db.run("CREATE TABLE t (id int)")
    output = ybload("-t", "t", "--describe", saved(MANY + '{"id": "x", "late": [1]}')).out
    assert "id: number or string" in output and "late: array" in output


def test_a_key_in_another_spelling_does_not_become_null(db):
    db.run("CREATE TABLE t (id int)")
    source = saved(MANY + '{"ID":301}\n{"id":302,"ID":0}\n')
    run = load(db, source, max_bad_rows=1)
    assert run.bad == [301]
    assert "1 bad row" in refusal(db, bad_file(run))
    load(db, saved(bad_file(run).read_text().replace('{"ID":301}', '{"id":301}'), "fixed.bad"))
    expected = [(str(number),) for number in range(1, 303)]
    assert sorted(texts(db, "id")) == sorted(expected)
    db.run("TRUNCATE t")
    load(db, source, set='id=coalesce(id, "ID")::int')
    assert sorted(texts(db, "id")) == sorted(expected)


@pytest.mark.parametrize(("kind", "stored"), [("hstore", '"a"=>"1.10", "b"=>NULL'), ("pair", "(1.10,)")])
def test_an_object_is_refused_with_sql_that_loads_it(db, kind, stored):
    db.run("CREATE EXTENSION hstore; CREATE TYPE pair AS (a numeric, b text)")
    db.run(f"CREATE TABLE t (id int, v {kind})")
    source = saved('{"id":1,"v":{"a":1.10,"b":null}}\n{"id":2,"v":null}\n')
    sql = refusal(db, source).partition("its JSON, as ")[2].partition(" does")[0]
    load(db, source, set=f"v = {sql}")
    assert texts(db, "v") == [(stored,), (None,)]


@pytest.mark.parametrize("element", [b"1,", b"[],"])
def test_a_line_of_only_tokens_takes_bounded_memory(element, monkeypatch):
    monkeypatch.setattr(scan, "_TOKENS_AT_ONCE", 1 << 17)
    line = b'{"a":[' + element * ((1 << 20) // len(element)) + b"1]}\n"
    tracemalloc.start()
    try:
        assert not split_objects(line, ValueOptions()).errors
        assert tracemalloc.get_traced_memory()[1] < 34 * len(line)
    finally:
        tracemalloc.stop()
