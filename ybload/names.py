"""The one rule by which a field's name matches a column's, in every format."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ybload.sql import clipped

# A hyphen or a dot separates words only with the same on both sides: in `A-`, `t -5` and `p .5` it means
# something. So does an underscore at either end, as `_id` is seldom `id`.
_SEPARATOR = re.compile(r"(?<=[^\W_])(?:[-.]+|[\s_]+-[\s_]+)(?=[^\W_])|(?<=[^\s_])[\s_]+(?=[^\s_])")

# From Hive, Athena and Snowflake; Spark; DuckDB, polars and Glue; pyarrow; pandas.
_PLACEHOLDER = re.compile(r"(_col_?|_c|col(?:umn)?_?|f|)([0-9]{1,4})", re.IGNORECASE)


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A name without its case and word separators: `Order Id`, `OrderID` and `order-id` give `orderid`.

    Other marks stay, so `price $` is not `price %`, and so does a gap between digits: `q1_1` is not `q11`.
    """
    words = _SEPARATOR.split(unicodedata.normalize("NFC", name).strip().casefold())
    key = words[0]
    for word in words[1:]:
        key += "_" * (key[-1:].isdigit() and word[:1].isdigit()) + word
    return key


def match_names(names: Sequence[str], columns: Iterable[str]) -> dict[str, list[int]]:
    """Return, for each column, the indexes of the names that claim it.

    A name claims the column that is spelled the same, else those still free that differ from it in case,
    else those that differ in case and word separators. More than one claim, either way, is an ambiguity.
    """
    return _claims(names, columns, (str, str.casefold, name_key))


def match_sql_names(names: Sequence[str], words: Iterable[str]) -> dict[str, list[int]]:
    """As `match_names`, for words of SQL, where separators count: `to_date` is no field `To Date`."""
    return _claims(names, words, (str, str.casefold))


def are_placeholders(names: Sequence[str]) -> bool:
    """Whether the names only count the fields, as writers name those that have no name."""
    found = [match for name in names if (match := _PLACEHOLDER.fullmatch(name))]
    if len({match[1] for match in found}) != 1:
        return False
    # `column_1` is nobody's choice of a name, but `f1` may be.
    firsts = (0, 1) if "col" in found[0][1].lower() else (0,)
    numbers = [int(match[2]) for match in found]
    return any(numbers == list(range(first, first + len(names))) for first in firsts)


def _claims(
    names: Sequence[str], columns: Iterable[str], keys: Sequence[Callable[[str], str]]
) -> dict[str, list[int]]:
    claims: dict[str, list[int]] = {column: [] for column in columns}
    left = dict(enumerate(map(clipped, names)))
    for key in keys:
        free: dict[str, list[str]] = {}
        for column, claimed in claims.items():
            if left and not claimed:
                free.setdefault(key(column), []).append(column)
        for index, name in list(left.items()):
            for column in free.get(key(name), ()):
                claims[column].append(index)
                left.pop(index, None)
    return {column: claimed for column, claimed in claims.items() if claimed}
