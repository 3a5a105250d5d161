import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import orc

from tests.formats.columnar.reading import Counted, opened, values
from tests.storage.harness import find
from ybload.errors import SourceError
from ybload.storage import remote

CONTENT = random.Random(1).randbytes(200)
RANGES = st.lists(st.tuples(st.integers(0, 220), st.integers(0, 220)).map(sorted), max_size=6)


def test_any_read_gives_the_file_s_bytes_whatever_was_planned(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "REQUEST_BYTES", 16)
    monkeypatch.setattr(remote, "_GAP_BYTES", 4)
    (tmp_path / "x").write_bytes(CONTENT)

    @settings(max_examples=50)
    @given(RANGES, RANGES, st.booleans())
    def check(planned, reads, read_ahead):
        source = Counted(tmp_path / "x")
        with remote.prefetched(source, source.open_file(), planned, read_ahead=read_ahead) as file:
            for start, stop in reads:
                assert file.read_at(stop - start, start) == CONTENT[start:stop]
        assert all(0 < size <= 16 for size in source.requests)

    check()


def test_a_stream_is_fetched_once_and_little_of_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "REQUEST_BYTES", 100_000)
    (tmp_path / "x").write_bytes(CONTENT * 50_000)
    source = Counted(tmp_path / "x")
    tracemalloc.start()
    with source.open_stream() as stream:
        matches = [block == CONTENT * 200 for block in iter(lambda: stream.read(40_000), b"")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matches == [True] * 250 and source.requests == [100_000] * 100
    assert peak < 2_000_000


@pytest.mark.parametrize("write", [pq.write_table, orc.write_table])
def test_an_object_is_read_by_ranges_until_it_is_replaced(s3, tmp_path, write):
    def put(seed):
        numbers = np.random.default_rng(seed).integers(0, 2**62, 100_000)
        write(pa.table({"a": numbers, "b": -numbers}), tmp_path / "x")
        return s3.put("x", (tmp_path / "x").read_bytes()), numbers

    uri, numbers = put(1)
    found = opened(*find(uri, **s3.options))
    assert values(found, [1]) == [(-numbers).tolist()]
    put(2)
    with pytest.raises(SourceError, match=r"^s3://\S+ changed during the load"):
        values(found)
