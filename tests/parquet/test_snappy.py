"""Snappy pages that are decompressed in pieces."""

import random

import pyarrow as pa
import pytest

from ybload.parquet import snappy


def pieces(stored):
    return list(snappy.decompressed(pa.BufferReader(b"abc" + stored + b"xyz"), 3, 3 + len(stored)))


@pytest.mark.parametrize("piece", [100, 5000, 1 << 18])
def test_the_pieces_make_up_the_page(piece, monkeypatch):
    monkeypatch.setattr(snappy, "_PIECE_BYTES", piece)
    rng = random.Random(piece)
    words = [rng.randbytes(length) for length in (1, 2, 5, 9, 30, 61, 70, 300, 9000)]
    parts = [rng.choice(words) * rng.randrange(3) + rng.randbytes(rng.randrange(3)) for _ in range(600)]
    page = b"".join([*parts, rng.randbytes(300_000), bytes(100_000)])
    found = pieces(pa.compress(page, "snappy", asbytes=True))
    assert len(found) > 1 and b"".join(found) == page


def test_a_page_that_is_cut_off_gives_no_bytes_from_beyond_it():
    with pytest.raises(snappy.FarCopy):
        pieces(pa.compress(b"0123456789", "snappy", asbytes=True)[:-2])
