"""Noticing that the order of names has let an earlier file win a key, as when 10.csv loads before 9.csv."""

import re
from collections.abc import Iterable
from itertools import zip_longest

from ybload.errors import SourceError
from ybload.loader.plan.plan import Plan


def refuse_unpadded_numbers(plan: Plan, rivals: Iterable[tuple[int, int]]) -> None:
    """`rivals` are the indexes of each two sources of which the first has lost a key to the second."""
    for pair in rivals:
        loser, winner = (plan.inputs[index].reader for index in pair)
        first, second = loser.source.name, winner.source.name
        by_name = not (loser.source.lake_table or loser.format == ".bad")
        if by_name and first < second and _has_greater_number(first, second):
            raise SourceError(
                f"{first} and {second} share a key. The second would win it, since it is later in order of "
                "name, but it has the lower number",
                [
                    "Pad the numbers with zeros, or name the sources from the oldest to the newest.",
                    "Or choose the winner by a field, with --duplicate-handler 'order by FIELD desc'.",
                ],
            )


def _has_greater_number(first: str, second: str) -> bool:
    """Whether the names first differ in a number, and the first's is greater. Part of a hash is no number."""
    for one, other in zip_longest(*(re.split(r"(\d+(?![^\W_]))", name) for name in (first, second))):
        if one != other:
            return bool(one and other and one.isdecimal() and other.isdecimal() and int(one) > int(other))
    return False
