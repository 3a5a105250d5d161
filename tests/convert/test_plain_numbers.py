"""The fast path for plain numbers, against the general parser."""

import random
import re

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import only
from ybload.convert import digits
from ybload.convert.column_type import ColumnType
from ybload.convert.numbers import to_float
from ybload.convert.plain_numbers import PlainNumbers


def random_column(rng):
    longest, scale = rng.choice([1, 3, 7, 8, 9, 16, 18, 20, 31, 40]), rng.choice([None, 0, 2, 9, "any"])

    def figures(count):
        return "".join(rng.choices("0123456789", k=count))

    def number():
        places = rng.choice([None, *range(longest)]) if scale == "any" else scale
        text = rng.choice(["", "", "-"]) + figures(rng.randint(0, longest))
        text += "" if places is None else "." + figures(places)
        at = rng.randint(0, len(text))
        return text if rng.random() < 0.9 else text[:at] + rng.choice(".-+e /:\0\x1e0é") + text[at:]

    return [number() for _ in range(rng.choice([1, 2, 30]))]


def test_plain_numbers_are_found_and_read_as_the_general_parser_reads_them():
    rng = random.Random(1)
    for _ in range(500):
        texts = random_column(rng)
        valid = np.array([rng.random() < 0.9 for _ in texts])
        array = only(pa.array(["-9.9", *texts])[1:], valid)
        found, general = PlainNumbers.of(array), digits.parse(pa.array(texts))
        magnitudes, done = found.unscaled()
        scales = np.broadcast_to(found.scale, len(texts))
        for row, text in enumerate(texts):
            length = len(text.removeprefix("-"))
            plain = bool(valid[row] and re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", text) and length <= 32)
            assert (found.plain[row], done[row]) == (plain, plain and length <= 19), text
            assert magnitudes[row] == (int(general.digits[row].as_py() or 0) if done[row] else 0), text
            if plain:
                assert (found.negative[row], scales[row]) == (general.negative[row], -general.exponent[row])
                assert found.digit_count[row] == sum(map(str.isdigit, text))


def test_short_doubles_have_the_bits_that_python_gives_them():
    rng = random.Random(2)
    figures = (f"{rng.randrange(10 ** rng.randint(1, 15))}" for _ in range(5000))
    texts = [f"{rng.choice(['', '-'])}{text[: (at := rng.randrange(16))]}.{text[at:]}" for text in figures]
    converted = to_float(pa.array(texts), ColumnType("float8", "float8"))
    assert converted.values.tobytes() == np.array([float(text) for text in texts]).tobytes()
