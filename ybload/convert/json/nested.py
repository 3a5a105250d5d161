"""Nested arrays as JSON, built a column at a time.

A value stays a list of parts for as long as it can, so a whole tree of structs is copied once. Only the
elements of a list or map are put together sooner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from ybload.arrow.buffers import binary, numbers_of, only, split, valid_of
from ybload.arrow.layouts import plain, runs_as_dictionary
from ybload.convert.json.fragments import Part, Picks, joined, or_null
from ybload.convert.json.scalars import escaped, json_numbers, scalar_parts, string_content
from ybload.convert.result import Fault, Mask, faults_where
from ybload.convert.text.columns import clean_text
from ybload.convert.text.from_bytes import texts_of
from ybload.convert.text.from_numbers import listed
from ybload.errors import SourceError
from ybload.options.load import ValueOptions

types = pa.types
_TWICE = "a map holds a key twice, and jsonb keeps only the last (in the .bad file, a ! marks the value)"


@dataclass(frozen=True)
class Json:
    parts: Sequence[Part]
    faults: Sequence[Fault] = ()
    valid: Mask | None = None
    """Elsewhere the value is NULL, whatever the parts say."""

    @property
    def within(self) -> Sequence[Part]:
        """As a member of another value."""
        return or_null(self.parts, self.valid)


def nested_text(array: pa.Array) -> pa.Array:
    """A binary array of JSON in which NUL and invalid UTF-8 stay as they are."""
    return Builder().text(array)[0]


@dataclass(frozen=True)
class Builder:
    unique_keys: ValueOptions | None = None
    """If given, a map is a fault when two of its keys are the same after these repairs."""

    def text(self, array: pa.Array, prefix: bytes = b"") -> tuple[pa.Array, Sequence[Fault]]:
        """A binary array of each value's JSON after `prefix`, with NULLs kept."""
        json = self._value(array)
        return only(joined([prefix, *json.parts], len(array)), json.valid), json.faults

    def _value(self, array: pa.Array) -> Json:
        if array.null_count == len(array):
            return Json([b"null"], (), np.zeros(len(array), np.bool_))
        if types.is_run_end_encoded(array.type):
            array = runs_as_dictionary(array)
        if types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
            indices = array.indices.fill_null(0) if array.null_count else array.indices
            return _picked(*self.text(array.dictionary), indices.to_numpy(), valid_of(array.indices))
        array = plain(array)
        kind = array.type
        if types.is_union(kind):
            return self._union(array)
        if types.is_null(kind):
            return self._value(array)
        if isinstance(kind, pa.JsonType):
            json = _embedded(array.storage.view(pa.binary()))
        elif types.is_struct(kind):
            json = self._struct(array)
        elif types.is_nested(kind):
            json = self._list(array)
        else:
            json = Json(scalar_parts(array))
        if (valid := valid_of(array)) is None:
            return json
        faults = [
            Fault(rows, each.reason) for each in json.faults if len(rows := each.rows[valid[each.rows]])
        ]
        return Json(json.parts, faults, valid)

    def _struct(self, array: pa.Array) -> Json:
        parts: list[Part] = [b"{"]
        faults: list[Fault] = []
        for index, field in enumerate(array.type):
            member = self._value(array.field(index))
            name = orjson.dumps(field.name)
            parts += [b"," + name if index else name, b":", *member.within]
            faults += member.faults
        return Json([*parts, b"}"], faults)

    def _list(self, array: pa.Array) -> Json:
        """Each element is given a comma after it, so a list's text is a stretch of its elements' text."""
        bounds = array.offsets.to_numpy()
        elements = array.values.slice(bounds[0], bounds[-1] - bounds[0])
        bounds = bounds - bounds[0]
        is_map = types.is_map(array.type)
        brackets = b"{}" if is_map else b"[]"
        if not len(elements):
            return Json([brackets])
        faults = []
        if not elements.null_count and (numbers := json_numbers(elements)) is not None:
            offsets, data = listed(numbers)
            data = data.copy()
        else:
            json = self._entries(elements, bounds) if is_map else self._value(elements)
            offsets, data = split(joined([*json.within, b","], len(elements)))
            for each in json.faults:
                faults.append(Fault(np.unique(np.searchsorted(bounds, each.rows, "right") - 1), each.reason))
        offsets = offsets[bounds]
        empty = bounds[1:] == bounds[:-1]
        data[offsets[1:][~empty] - 1] = brackets[1]
        opening = Picks(texts_of(brackets[:1], brackets), empty.astype(np.int32))
        return Json([opening, Picks.each(binary(offsets, data))], faults)

    def _entries(self, entries: pa.Array, bounds: NDArray[Any]) -> Json:
        keys = plain(entries.field(0))
        names = escaped(nested_text(keys)) if types.is_nested(keys.type) else string_content(keys)
        values = self._value(entries.field(1))
        faults = list(values.faults)
        if self.unique_keys:
            faults += faults_where(_repeated(*clean_text(names, self.unique_keys), bounds), _TWICE)
        return Json([b'"', Picks.each(names), b'":', *values.within], faults)

    def _union(self, array: pa.Array) -> Json:
        members = [self.text(array.field(index)) for index in range(array.type.num_fields)]
        starts = np.zeros(128, np.int64)
        starts[array.type.type_codes] = firsts = np.cumsum([0] + [len(text) for text, _ in members[:-1]])
        if array.type.mode == "dense":
            places = np.frombuffer(array.buffers()[2], np.int32, len(array), array.offset * 4)
        else:
            places = np.arange(len(array), dtype=np.int32)
        faults = [
            Fault(each.rows + first, each.reason)
            for first, (_, found) in zip(firsts, members, strict=True)
            for each in found
        ]
        texts = pa.concat_arrays([text for text, _ in members])
        return _picked(texts, faults, starts[numbers_of(array, np.int8)] + places, None)


