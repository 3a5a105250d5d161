"""Putting the JSON of a batch of VARIANT values together, and noting the rows that have none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, offsets_for
from ybload.convert.choose import MAX_VALUE_BYTES
from ybload.convert.json.fragments import Picks, joined
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import concat, separated, texts_of
from ybload.formats.columnar.variant.keys import Keys
from ybload.formats.columnar.variant.primitives import Indexes

DAMAGED = "a damaged VARIANT value: "
_TOO_LARGE = f"a VARIANT value of more than {MAX_VALUE_BYTES // 2**20} MB as JSON, which is the limit"
_NULL = texts_of(b"null")


class Members(NamedTuple):
    """Members of objects, in any order."""

    owners: Indexes
    """The index of each member's object."""
    codes: Indexes
    """Each member's key, as `Keys` codes it."""
    texts: pa.Array


class Builder:
    """Builds values at any depth. An argument `rows` gives the batch's row that each value lies in."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.errors: dict[str, Mask] = {}
        self._key_bytes = np.zeros(len(keys.sound))

    def refuse(self, rows: Indexes, reason: str) -> None:
        if len(rows):
            self.errors.setdefault(reason, np.zeros(len(self._key_bytes), np.bool_))[rows] = True

    def arrays(self, counts: Indexes, elements: pa.Array) -> pa.Array:
        return _enclosed(b"[", counts, elements, b"]")

    def objects(self, rows: Indexes, parts: Sequence[Members]) -> pa.Array:
        """Objects with their keys in order, so that the text does not depend on how they were shredded."""
        owners = np.concatenate([part.owners for part in parts])
        codes = np.concatenate([part.codes for part in parts])
        ranks = owners * len(self.keys.texts) + codes
        order = np.argsort(ranks, kind="stable")
        twice = order[1:][np.diff(ranks[order]) == 0]
        self.refuse(rows[owners[twice]], DAMAGED + "an object holds a key twice")
        # A key is stored once however often it is used, so a small value can stand for a huge text.
        self._key_bytes += np.bincount(rows[owners], self.keys.sizes[codes], len(self._key_bytes))
        if (huge := self._key_bytes > MAX_VALUE_BYTES).any():
            self.refuse(np.flatnonzero(huge), _TOO_LARGE)
            order = order[~huge[rows[owners[order]]]]
        texts = pa.concat_arrays([part.texts for part in parts])
        fragments = [
            Picks(self.keys.texts, codes[order].astype(np.int32)),
            Picks(texts, order.astype(np.int32)),
        ]
        members = joined(fragments, len(order)) if len(order) else texts[:0]
        return _enclosed(b"{", np.bincount(owners[order], minlength=len(rows)), members, b"}")


def gathered(count: int, parts: Sequence[tuple[Indexes, pa.Array]]) -> pa.Array:
    """One array from texts that each come with their ascending indexes. Any other element is `null`."""
    order, size = np.zeros(count, np.int64), 1
    for indexes, texts in parts:
        if len(indexes) == count:
            return texts
        order[indexes] = np.arange(size, size + len(indexes))
        size += len(indexes)
    return pa.concat_arrays([_NULL, *(texts for _, texts in parts)]).take(arrow_of(order))


def _enclosed(opening: bytes, counts: Indexes, items: pa.Array, closing: bytes) -> pa.Array:
    return concat(opening, separated(items, offsets_for(counts)), closing)
