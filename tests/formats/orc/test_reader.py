import pickle
import re
import subprocess
import sys
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from pyarrow import orc

from tests.formats.columnar.reading import (
    Counted,
    batches,
    most_held,
    opened,
    patch,
    tables_and_fields,
    values,
    written_out,
)
from tests.support.loading import load, refusal
from ybload.convert.json.columns import MAX_DEPTH
from ybload.errors import SourceError
from ybload.formats.columnar.varint import read_varint
from ybload.formats.orc import batch_limits
from ybload.formats.reader import BATCH_BYTES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.orc"


def written(path, table, **options):
    orc.write_table(table if isinstance(table, pa.Table) else pa.table(table), path, **options)
    return path


@settings(max_examples=50)
@given(tables_and_fields())
def test_any_fields_come_back_in_the_order_asked(tmp_path_factory, drawn):
    table, fields = drawn
    path = written(tmp_path_factory.getbasetemp() / "any.orc", table)
    assert values(opened(path), fields) == [table.column(field).to_pylist() for field in fields]


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_codecs(path, compression):
    assert values(opened(written(path, {"a": ["x", None]}, compression=compression))) == [["x", None]]


def test_stripes_make_units_that_a_pickled_reader_numbers_alike(path):
    written(path, {"a": np.arange(1_000_000)}, stripe_size=1024, batch_size=50_000)
    found = pickle.loads(pickle.dumps(opened(path)))
    units = list(found.units([0]))
    assert orc.ORCFile(path).nstripes > len(units) > 1
    assert sum(unit.stored for unit in units) == path.stat().st_size
    assert all((batch.columns[0].to_numpy() + 1 == batch.numbers).all() for batch in batches(found))


def test_one_stripe_of_shared_strings_streams(path):
    written(path, {"a": ["x" * 100_000] * 500}, dictionary_key_size_threshold=1.0)
    sizes = [written_out(batch) for batch in batches(opened(path))]
    assert sum(sizes) > 50_000_000 and max(sizes) <= 2 * BATCH_BYTES


def test_the_client_s_zone_does_not_matter(path):
    moment = datetime(2021, 3, 14, 2, 30, 0, 123456)  # An hour that Los Angeles skipped.
    written(path, {"local": [moment], "instant": [moment.replace(tzinfo=UTC)]})
    program = (
        "import sys; from tests.formats.columnar.reading import *; "
        "print(*sum(values(opened(sys.argv[1])), []))"
    )
    zone = {"TZ": "America/Los_Angeles", "PYTHONPATH": ":".join(sys.path)}
    shown = subprocess.check_output([sys.executable, "-c", program, path], env=zone, text=True)
    assert shown == f"{moment} {moment}+00:00\n"


@pytest.mark.parametrize("year", [1, 1676, 2263, 9999])
def test_timestamps_past_the_limit_are_refused_unless_left_out(path, year):
    found = opened(written(path, {"a": [datetime(year, 1, 1)], "b": [1]}))
    with pytest.raises(SourceError, match=r"x\.orc .* outside 1677-09-21 to 2262-04-11"):
        values(found)
    assert values(found, [1]) == [[1]]


def test_dates_follow_the_writer_s_calendar(path):
    stored, meant = date(1001, 1, 7), date(1001, 1, 1)
    union = pa.UnionArray.from_sparse(pa.array([1], pa.int8()), [pa.array([0]), pa.array([stored])])
    written(path, {"a": [stored], "b": [[stored]], "c": union})
    assert values(opened(path)) == [[stored], [[stored]], [stored]]
    assert values(opened(path, calendar="julian")) == [[meant], [[meant]], [meant]]
    patch(path, b"\x48\x01\x62", b"\x48\x00\x62")  # The writer becomes Java's.
    assert values(opened(path), [0]) == [[meant]]
    assert values(opened(path, calendar="gregorian"), [0]) == [[stored]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[:-30], "cut off or damaged"),
        (lambda content: b"a,b\n1,2\n", "cut off or damaged"),
        (lambda content: content[:3] + b"\xff" * 80 + content[83:], "cut off or damaged"),
        (lambda content: content.replace(b"name", b"n\xffme"), "cut off or damaged"),
        (lambda content: content.replace(b"\x30\x32", b"\x30\x31"), "its footer counts 49 rows"),
    ],
)
def test_broken_files(path, spoil, cause):
    path.write_bytes(spoil(written(path, {"a": [{"name": row} for row in range(50)]}).read_bytes()))
    with pytest.raises(SourceError, match=rf"x\.orc as ORC: .*{cause}"):
        values(opened(path))


