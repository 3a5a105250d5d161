import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import orc

from tests.convert.harness import column_type, stored
from tests.formats.columnar.reading import (
    Counted,
    batches,
    opened,
    tables_and_fields,
    values,
    written,
    written_out,
)
from tests.support.loading import load, parquet
from ybload.convert.choose import choose
from ybload.convert.column_type import Rules
from ybload.formats.reader import BATCH_BYTES
from ybload.parquet import decode, reader


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.parquet"


@settings(max_examples=50)
@given(tables_and_fields(), st.integers(1, 9), st.booleans())
def test_any_fields_come_back_in_the_order_asked(tmp_path_factory, drawn, group, compliant):
    table, fields = drawn
    path = tmp_path_factory.getbasetemp() / "any.parquet"
    written(path, table, row_group_size=group, use_compliant_nested_type=compliant)
    assert values(opened(path), fields) == [table.column(field).to_pylist() for field in fields]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_codecs(path, compression, page_version):
    table = {"a": [1, None], "b": ["x", "y"]}
    written(path, table, compression=compression, data_page_version=page_version, write_page_checksum=True)
    assert values(opened(path)) == list(table.values())


def test_rows_are_counted_when_no_field_is_wanted(path):
    written(path, {"a": range(10)}, row_group_size=3)
    assert [list(batch.numbers) for batch in batches(opened(path), [])] == [list(range(1, 11))]


def test_a_file_without_rows_has_a_schema_and_no_units(path):
    found = opened(written(path, {"a": pa.array([], pa.int8())}))
    assert (found.rows, found.schema.names, list(found.units([0]))) == (0, ["a"], [])


@pytest.mark.parametrize("kind", ["plain", "dictionary", "nested dictionary"])
def test_tiny_row_groups_share_a_batch(path, kind):
    texts = pa.array([f"t{row // 7}" for row in range(2000)])
    column = texts if kind == "plain" else texts.dictionary_encode()
    if kind == "nested dictionary":
        column = pa.StructArray.from_arrays([column], ["a"])
    (batch,) = batches(opened(written(path, {"a": column}, row_group_size=10)))
    assert batch.columns[0].to_pylist() == column.to_pylist()


def test_units_are_runs_of_row_groups_that_add_up_to_the_file(path):
    found = opened(written(path, {"a": np.arange(2_000_000)}, row_group_size=50_000, use_dictionary=False))
    units = list(found.units([0]))
    assert len(units) > 2 and all(BATCH_BYTES <= unit.size <= 2 * BATCH_BYTES for unit in units[:-1])
    assert sum(unit.stored for unit in units) == path.stat().st_size
    assert all((batch.columns[0].to_numpy() + 1 == batch.numbers).all() for batch in batches(found))