def _picked(texts: pa.Array, faults: Sequence[Fault], picks: NDArray[Any], valid: Mask | None) -> Json:
    # pyarrow does not check the indexes that it reads from a file, and `joined` trusts them.
    if not 0 <= picks.min() <= picks.max() < len(texts):
        raise SourceError("A source is damaged: a nested value lies outside its dictionary")
    if (present := valid_of(texts)) is not None:
        valid = present[picks] if valid is None else present[picks] & valid
    found = [
        fault for each in faults for fault in faults_where(np.isin(picks, each.rows), each.reason, valid)
    ]
    return Json([Picks(texts, picks.astype(np.int32))], found, valid)


def _embedded(texts: pa.Array) -> Json:
    """Values that are JSON already. Each is parsed alone, or `1,"b":2` would pass as part of its parent."""
    broken = np.array([text is not None and not _parses(text) for text in texts.to_pylist()])
    return Json([Picks.each(texts)], faults_where(broken, "a JSON value inside it is not valid JSON"))


def _parses(text: bytes) -> bool:
    """NUL and invalid UTF-8 are found or repaired later."""
    try:
        orjson.loads(text.decode(errors="replace").replace("\0", ""))
    except orjson.JSONDecodeError:
        return False
    return True


def _repeated(names: pa.Array, faults: Sequence[Fault], bounds: NDArray[Any]) -> Mask:
    """Marks the first entry of each map that holds a key twice. Keys that are faults already do not count."""
    codes = only(names, None).dictionary_encode().indices.to_numpy().astype(np.int64)
    for fault in faults:
        codes[fault.rows] = len(codes) + fault.rows
    pairs = np.repeat(bounds[:-1].astype(np.int64) << 32, np.diff(bounds)) | codes
    pairs.sort()
    repeated = np.zeros(len(names), np.bool_)
    repeated[pairs[1:][pairs[1:] == pairs[:-1]] >> 32] = True
    return repeated