def test_the_limit_of_nesting(path):
    kind = pa.int8()
    for _ in range(MAX_DEPTH + 1):
        kind = pa.list_(kind)
    with pytest.raises(SourceError, match=f'"deep" .* limit of {MAX_DEPTH} levels'):
        opened(written(path, {"deep": pa.nulls(1, kind)}))


def test_a_file_that_changes_after_it_is_opened(path):
    found = opened(written(path, {"a": [1]}))
    written(path, {"a": [1, 2**40]})
    with pytest.raises(SourceError, match="changed during the load"):
        values(found)


def test_remote_reads_are_few(path):
    numbers = np.random.default_rng(1).integers(0, 2**60, 50_000)
    source = Counted(written(path, {f"n{index}": numbers for index in range(10)}))
    assert values(opened(source), [9]) == [numbers.tolist()]
    assert len(source.requests) <= 3


def encrypt(path, column):
    """Say in the footer that a column is encrypted, as the Java writer does when it stores a mask there."""
    content = path.read_bytes()
    postscript = content[-1 - content[-1] : -1]
    length, end = read_varint(postscript, 1)
    added = bytes([0x52, 4, 0x1A, 2, 0x08, column])
    longer = (
        b"\x08" + bytes([(length + len(added)) % 128 | 128, (length + len(added)) // 128]) + postscript[end:]
    )
    path.write_bytes(content[: -1 - content[-1]] + added + longer + bytes([len(longer)]))


def test_an_encrypted_field_is_refused_where_it_would_be_loaded(db, path):
    encrypt(written(path, {"name": ["Ann"], "card": [{"kind": "x", "number": "masked"}], "n": [1]}), 4)
    db.run("CREATE TABLE t (name text, card jsonb); CREATE TABLE others (name text, n int)")
    assert re.search(r"Field card .* encrypted", refusal(db, path))
    load(db, path, "others")
    assert (db.rows("TABLE t"), db.rows("TABLE others")) == ([], [("Ann", 1)])


@pytest.mark.parametrize("variable", ["TZDIR", "CONDA_PREFIX"])
def test_timestamps_on_a_machine_without_zone_files(path, tmp_path, variable):
    moment = datetime(2021, 3, 14, 2, 30)
    written(path, {"a": [moment]})
    program = (
        "import sys; from tests.formats.columnar.reading import *; print(*values(opened(sys.argv[1]))[0])"
    )
    bare = {variable: str(tmp_path), "PYTHONPATH": ":".join(sys.path)}
    assert (
        subprocess.check_output([sys.executable, "-c", program, path], env=bare, text=True) == f"{moment}\n"
    )


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("nest", [lambda text: text, lambda text: [text]])
def test_long_values_after_short_ones_are_decoded_a_few_at_a_time(path, compression, nest):
    column = [nest("a")] * 30_000 + [nest("x" * 200_000)] * 200
    written(path, {"a": column}, compression=compression, row_index_stride=1000)
    held, rows = most_held(opened(path))
    assert rows == len(column) and held < 3 * BATCH_BYTES


@pytest.mark.parametrize("compression", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_values_of_even_length_are_decoded_in_full_batches(path, compression, monkeypatch):
    monkeypatch.setattr(batch_limits, "SAFE_BYTES", 1 << 20)
    written(path, {"a": ["x" * 92] * 50_000}, compression=compression, row_index_stride=1000)
    with pa.OSFile(str(path)) as file:
        tail = opened(path)._tail
        assert batch_limits.safe_rows(file, tail, tail.stripes[0], [0]) == 10_000
