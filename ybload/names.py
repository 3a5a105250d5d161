"""The one rule by which a field's name matches a column's, in every format."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ybload.errors import MismatchError
from ybload.sql import clipped

SOURCE_FILE, SOURCE_ROW = PROVENANCE = "_source_file", "_source_row"
"""The fields that say where a row came from. A source has them unless it has its own of those names."""

# A hyphen or a dot separates words only with the same on both sides: in `A-`, `t -5` and `p .5` it means
# something. So does an underscore at either end, as `_id` is seldom `id`.
_SEPARATOR = re.compile(r"(?<=[^\W_])(?:[-.]+|[\s_]+-[\s_]+)(?=[^\W_])|(?<=[^\s_])[\s_]+(?=[^\s_])")

# From Hive, Athena and Snowflake; Spark; DuckDB, polars and Glue; pyarrow; pandas.
_PLACEHOLDER = re.compile(r"(_col_?|_c|col(?:umn)?_?|f|)([0-9]{1,4})", re.IGNORECASE)

_KINDS = {"Lu": "A", "L": "a", "M": "a", "N": "0"}
# Capitals, or their plural as in `IDs`, up to the next word's; else a word with at most one.
_WORD = re.compile(r"A{2,}s(?![as])0*|A[A0]*(?![as])|A?[as0]+")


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


@lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    """A name as lower-case words between underscores. Underscores at its ends stay, as in `_id`."""
    name = unicodedata.normalize("NFC", name).strip()
    # By Unicode category: A for a capital, a for another letter or a combining mark, and 0 for a digit.
    kinds = "".join(
        _KINDS.get(kind := unicodedata.category(char)) or _KINDS.get(kind[0], " ") for char in name
    )
    kinds = "".join("s" if char == "s" else kind for char, kind in zip(name, kinds, strict=True))
    words = [name[slice(*found.span())].lower() for found in _WORD.finditer(kinds)]
    before, after = name[: len(name) - len(name.lstrip("_"))], name[len(name.rstrip("_")) :]
    return before + "_".join(words) + after if words else name


def refuse_name_clashes(cause: str, renamings: Iterable[tuple[str, str]]) -> None:
    """Raise if two names would become one. Each renaming is an old name and a new one."""
    olds: dict[str, list[str]] = {}
    for old, new in renamings:
        olds.setdefault(clipped(new), []).append(old)
    clashes = [f"{' and '.join(old)} would both be {new}" for new, old in olds.items() if len(old) > 1]
    if clashes:
        advice = "Rename the fields by listing them all, in order, with --field-defs."
        raise MismatchError(f"{cause} gives several fields one name:", [*clashes, advice])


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