LONG = "x" * 100_000
SWELLING = {
    "plain": ([LONG] * 1000, {"use_dictionary": False}),
    "dictionary": ([LONG] * 1000, {}),
    "after short rows": ([None] * 400 + [LONG] * 1000, {}),
    "kept as a dictionary": ([""] * 40_000 + [LONG] * 1000, {}),
    "prefixes": ([LONG] * 1000, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "in a list": ([[LONG]] * 1000, {}),
}


@pytest.mark.parametrize("case", SWELLING)
def test_one_large_row_group_streams_whatever_its_footer_suggests(path, case):
    column, options = SWELLING[case]
    written(path, {"a": column}, compression="zstd", write_batch_size=8, **options)
    before, total, held = pa.total_allocated_bytes(), 0, 0
    for batch in batches(opened(path)):
        held = max(held, pa.total_allocated_bytes() - before)
        assert written_out(batch) <= 2 * BATCH_BYTES
        total += written_out(batch)
    assert total > 1000 * len(LONG) > 3 * held


def test_only_strings_with_few_values_become_dictionaries(path):
    rows = range(20_000)
    table = {"few": [f"v{row % 5}" for row in rows], "many": [f"v{row}" for row in rows]}
    found = opened(written(path, table))
    kinds = {
        tuple(pa.types.is_dictionary(column.type) for column in batch.columns) for batch in batches(found)
    }
    assert kinds == {(True, False)}
    assert found.schema.types == [pa.string(), pa.string()]
    assert values(found) == list(table.values())


@pytest.mark.parametrize("kind", [pa.string_view(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_a_conversion_for_the_schema_s_type_takes_the_batch_s_dictionary(module_db, path, kind):
    found = opened(written(path, {"a": pa.array(["1", None] * 3000, kind)}))
    (batch,) = batches(found)
    conversion = choose(found.schema[0].type, column_type(module_db, "integer"), Rules())
    assert stored(module_db, batch.columns[0][:4], "integer", conversion=conversion) == ["1", None] * 2


def test_files_with_one_schema_share_it(tmp_path):
    first, second = (
        opened(written(tmp_path / f"{n}.parquet", {"a": [n]}, {"pandas": str(n)})) for n in (1, 2)
    )
    other = opened(written(tmp_path / "3.parquet", {"a": pa.array([3], pa.int32())}))
    assert first.schema is second.schema
    assert other.schema.types == [pa.int32()]


def test_a_pickled_reader_reads_the_same(path):
    found = opened(written(path, {"a": [date(1001, 1, 7)]}), calendar="julian")
    assert values(pickle.loads(pickle.dumps(found))) == values(found) == [[date(1001, 1, 1)]]


def test_a_footer_that_is_not_kept_is_read_again(path, monkeypatch):
    found = opened(written(path, {"a": [1]}))
    monkeypatch.setattr(reader, "_footers", reader._FooterBudget(0))
    assert values(opened(path)) == values(found) == [[1]]


def test_a_footer_longer_than_the_first_read(path):
    assert values(opened(written(path, {"a": [1]}, {"padding": "x" * 100_000}))) == [[1]]


@pytest.mark.parametrize(
    ("pandas", "names"),
    [('{"index_columns": ["i", {"kind": "range"}]}', {"i"}), ("{", set()), ("[]", set())],
)
def test_pandas_index_fields(path, pandas, names):
    assert opened(written(path, {"a": [1], "i": [2]}, {"pandas": pandas})).index_fields == names


def test_remote_reads_are_few_and_skip_unwanted_fields(path):
    numbers = np.arange(300_000)
    table = {"wide": numbers, **{f"n{index}": numbers % 7 for index in range(10)}}
    source = Counted(written(path, table, use_dictionary=[*table][1:], compression="none"))
    found = opened(source)
    assert (
        sum(batch.columns[1].to_numpy().sum() for batch in batches(found, [1, 3, 9])) == (numbers % 7).sum()
    )
    assert len(source.requests) == 2 and sum(source.requests) < source.size / 2


def test_a_remote_row_group_too_large_to_hold_is_read_in_parts(path, monkeypatch):
    monkeypatch.setattr(decode, "_REMOTE_READ_BYTES", 1 << 20)
    source = Counted(written(path, {"a": np.arange(300_000)}, use_dictionary=False, compression="none"))
    assert values(opened(source)) == [list(range(300_000))]
    assert max(source.requests) < 1 << 20


def test_fields_are_described_as_parquet_tools_does(path):
    table = {
        "languages": [{"mother_language": "Spanish", "other_languages": ["English"]}],
        "price (net)": pa.array([Decimal(1)], pa.decimal128(9, 2)),
        "at": pa.array([0], pa.timestamp("ms", "UTC")),
        "small": pa.array([0], pa.uint8()),
    }
    found = opened(written(path, table, use_compliant_nested_type=False))
    assert [line for index in range(4) for line in found.describe_field(index)] == [
        "optional group languages {",
        "  optional binary mother_language (STRING);",
        "  optional group other_languages (LIST) {",
        "    repeated group list {",
        "      optional binary item (STRING);",
        "    }",
        "  }",
        "}",
        "optional fixed_len_byte_array(4) price (net) (DECIMAL(9,2));",
        "optional int64 at (TIMESTAMP(MILLIS,true));",
        "optional int32 small (INTEGER(8,false));",
    ]


def test_reading_imports_none_of_the_slow_parts_of_pyarrow(path):
    program = (
        "import os, sys; from ybload.parquet.reader import ParquetReader; "
        "from ybload.storage.local import LocalFile; "
        "reader = ParquetReader(LocalFile(sys.argv[1], os.stat(sys.argv[1]))); "
        "assert [batch for unit in reader.units([0]) for batch in unit.read()]; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program, written(path, {"a": [1]})], text=True)
    assert not {"pyarrow.dataset", "pyarrow.acero"} & set(modules.split())


@pytest.mark.parametrize(
    "nest",
    [
        lambda labels: pa.ListArray.from_arrays(list(range(101)), labels),
        lambda labels: pa.FixedSizeListArray.from_arrays(labels, 1),
        lambda labels: pa.StructArray.from_arrays([pa.nulls(100), labels], ["a", "b"]),
        lambda labels: pa.MapArray.from_arrays(list(range(101)), labels, labels),
    ],
)
def test_small_files_whose_nested_dictionaries_cannot_be_united(db, nest):
    db.run("CREATE TABLE t (id int, v jsonb); CREATE TABLE plain (LIKE t)")
    for part in range(3):
        ids = range(100 * part, 100 * part + 100)
        labels = pa.array(map(str, ids))
        shared = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), labels)
        parquet(f"shared/{part}.parquet", {"id": ids, "v": nest(shared)})
        parquet(f"plain/{part}.parquet", {"id": ids, "v": nest(labels)})
    assert load(db, "shared").result.rows_loaded == 300
    load(db, "plain", "plain")
    assert db.rows("TABLE t ORDER BY id") == db.rows("TABLE plain ORDER BY id")


@pytest.mark.parametrize("write", [written, lambda path, table: orc.write_table(table, path)])
def test_the_names_that_json_repeats_count_towards_a_batch(tmp_path, write):
    flags = pa.StructArray.from_arrays([pa.array(np.ones(400_000, np.bool_))], ["k" * 1000])
    write(tmp_path / "x", pa.table({"v": flags}))
    assert max(len(batch.numbers) for batch in batches(opened(tmp_path / "x"))) * 1000 <= 16 * BATCH_BYTES
