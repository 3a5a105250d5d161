import pickle
import subprocess
import sys
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from pyarrow import orc

from tests.columnar.reading import Counted, batches, opened, patch, tables_and_fields, values, written_out
from ybload.convert.json import MAX_DEPTH
from ybload.errors import SourceError
from ybload.reader import BATCH_BYTES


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
    program = "import sys; from tests.columnar.reading import *; print(*sum(values(opened(sys.argv[1])), []))"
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
