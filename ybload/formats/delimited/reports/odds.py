"""The odds against one line having the sums of the rows above it by chance.

The odds grow with the number of rows and the digits of the sum. A label or a gap that sets the line apart
from the rows multiplies them, and an amount that is no sum divides them.
"""

import re
from math import factorial
from typing import NamedTuple

import numpy as np

from ybload.convert.result import Mask
from ybload.formats.delimited.reports.amounts import Floats
from ybload.formats.delimited.reports.lines import WORD, has_word, is_label, is_odd

ENOUGH, ODD, MISS = 1000, 30, 10
"""The odds that settle it, and the factors for a trait that rows lack and for an amount that is no sum."""
_NO_NAME = re.compile(rb"(?i)\b(?:sub|grand)[- ]?total|^sum\b|summe\b|^gesamt\b")
Row = list[bytes]


class Form(NamedTuple):
    """What the subtotals of one level have in common."""

    gaps: tuple[bool, ...]
    wording: bytes
    """The label with a `+` for the group's name, as in `+total`. Empty if it has no known word."""


def has_gap(text: Row, nearby: list[Row]) -> bool:
    return any(not field and all(row[at] for row in nearby) for at, field in enumerate(text))


def odds_of_looks(text: Row, nearby: list[Row], form: Form, *, unlabelled: bool) -> int:
    """The factor for how the line is written. Zero rules it out."""
    gap = ODD if has_gap(text, nearby) else 1
    if form.wording:
        label = next(filter(has_word, text), b"")
        group = re.sub(WORD, b"", label).strip(b" :-")
        return gap * (ENOUGH if _NO_NAME.search(label) or (group and group in nearby[-1]) else ODD)
    for at, label in enumerate(text):
        if is_label(label) and all(row[at] != label for row in nearby):
            return gap * (ODD if is_odd(label, (row[at] for row in nearby)) else 1)
    return gap if unlabelled and gap > 1 else 0


def form_of(text: Row, learnt: bytes) -> Form:
    label = next(filter(has_word, text), b"").lower()
    found = re.search(WORD, label)
    wording = b"+" * bool(found.start()) + found[0] + b"+" * (found.end() < len(label)) if found else b""
    return Form(tuple(not field for field in text), wording or learnt * (learnt in text))


def are_sums(own: Floats, runs: Floats, slack: Floats) -> Mask:
    """For each run, field and reading, whether the amount is the run's sum."""
    found: Mask = (abs(own - runs[..., 0, :, :]) <= slack) & (own != 0) & (runs[..., 2, :, :] > 0)
    return found


def odds_of_sums(
    own: Floats, run: Floats, slack: Floats, above: Floats, *, plain: bool
) -> tuple[float, bool, int, int]:
    """The odds against the line's sums, whether an amount is no sum, the most terms of one, and the tries."""
    equal, odds, misses, most, tries = are_sums(own, run, slack), 1.0, False, 0, 1
    for field, readings in enumerate(equal):
        if not readings.any():
            misses |= bool(own[field].any() and (own[field] != above[-1, field]).all())
            continue
        reading = readings.argmax()
        value, (total, size, terms) = abs(own[field, reading]), run[:, field, reading]
        values = abs(above[-int(terms) :, field, reading])
        # One row over again, ids that count 1, 2, 3, and amounts that double are sums by their nature.
        if terms < 2 or (value, terms) == (3, 2) or value in values or (plain and value == 2 * values[-1]):
            continue
        units = np.round(np.minimum(np.append(values, value) * 1e4, 1e18)).astype(np.int64)
        signed = size - abs(total) > slack[field, reading]
        steps = units[-1] / (np.gcd.reduce(units) or 1)
        # Round amounts have few steps, but 100 and 250 still make 350 less easily than 2 and 5 make 7.
        odds *= max(steps, min(value**0.5, 20) * (steps > 3)) * (
            1 if signed else factorial(min(int(terms), 12))
        )
        odds, most, tries = min(odds, 1e30), max(most, int(terms)), max(tries, int(terms) * signed)
    return odds, misses, most, tries
