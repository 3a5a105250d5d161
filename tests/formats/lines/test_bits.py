"""Masks of bits, against masks of booleans."""

import numpy as np
import pytest

from ybload.formats.lines import bits
from ybload.formats.lines.positions import COMPARE_BYTES


@pytest.mark.parametrize("length", [1, 63, 64, 65, 1000, COMPARE_BYTES + 77])
@pytest.mark.parametrize("step", [1, 9])
def test_bits_agree_with_booleans(length, step):
    data = np.zeros(length, np.uint8)
    data[::step] = np.random.default_rng(length).integers(0, 4, len(data[::step]))
    for found, mask in zip(bits.of_bytes(data, b"\1", b"\2\3"), (data == 1, data > 1), strict=True):
        assert np.array_equal(found, bits.packed(mask))
        assert np.array_equal(bits.at(found, np.arange(length)), mask)
        assert np.array_equal(bits.positions(found), np.flatnonzero(mask))
        assert np.array_equal(bits.unpacked(bits.after(found), length + 1), np.append(False, mask))
        assert np.array_equal(bits.unpacked(bits.odd_so_far(found), length), np.logical_xor.accumulate(mask))
