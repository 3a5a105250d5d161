"""VARIANT's binary encoding to JSON. All the values at one depth are decoded together.

Every value is confined to bytes that no other has, so the work is in line with the input whatever it holds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, members_of, padded
from ybload.convert.json.columns import MAX_DEPTH
from ybload.convert.result import Mask
from ybload.formats.columnar.variant.builder import DAMAGED, Builder, Members, gathered
from ybload.formats.columnar.variant.primitives import Indexes, Primitives, unsigned

_OBJECT, _ARRAY = 2, 3
"""The basic types that hold other values."""
_MISFIT = DAMAGED + "its sizes and offsets do not fit its bytes"
_TOO_DEEP = f"a VARIANT value that is nested more than {MAX_DEPTH} levels deep, which is the limit"


class _Values(NamedTuple):
    """Encoded values in ascending order, each with the bytes that it may take up and its row."""

    starts: Indexes
    ends: Indexes
    rows: Indexes

    def where(self, chosen: Indexes | Mask) -> "_Values":
        return _Values(self.starts[chosen], self.ends[chosen], self.rows[chosen])


class Encoded:
    """A binary array of encoded values with no NULL, which lie within `depth` objects and arrays."""

    def __init__(self, builder: Builder, array: pa.Array, rows: Indexes, depth: int) -> None:
        self._builder, self._depth = builder, depth
        self._data, starts, ends = padded(array)
        self._all = _Values(starts, ends, rows)

    def texts(self) -> pa.Array:
        return self._texts(self._all, self._depth)

    def members(self) -> Members:
        """The members of the values, which are the parts of objects that were not shredded."""
        objects = self._data[self._all.starts] & 3 == _OBJECT
        self._builder.refuse(self._all.rows[~objects], DAMAGED + "it has shredded fields, but is no object")
        owners, ids, values = self._children(self._all.where(objects), objects[objects], self._depth)
        codes = self._builder.keys.codes(values.rows, ids)
        return Members(np.flatnonzero(objects)[owners], codes, self._texts(values, self._depth + 1))

    def _texts(self, values: _Values, depth: int) -> pa.Array:
        basic = self._data[values.starts] & 3
        parts = []
        if len(scalars := np.flatnonzero(basic < _OBJECT)):
            own = values.where(scalars)
            primitives = Primitives(self._data, own.starts)
            self._builder.refuse(own.rows[~primitives.sound], DAMAGED + "a type or a value is not valid")
            fits = self._fitting(own, primitives.ends, depth)
            parts += [(scalars[some], texts) for some, texts in primitives.texts(fits & primitives.sound)]
        if depth >= MAX_DEPTH:
            self._builder.refuse(values.rows[basic >= _OBJECT], _TOO_DEEP)
            return gathered(len(basic), parts)
        if len(nested := np.flatnonzero(basic >= _OBJECT)):
            parts += [(nested[some], texts) for some, texts in self._nested(values.where(nested), depth)]
        return gathered(len(basic), parts)

    def _nested(self, parents: _Values, depth: int) -> Iterator[tuple[Indexes, pa.Array]]:
        """The JSON of objects and of arrays. Decoding them apart would double the calls at each depth."""
        keyed = self._data[parents.starts] & 3 == _OBJECT
        owners, ids, values = self._children(parents, keyed, depth)
        texts = self._texts(values, depth + 1)
        for is_object in (True, False):
            chosen = keyed == is_object
            if not len(some := np.flatnonzero(chosen)):
                continue
            inside = np.flatnonzero(chosen[owners])
            own_texts = texts if len(inside) == len(texts) else texts.take(arrow_of(inside))
            own_owners = (np.cumsum(chosen) - 1)[owners[inside]]
            if is_object:
                members = Members(
                    own_owners, self._builder.keys.codes(values.rows[inside], ids[inside]), own_texts
                )
                yield some, self._builder.objects(parents.rows[some], [members])
            else:
                yield some, self._builder.arrays(np.bincount(own_owners, minlength=len(some)), own_texts)

    def _fitting(self, values: _Values, ends: Indexes, depth: int) -> Mask:
        """Which values fit their bytes. An inner one may leave some: writers keep replaced members."""
        fits: Mask = ends == values.ends if depth == self._depth else ends <= values.ends
        self._builder.refuse(values.rows[~fits], _MISFIT)
        return fits

    def _children(self, parents: _Values, keyed: Mask, depth: int) -> tuple[Indexes, Indexes, _Values]:
        """The values within objects or arrays, each with the index of its parent and any field ID."""
        data = self._data
        flags = data[parents.starts].astype(np.int64) >> 2
        widths, id_widths = (flags & 3) + 1, ((flags >> 2 & 3) + 1) * keyed
        count_widths = 1 + 3 * (flags >> (2 + 2 * keyed) & 1)
        counts = unsigned(data, parents.starts + 1, count_widths)
        id_table = parents.starts + 1 + count_widths
        table = id_table + counts * id_widths
        content = table + (counts + 1) * widths
        limits = content + unsigned(data, np.minimum(content - widths, parents.ends), widths)
        owners, places = members_of(counts * self._fitting(parents, limits, depth))
        width = widths[owners]
        starts = content[owners] + unsigned(data, table[owners] + places * width, width)
        limits, width, in_object = limits[owners], id_widths[owners], keyed[owners]
        np.minimum(starts, limits, out=starts)
        ids = unsigned(data, id_table[owners] + places * width, width)
        if (starts[1:] < starts[:-1]).any():
            # An object's values may be stored in any order. Each stays among those of its own object.
            order = np.argsort(np.where(in_object, starts, content[owners]), kind="stable")
            starts, ids = starts[order], ids[order]
        ends = np.minimum(np.append(starts[1:], len(data)), limits)
        children = _Values(starts, ends, parents.rows[owners])
        empty, unknown = starts >= ends, in_object & ~self._builder.keys.has(children.rows, ids)
        if not (wrong := empty | unknown).any():
            return owners, ids, children
        self._builder.refuse(children.rows[empty], _MISFIT)
        self._builder.refuse(children.rows[unknown], DAMAGED + "a key is not in its metadata")
        kept = ~np.isin(owners, owners[wrong])
        return owners[kept], ids[kept], children.where(kept)
