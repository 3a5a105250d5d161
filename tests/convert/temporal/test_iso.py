"""The fast path for ISO dates and timestamps, against the general parser."""

import random

import pyarrow as pa
import pytest

from ybload.convert.temporal.iso import from_iso
from ybload.convert.temporal.moments import to_column
from ybload.convert.temporal.parse import DateTexts, read_moments
from ybload.convert.temporal.patterns import Grammar

ENDINGS = [".", ".5", ".123456", ".1234567", ".0000000", "Z", "+01", "+01:00", ",5", " ", " BC", " PM"]


def random_text(rng, kind):
    def two(*edges):
        return f"{rng.choice([*edges, rng.randint(1, 12), rng.randint(1, 12)]):02}"

    text = f"{rng.choice([0, 1, 69, 1582, 1900, 2000, 2023, 9999]):04}-{two(0, 2, 13)}-{two(0, 29, 31, 32)}"
    if kind == "timestamp":
        text += f"{rng.choice(' T')}{two(0, 23, 24)}:{two(0, 59, 60)}:{two(0, 59, 60)}"
    at = rng.randrange(len(text))
    damaged = text[:at] + rng.choice("-+ :./Tt0\0") + text[at + rng.randrange(2) :]
    return rng.choice([text, text, text + rng.choice(ENDINGS), text[:at], damaged])


@pytest.mark.parametrize("style", [None, "DMY"])
@pytest.mark.parametrize(("kind", "usual"), [("date", "2024-02-29"), ("timestamp", "2024-02-29 10:00:00")])
def test_what_the_fast_path_takes_has_the_general_value(kind, usual, style):
    rng = random.Random(kind)
    texts = [random_text(rng, kind) for _ in range(4000)]
    general = to_column(read_moments(DateTexts(pa.array(texts), Grammar(False, style, "UTC"))), kind, "UTC")
    faulty = {row for fault in general.faults for row in fault.rows.tolist()}
    taken = 0
    for row, text in enumerate(texts):
        if quick := from_iso(pa.array([None, usual, text]), kind):
            assert row not in faulty and quick.values[2] == general.values[row], text
            assert quick.valid.tolist() == [False, True, True]
            taken += 1
    assert taken > 200
