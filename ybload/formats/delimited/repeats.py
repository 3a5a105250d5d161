"""Rows that are the header again, as after `cat *.csv`: in any quoting, letter case or order."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import numbers_of, split, take
from ybload.convert.result import Mask
from ybload.formats.lines.positions import NOWHERE, Positions
from ybload.names import name_key

PROBED_FIELDS = 3
"""How many leading fields are compared first. That rules out nearly every row."""
_AROUND = "\ufeff\x1a\"' \t"
"""A file that `cat` joined keeps its byte-order mark or Ctrl-Z, behind which a quote opens no field."""
_LETTER = re.compile(r"[^\W\d_]")


class MovedHeader(ValueError):
    """The rows below a header have their fields in other places than those above."""


class HeaderNames:
    def __init__(self, fields: Sequence[bytes | None]) -> None:
        self._keys, self._first = _keys(fields), _bare(fields[0])
        self._known = set(self._keys)
        self._words = Counter(filter(_LETTER.search, self._keys))
        self._all_words = self._words.total() == len(self._keys)
        self._ends = np.zeros((256, 256), bool)
        """By a value's first and last byte, whether it may be one of the names."""
        around = list(_AROUND.encode())
        self._ends[np.ix_(around, around)] = True
        for field in fields:
            name = (field or b"").decode(errors="replace").strip(_AROUND)
            if spellings := [text.encode() for text in (name, name.lower(), name.upper()) if text]:
                firsts, lasts = [text[0] for text in spellings], [text[-1] for text in spellings]
                self._ends[np.ix_(firsts + around, lasts + around)] = True

    def suspects(self, columns: Sequence[pa.Array]) -> Positions:
        """The rows that may be a header, given the columns of their first `PROBED_FIELDS` fields."""
        rows = np.arange(len(columns[0]))
        allowed = int(len(columns) == PROBED_FIELDS)
        # Numbers and dates have no byte above the digits, and one look at a whole column shows that.
        if (
            self._all_words
            and sum(split(column)[1].max(initial=0) <= ord("9") for column in columns) > allowed
        ):
            return NOWHERE
        for test in self._has_ends, self._is_name:
            misses = np.zeros(len(rows), np.int8)
            for column in columns:
                misses += ~test(column if len(rows) == len(column) else take(column, rows))
                if not (kept := misses <= allowed).all():
                    rows, misses = rows[kept], misses[kept]
                if not len(rows):
                    return NOWHERE
        return rows

    def repeated_by(self, fields: Sequence[bytes | None]) -> bool:
        """Whether a row is the header, or a like one with one other name. Raises MovedHeader."""
        keys = _keys(fields)
        if keys == self._keys:
            # A list of words may well hold its own name in another spelling.
            return len(keys) > 1 or _bare(fields[0]) == self._first
        shared = (Counter(keys) & self._words).total()
        others = len(keys) - (Counter(keys) & Counter(self._keys)).total()
        if others > 1 or shared < 2 + others:
            return False
        if any(key in self._words and [key] != self._keys[at : at + 1] for at, key in enumerate(keys)):
            raise MovedHeader("is a header with the fields in another order")
        return True

    def _has_ends(self, column: pa.Array) -> Mask:
        offsets, data = split(column)
        empty: Mask = offsets[:-1] == offsets[1:]
        if not len(data):
            return empty & ("" in self._known)
        firsts, lasts = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
        found: Mask = self._ends.take(firsts.astype(np.uint16) << 8 | lasts)
        return found | empty if "" in self._known else found & ~empty

    def _is_name(self, column: pa.Array) -> Mask:
        coded = column.view(pa.binary()).dictionary_encode(null_encoding="encode")
        named = [_key(value) in self._known for value in coded.dictionary.to_pylist()]
        found: Mask = np.array(named, np.bool_)[numbers_of(coded.indices)]
        return found


def _keys(fields: Sequence[bytes | None]) -> list[str]:
    keys = list(map(_key, fields))
    while keys[1:] and not keys[-1]:
        keys.pop()
    return keys


def _key(field: bytes | None) -> str:
    return name_key(_bare(field))


def _bare(field: bytes | None) -> str:
    return (field or b"")[:1024].decode(errors="replace").strip(_AROUND)
