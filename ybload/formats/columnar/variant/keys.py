"""The object keys of a batch of VARIANT values, from their `metadata` and their shredded fields."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import cut, lengths_of, members_of, numbers_of, offsets_for, padded
from ybload.convert.json.scalars import escaped
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import concat, texts_of
from ybload.formats.columnar.variant.primitives import Indexes, unsigned

_VERSION = 1


class Keys:
    """Gives each distinct key a code. Codes sort as the keys' bytes do, which is the order of an object."""

    def __init__(self, metadata: pa.Array, shredded: Sequence[str]) -> None:
        distinct = metadata.fill_null(texts_of(b"")[0]).dictionary_encode()
        names, counts, sound = _dictionaries(distinct.dictionary)
        chosen = numbers_of(distinct.indices)
        self.sound: Mask = sound[chosen]
        """For each row, whether its metadata could be read."""
        self._counts, self._firsts = counts[chosen], offsets_for(counts)[chosen]
        encoded = pa.concat_arrays([names, texts_of(*map(str.encode, shredded))]).dictionary_encode()
        order = pc.sort_indices(encoded.dictionary)
        self._codes = np.argsort(numbers_of(order))[numbers_of(encoded.indices)]
        self.shredded = dict(zip(shredded, self._codes[len(names) :].tolist(), strict=True))
        self.texts = concat(b'"', escaped(encoded.dictionary.take(order)), b'":')
        """By code, a key's JSON and the colon after it."""
        self.sizes = lengths_of(self.texts)

    def has(self, rows: Indexes, ids: Indexes) -> Mask:
        """Whether each row's metadata has a key with that field ID."""
        known: Mask = ids < self._counts[rows]
        return known

    def codes(self, rows: Indexes, ids: Indexes) -> Indexes:
        codes: Indexes = self._codes[self._firsts[rows] + ids]
        return codes


def _dictionaries(metadata: pa.Array) -> tuple[pa.Array, Indexes, Mask]:
    """The keys of all the dictionaries, how many each has, and which are sound. The others have none."""
    data, starts, ends = padded(metadata)
    headers = data[starts].astype(np.int64)
    widths = (headers >> 6) + 1
    counts, table = unsigned(data, starts + 1, widths), starts + 1 + widths
    content = table + (counts + 1) * widths
    # Some writers leave out the one offset of an empty dictionary.
    sound = (headers & 15 == _VERSION) & (np.where(counts > 0, content, table) <= ends)
    owners, places = members_of(counts * sound)
    width = widths[owners]
    entries = table[owners] + places * width
    firsts, lasts = (content[owners] + unsigned(data, at, width) for at in (entries, entries + width))
    sound[owners[(firsts > lasts) | (lasts > ends[owners])]] = False
    kept = sound[owners]
    return cut(data, firsts[kept], lasts[kept]), counts * sound, sound
