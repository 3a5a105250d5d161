"""Opening files as a load does, and gathering what their readers give."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from ybload.arrow.layouts import plain
from ybload.loader.readers import open_reader
from ybload.options.settings import Settings
from ybload.storage.local import LocalFile
from ybload.storage.remote import RemoteSource
from ybload.storage.source import Source


def local(path):
    return LocalFile(str(path), os.stat(path))


def opened(source, **options):
    return open_reader(source if isinstance(source, Source) else local(source), Settings.of(options), None)


def written(path, table, keys=None, **options):
    """A Parquet file. With `keys`, its footer holds them and no Arrow schema, like one from Spark."""
    table = table if isinstance(table, pa.Table) else pa.table(table)
    group = options.pop("row_group_size", None)
    with pq.ParquetWriter(path, table.schema, **{"store_schema": keys is None, **options}) as writer:
        writer.write_table(table, group)
        if keys:
            writer.add_key_value_metadata(keys)
    return path


def patch(path, old, new, count=1):
    """Replace bytes with as many others."""
    content = path.read_bytes()
    assert len(old) == len(new) and content.count(old) == count
    path.write_bytes(content.replace(old, new))


def batches(reader, fields=None):
    """Every batch, after checking that units and batches number each row once and in order."""
    fields = range(len(reader.schema)) if fields is None else fields
    following = 1
    for unit in reader.units(fields):
        assert unit.start == following
        for batch in unit.read():
            count = len(batch.numbers)
            assert (batch.numbers[0], batch.numbers[-1]) == (following, following + count - 1)
            assert [len(column) for column in batch.columns] == [count] * len(fields)
            following += count
            yield batch
        assert unit.stop == following
    assert reader.rows in (None, following - 1)


def values(reader, fields=None):
    """Each requested field's values."""
    columns = [[] for _ in (reader.schema if fields is None else fields)]
    for batch in batches(reader, fields):
        for column, array in zip(columns, batch.columns, strict=True):
            column += array.to_pylist()
    return columns


def faults(reader, fields=None):
    """The reason for each (row number, place) that has one."""
    return {
        (int(batch.numbers[row]), place): fault.reason
        for batch in batches(reader, fields)
        for place, fault in batch.faults
        for row in fault.rows
    }


def written_out(batch):
    """The bytes of a batch's top-level strings once none is shared."""
    return sum(plain(column).nbytes for column in batch.columns)


def most_held(reader):
    """The most memory that Arrow held while a batch was handed over, and the number of rows."""
    before, held, rows = pa.total_allocated_bytes(), 0, 0
    for batch in batches(reader):
        held, rows = max(held, pa.total_allocated_bytes() - before), rows + len(batch.numbers)
    return held, rows


class Counted(RemoteSource):
    """A file that says it is remote, and records the ranges that are asked of it."""

    def __init__(self, path):
        self.name, self.size, self.requests = str(path), path.stat().st_size, []
        self._content = path.read_bytes()

    def fetch(self, start, stop):
        self.requests.append(stop - start)
        return self._content[start:stop]


_SCALARS = st.sampled_from(
    [
        (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
        (pa.bool_(), st.booleans()),
        (pa.string(), st.text(max_size=5)),
        (pa.binary(), st.binary(max_size=5)),
        (pa.date32(), st.dates()),
        (pa.decimal128(20, 3), st.decimals(-(10**16), 10**16, places=3)),
    ]
)


def _nested(inner):
    def a_list(element):
        return pa.list_(element[0]), st.lists(st.none() | element[1], max_size=3)

    def a_map(item):
        return pa.map_(pa.string(), item[0]), st.lists(st.tuples(st.text(max_size=2), item[1]), max_size=2)

    def a_struct(a, b):
        members = st.fixed_dictionaries({"a": st.none() | a[1], "b": b[1]})
        return pa.struct([("a", a[0]), ("b", b[0])]), members

    return inner.map(a_list) | inner.map(a_map) | st.builds(a_struct, inner, inner)


@st.composite
def tables_and_fields(draw):
    """A table of any nesting with awkward names, and some of its fields in any order."""
    rows = draw(st.integers(0, 8))
    kinds = draw(st.lists(st.recursive(_SCALARS, _nested, max_leaves=3), min_size=1, max_size=4))
    arrays = [pa.array([draw(st.none() | value) for _ in range(rows)], kind) for kind, value in kinds]
    names = [draw(st.sampled_from(["a", "b", "c", "d", "a.b", "A", "é `x`"])) for _ in arrays]
    return pa.table(arrays, names=names), draw(st.lists(st.integers(0, len(arrays) - 1), max_size=4))
