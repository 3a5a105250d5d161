"""What the files hold, as other programs see them."""

import bz2
import csv
import gzip
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tests.support import programs
from tests.unloader.harness import NUMBERS, everything, unload
from ybload.errors import MismatchError
from ybload.unloader import parquet as our_parquet
from ybload.unloader import run


def test_text_is_what_copy_writes(module_db):
    query = r"SELECT n, E'a\tb\\' || chr(n), NULL AS nothing FROM generate_series(1, 300) n"
    [file] = unload(module_db, select=query + ";\n", format="text")
    with module_db.connection.cursor().copy(f"COPY ({query}) TO STDOUT") as copy:
        assert file.read_bytes() == b"".join(map(bytes, copy))
    assert everything() == ["unload_00001.txt"]


@pytest.mark.parametrize("compress, opener", [(None, open), ("gzip", gzip.open), ("bzip2", bz2.open)])
def test_csv_files_are_full_in_order_and_each_has_a_header(module_db, compress, opener):
    files = unload(
        module_db, select=NUMBERS.format(5000) + " -- note", compress=compress, max_file_size="20kb"
    )
    numbers = []
    for file in files:
        with opener(file, "rt", newline="") as text:
            header, *rows = csv.reader(text)
        assert header == ["n", "hash"]
        numbers += [int(row[0]) for row in rows]
    assert numbers == list(range(1, 5001))
    assert len(files) > 3
    assert all(18_000 < file.stat().st_size <= 20_480 for file in files[:-1])


@pytest.mark.parametrize("limit", [3000, 40_000, 2_500_000])
@pytest.mark.parametrize("compress", [None, "zstd"])
def test_parquet_files_keep_to_the_limit(module_db, monkeypatch, limit, compress):
    monkeypatch.setattr(run, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(our_parquet, "ROW_GROUP_BYTES", 100_000)
    count = limit // 6
    query = f"SELECT *, (n * 7919::int8 % 32768)::int2 AS small FROM ({NUMBERS.format(count)}) numbers"
    files = unload(module_db, select=query, format="parquet", compress=compress, max_file_size=str(limit))
    assert len(files) > 2
    assert all(0.7 * limit < file.stat().st_size <= limit for file in files[:-1])
    assert parquet.read_table(files)["n"].to_pylist() == list(range(1, count + 1))
    assert (
        parquet.read_metadata(files[0]).row_group(0).column(0).compression == (compress or "snappy").upper()
    )


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_row_larger_than_the_limit_gets_a_file_to_itself(module_db, capsys, format):
    noise = random.Random(1).randbytes(9000).hex()
    query = f"SELECT unnest(ARRAY['a', '{noise}', 'b']) AS x"
    files = unload(module_db, select=query, format=format, max_file_size="4KB")
    assert [file.stat().st_size > 4096 for file in files] == [False, True, False]
    assert f"pass --max-file-size: {files[1].name}" in capsys.readouterr().err


def test_parquet_values_mean_the_same_to_another_reader(module_db):
    query = """SELECT '-0.05'::numeric(15,2) a, '1969-12-31'::date b,
        '2001-02-03 04:05:06.7+02'::timestamptz c,
        '{1,NULL}'::int[] d, '{}'::text[] e, 'x'::char(2) f, '{"a":1}'::jsonb g, '1 mon'::interval h"""
    [row] = parquet.read_table(unload(module_db, select=query, format="parquet")).to_pylist()
    moment = datetime(2001, 2, 3, 2, 5, 6, 700_000, UTC)
    expected = [Decimal("-0.05"), date(1969, 12, 31), moment, [1, None], [], "x ", '{"a": 1}', "1 mon"]
    assert list(row.values()) == expected


@settings(max_examples=40)
@given(st.data())
def test_decimals_of_any_precision_and_scale(module_db, data):
    precision = data.draw(st.integers(1, 20))
    scale = data.draw(st.integers(0, precision))
    wholes = data.draw(st.lists(st.integers(1 - 10**precision, 10**precision - 1), min_size=1))
    numbers = [*(Decimal(whole).scaleb(-scale) for whole in wholes), None]
    listed = ",".join(map(str, numbers[:-1]))
    query = f"SELECT unnest('{{{listed},NULL}}'::numeric[])::numeric({precision},{scale}) AS x"
    files = unload(module_db, select=query, format="parquet", overwrite=True)
    assert parquet.read_table(files)["x"].to_pylist() == numbers


def test_late_values_without_a_parquet_type_cost_one_more_pass(module_db, monkeypatch, capsys):
    monkeypatch.setattr(run, "CHUNK_BYTES", 1000)
    query = """SELECT n, (CASE n WHEN 5000 THEN 'NaN' ELSE 1.5 END)::numeric(4,2) AS late,
        CASE n WHEN 9000 THEN '{{1}}' ELSE ARRAY[n] END AS later
        FROM generate_series(1, 9000) n ORDER BY n DESC"""
    table = parquet.read_table(unload(module_db, select=query, format="parquet", max_file_size="20KB"))
    assert table["n"].to_pylist() == list(range(9000, 0, -1))
    assert table.slice(4000, 1).to_pylist() == [{"n": 5000, "late": "NaN", "later": "{5000}"}]
    assert capsys.readouterr().err.count("Starting again") == 1
    assert not [name for name in everything() if name.startswith("_")]


@pytest.mark.parametrize(
    "value, options, message",
    [
        ("漢", {"encoding": "LATIN1"}, r"U\+6F22"),
        ("¥", {"encoding": "shift_jis"}, r"U\+00A5"),
        ("nil", {"format": "text", "nullmarker": "nil"}, "would load back as NULL"),
        ("", {"format": "text", "nullmarker": ""}, "would load back as NULL"),
        ("sep=;", {"header": False}, "give --header"),
    ],
)
def test_a_value_that_would_not_load_back_fails_the_unload(module_db, value, options, message):
    with pytest.raises(MismatchError, match=message):
        unload(module_db, select=f"SELECT '{value}' AS a, NULL AS b", **options)
    assert everything() == []


def test_last_rows_of_nulls_load_back_with_no_option(db, ybload):
    db.run("CREATE TABLE t (a int, b text); CREATE TABLE back (LIKE t)")
    db.run("INSERT INTO t VALUES (1, ''), (NULL, NULL), (NULL, NULL)")
    assert programs.run("ybunload", "-d", db.uri, "-t", "t", "-o", "out").code == 0
    assert ybload("-t", "back", "out").code == 0
    assert db.rows("TABLE back") == db.rows("TABLE t")
