import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import orc

from tests.formats.columnar.reading import Counted, opened, values
from tests.storage.harness import find
from tests.support.stores import s3
from ybload.errors import SourceError
from ybload.formats.columnar import remote

__all__ = ["s3"]

CONTENT = random.Random(1).randbytes(200)
SPANS = st.lists(st.tuples(st.integers(0, 220), st.integers(0, 220)).map(sorted), max_size=6)


def test_any_read_gives_the_file_s_bytes_whatever_was_planned(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(remote, "_GAP_BYTES", 4)
    (tmp_path / "x").write_bytes(CONTENT)

    @settings(max_examples=50)
    @given(SPANS, SPANS, st.booleans())
    def check(planned, reads, all_needed):
        with remote.prefetched(Counted(tmp_path / "x"), planned, all_needed=all_needed) as file:
            for start, stop in reads:
                assert file.read_at(stop - start, start) == CONTENT[start:stop]

    check()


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
