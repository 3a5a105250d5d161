"""Long values, wherever they lie in a row group."""

from itertools import chain

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.columnar.reading import Counted, batches, most_held, opened, patch, values, written
from tests.support.loading import load, refusal
from ybload.convert import choose
from ybload.errors import SourceError
from ybload.formats.reader import BATCH_BYTES
from ybload.loader.pipeline import scheduler as tasks
from ybload.parquet import batch_limits, decode, long_strings

LONG = "x" * 100_000
SHORT = pa.array(map(str, range(50_000)))
REPEATS = [pa.array([LONG] * 50)] * 20
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def listed(array):
    return pa.ListArray.from_arrays(list(range(len(array) + 1)), array)


ORDERS = {
    "plain": ([SHORT, *REPEATS], {"use_dictionary": False}),
    "dictionary": ([SHORT, *REPEATS], {}),
    "before and after": ([*REPEATS[:10], SHORT, *REPEATS[:10]], {}),
    "prefixes": ([SHORT, *REPEATS], DELTA),
    "in a struct": ([pa.StructArray.from_arrays([part], ["a"]) for part in (SHORT, *REPEATS)], DELTA),
    "in a list": ([listed(part) for part in (SHORT, *REPEATS)], {}),
    "small row groups": ([SHORT, *REPEATS], {"row_group_size": 100}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.parquet"


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("order", ORDERS)
def test_a_batch_holds_few_long_values(path, order, version, monkeypatch):
    monkeypatch.setattr(batch_limits, "_MAX_LEAF_BYTES", (4 << 20, 4 << 20))
    parts, options = ORDERS[order]
    written(path, {"a": pa.chunked_array(parts)}, compression="zstd", data_page_version=version, **options)
    held, rows = most_held(opened(path))
    assert rows == 51_000 and held < 40_000_000


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_ordinary_strings_are_decoded_in_full_batches(path, compression, monkeypatch):
    monkeypatch.setattr(decode, "_FIRST_ROWS", 1)
    lengths, check = [], batch_limits.BatchLimits.safe_rows
    monkeypatch.setattr(
        batch_limits.BatchLimits, "safe_rows", lambda *given: lengths.append(check(*given)) or lengths[-1]
    )
    assert len(list(batches(opened(written(path, {"a": SHORT}, compression=compression))))) == 1
    assert lengths[0] == len(SHORT)


def test_a_wide_table_keeps_a_dictionary_only_for_long_values(path):
    columns = {"short": ["a", None, "bc"] * 4000, "long": ["a", None, "x" * 200] * 4000}
    numbers = pa.repeat(1, 12_000)
    found = opened(written(path, columns | {f"n{index}": numbers for index in range(300)}))
    kinds = {(batch.columns[0].type, type(batch.columns[1])) for batch in batches(found)}
    assert kinds == {(pa.string(), pa.DictionaryArray)}
    read = [[column.to_pylist() for column in batch.columns[:2]] for batch in batches(found)]
    assert [list(chain(*parts)) for parts in zip(*read, strict=True)] == list(columns.values())


@pytest.mark.parametrize("compression", ["zstd", "snappy", "lz4"])
def test_a_huge_page_is_not_held(path, compression):
    column = pa.concat_arrays([SHORT, *REPEATS])
    written(path, {"a": column}, compression=compression, use_dictionary=False, data_page_size=1 << 30)
    held, rows = most_held(opened(path))
    assert rows == len(column) and held < 2 * BATCH_BYTES


@pytest.fixture
def all_pages_huge(monkeypatch):
    for module in (decode, long_strings):
        monkeypatch.setattr(module, "HUGE_PAGE_BYTES", 1)
    monkeypatch.setattr(long_strings, "_LONG_VALUE_BYTES", 0)
    monkeypatch.setattr(long_strings, "_BATCH_ROWS", 7)
    monkeypatch.setattr("ybload.parquet.reader._SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(
        "ybload.formats.columnar.files.group_by_size",
        lambda sized: (([group], size) for group, size in sized),
    )


def test_huge_pages_give_what_pyarrow_gives(path, all_pages_huge):
    runs = st.tuples(st.none() | st.text(max_size=4), st.integers(1, 20)).map(lambda run: [run[0]] * run[1])
    kinds = [
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.dictionary(pa.int8(), pa.string()),
    ]
    options = {
        "compression": st.sampled_from(["none", "snappy", "gzip", "brotli", "zstd", "lz4"]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([10, 1000]),
        "max_rows_per_page": st.sampled_from([9, 1000]),
        "row_group_size": st.sampled_from([40, 1000]),
        "write_page_checksum": st.booleans(),
    }

    @settings(max_examples=150)
    @given(st.lists(runs, min_size=1, max_size=12), st.sampled_from(kinds), st.fixed_dictionaries(options))
    def check(drawn, kind, options):
        texts = list(chain(*drawn))
        columns = [pa.array(texts, kind), [[text] for text in texts], [text or "" for text in texts]]
        fields = [("a", kind), ("b", pa.list_(pa.string())), pa.field("c", pa.string(), nullable=False)]
        table = pa.table(columns, pa.schema(fields))
        found = opened(written(path, table, write_batch_size=3, **options))
        assert values(found) == list(table.to_pydict().values())
        assert values(found, [2]) == [columns[2]]

    check()


def test_a_huge_page_of_a_remote_file(path, all_pages_huge):
    assert values(opened(Counted(written(path, {"a": ["x", None, "yz"]})))) == [["x", None, "yz"]]


@pytest.mark.parametrize(
    ("checksum", "spoiled", "cause"),
    [(True, b"\x05\0\0\0hullo", "checksum"), (False, b"\x06\0\0\0hello", "cannot be decoded")],
)
def test_a_damaged_huge_page(path, all_pages_huge, checksum, spoiled, cause):
    written(path, {"a": ["hello"]}, compression="none", write_page_checksum=checksum, write_statistics=False)
    patch(path, b"\x05\0\0\0hello", spoiled)
    with pytest.raises(SourceError, match=cause):
        values(opened(path))


@pytest.mark.parametrize("dictionary", [True, False])
def test_a_value_over_the_limit_fails_at_once_unless_bad_rows_are_allowed(
    db, path, all_pages_huge, monkeypatch, dictionary
):
    for module in (choose, long_strings):
        monkeypatch.setattr(module, "MAX_VALUE_BYTES", 1 << 20)
    written(path, {"a": ["x", None, "y" * (2 << 20), "z"]}, use_dictionary=dictionary)
    db.run("CREATE TABLE t (a text)")
    message = refusal(db, path)
    assert "field a of row 3 has 2,097,152 bytes" in message and "--max-bad-rows" in message
    assert load(db, path, max_bad_rows=1).bad == [3]
    assert db.rows("TABLE t ORDER BY a") == [("x",), ("z",), (None,)]


def test_small_files_of_repeated_long_values_do_not_share_one_chunk(db, tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    for number in range(8):
        written(tmp_path / "parts" / f"{number}.parquet", {"a": REPEATS[0]})
    sizes, make_chunk = [], tasks.make_chunk

    def measured(parts):
        chunk = make_chunk(parts)
        sizes.append(len(chunk.data()))
        return chunk

    monkeypatch.setattr(tasks, "make_chunk", measured)
    assert load(db, tmp_path / "parts", create_table=True, dryrun=True).result.rows_read == 400
    assert max(sizes) < 4 * BATCH_BYTES


def test_a_snappy_page_that_copies_from_afar_is_read_whole(path, all_pages_huge, monkeypatch):
    monkeypatch.setattr("ybload.parquet.snappy._PIECE_BYTES", 50)
    monkeypatch.setattr("ybload.parquet.snappy._WINDOW_BYTES", 1)
    texts = [f"value {n % 70}" for n in range(500)]
    assert values(opened(written(path, {"a": texts}, compression="snappy"))) == [texts]


def test_only_a_page_that_must_be_held_has_a_limit(path, all_pages_huge, monkeypatch):
    monkeypatch.setattr(long_strings, "_MAX_WHOLE_PAGE_BYTES", 100)
    for compression in ("lz4", "snappy"):
        assert values(opened(written(path, {"a": [LONG]}, compression=compression))) == [[LONG]]
    monkeypatch.setattr("ybload.parquet.snappy._PIECE_BYTES", 50)
    monkeypatch.setattr("ybload.parquet.snappy._WINDOW_BYTES", 1)
    with pytest.raises(SourceError, match="Zstandard"):
        values(opened(written(path, {"a": [f"value {n % 70}" for n in range(500)]}, compression="snappy")))
