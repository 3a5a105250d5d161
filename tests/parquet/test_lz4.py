"""LZ4 pages that are decompressed in pieces."""

import io
import random

import pyarrow as pa
import pytest

from ybload.formats.columnar.files import FileError
from ybload.parquet import lz4


@pytest.mark.parametrize("piece", [100, 5000])
def test_the_pieces_make_up_the_page(piece, monkeypatch):
    monkeypatch.setattr(lz4, "_PIECE_BYTES", piece)
    rng = random.Random(piece)
    words = [rng.randbytes(length) for length in (1, 2, 5, 9, 15, 19, 270, 300, 9000)]
    parts = [rng.choice(words) * rng.randrange(4) + rng.randbytes(rng.randrange(3)) for _ in range(600)]
    page = b"".join([*parts, rng.randbytes(300_000), bytes(300_000), words[-1] * 40])
    found = list(lz4.decompressed(io.BytesIO(pa.compress(page, "lz4_raw", asbytes=True))))
    assert b"".join(found) == page and max(map(len, found)) < 100_000


@pytest.mark.parametrize("page", [b"\x10a\x02\x00", b"\x10a\x00\x00", b"\xf0\xff", b"\x1fa\x01\x00"])
def test_a_damaged_page_is_refused(page):
    with pytest.raises(FileError):
        list(lz4.decompressed(io.BytesIO(page)))
