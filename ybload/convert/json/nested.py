"""Nested arrays as JSON, built a column at a time.

A value stays a list of fragments for as long as it can, so a whole tree of structs is copied once. Only
the elements of a list or map are joined sooner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from ybload.arrow.buffers import binary, numbers_of, offsets_of, only, split, valid_of
from ybload.arrow.layouts import plain, runs_as_dictionary
from ybload.convert.combine import among, faults_among, index_faults, list_faults
from ybload.convert.json.fragments import Fragment, Picks, joined, or_null
from ybload.convert.json.scalars import escaped, json_numbers, scalar_fragments, string_content
from ybload.convert.result import Fault, Mask, faults_where
from ybload.convert.text.columns import clean_text
from ybload.convert.text.from_bytes import texts_of
from ybload.convert.text.from_numbers import number_list
from ybload.errors import SourceError
from ybload.options.load import ValueOptions

_TWICE = "a map holds a key twice, and jsonb keeps only the last (in the .bad file, a ! marks the value)"


@dataclass(frozen=True)
class JsonValues:
    """An array's values as fragments of JSON."""

    fragments: Sequence[Fragment]
    faults: Sequence[Fault] = ()
    valid: Mask | None = None
    """False for NULL, whatever the fragments say."""

    @property
    def as_member(self) -> Sequence[Fragment]:
        """The fragments inside a parent value, where NULL is `null`."""
        return or_null(self.fragments, self.valid)


def nested_text(array: pa.Array) -> pa.Array:
    """A binary array of JSON in which NUL and invalid UTF-8 stay as they are."""
    return JsonBuilder().text(array)[0]


@dataclass(frozen=True)
class JsonBuilder:
    unique_keys: ValueOptions | None = None
    """If given, a map is a fault when two of its keys are the same after these repairs."""
    jsonb_order: bool = False
    """Write a struct's members in the order that jsonb stores them, which spares the server its sorting."""

    def text(self, array: pa.Array, prefix: bytes = b"") -> tuple[pa.Array, Sequence[Fault]]:
        """A binary array of each value's JSON after `prefix`, with NULLs kept."""
        json = self._value(array)
        return only(joined([prefix, *json.fragments], len(array)), json.valid), json.faults

    def _value(self, array: pa.Array) -> JsonValues:
        if array.null_count == len(array):
            return JsonValues([b"null"], (), np.zeros(len(array), np.bool_))
        if types.is_run_end_encoded(array.type):
            array = runs_as_dictionary(array)
        if types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
            indices, valid = numbers_of(array.indices), valid_of(array.indices)
            return _picked(*self.text(array.dictionary), indices if valid is None else indices * valid, valid)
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
            json = JsonValues(scalar_fragments(array))
        valid = valid_of(array)
        return JsonValues(json.fragments, faults_among(json.faults, valid), valid)

    def _struct(self, array: pa.Array) -> JsonValues:
        members = [(field.name, self._value(array.field(index))) for index, field in enumerate(array.type)]
        faults = [fault for _, member in members for fault in member.faults]
        if self.jsonb_order:
            members.sort(key=lambda member: (len(member[0].encode()), member[0]))
        fragments: list[Fragment] = [b"{"]
        for index, (name, member) in enumerate(members):
            fragments += [b"," * bool(index), orjson.dumps(name), b":", *member.as_member]
        return JsonValues([*fragments, b"}"], faults)

    def _list(self, array: pa.Array) -> JsonValues:
        """Each element is given a comma after it, so a list's text is a slice of its elements' text."""
        bounds = offsets_of(array)
        elements = array.values.slice(bounds[0], bounds[-1] - bounds[0])
        bounds = bounds - bounds[0]
        is_map = types.is_map(array.type)
        brackets = b"{}" if is_map else b"[]"
        if not len(elements):
            return JsonValues([brackets])
        faults = []
        if not elements.null_count and (numbers := json_numbers(elements)) is not None:
            offsets, data = number_list(numbers)
            data = data.copy()
        else:
            json = self._entries(elements, bounds) if is_map else self._value(elements)
            offsets, data = split(joined([*json.as_member, b","], len(elements)))
            faults = list_faults(json.faults, bounds)
        offsets = offsets[bounds]
        empty = bounds[1:] == bounds[:-1]
        data[offsets[1:][~empty] - 1] = brackets[1]
        opening = Picks(texts_of(brackets[:1], brackets), empty.astype(np.int32))
        return JsonValues([opening, Picks.in_order(binary(offsets, data))], faults)

    def _entries(self, entries: pa.Array, bounds: NDArray[Any]) -> JsonValues:
        keys = plain(entries.field(0))
        names = escaped(nested_text(keys)) if types.is_nested(keys.type) else string_content(keys)
        values = self._value(entries.field(1))
        faults = list(values.faults)
        if self.unique_keys:
            faults += faults_where(repeated_keys(*clean_text(names, self.unique_keys), bounds), _TWICE)
        return JsonValues([b'"', Picks.in_order(names), b'":', *values.as_member], faults)

    def _union(self, array: pa.Array) -> JsonValues:
        members = [self.text(array.field(index)) for index in range(array.type.num_fields)]
        starts = np.zeros(128, np.int64)
        starts[array.type.type_codes] = firsts = np.cumsum([0] + [len(text) for text, _ in members[:-1]])
        if array.type.mode == "dense":
            places = np.frombuffer(array.buffers()[2], np.int32, len(array), array.offset * 4)
        else:
            places = np.arange(len(array), dtype=np.int32)
        faults = [
            Fault(fault.rows + first, fault.reason)
            for first, (_, found) in zip(firsts, members, strict=True)
            for fault in found
        ]
        texts = pa.concat_arrays([text for text, _ in members])
        return _picked(texts, faults, starts[numbers_of(array, np.int8)] + places, None)


def _picked(texts: pa.Array, faults: Sequence[Fault], picks: NDArray[Any], valid: Mask | None) -> JsonValues:
    # pyarrow does not check the indexes that it reads from a file, and `joined` trusts them.
    if not 0 <= picks.min() <= picks.max() < len(texts):
        raise SourceError("A source is damaged: a nested value lies outside its dictionary")
    if (present := valid_of(texts)) is not None:
        valid = among(present[picks], valid)
    found = index_faults(faults, len(texts), picks, valid)
    return JsonValues([Picks(texts, picks.astype(np.int32))], found, valid)


def _embedded(texts: pa.Array) -> JsonValues:
    """Values that are JSON already. Each is parsed alone, or `1,"b":2` would pass as part of its parent."""
    broken = np.array([text is not None and not _parses(text) for text in texts.to_pylist()])
    return JsonValues(
        [Picks.in_order(texts)], faults_where(broken, "a JSON value inside it is not valid JSON")
    )


def _parses(text: bytes) -> bool:
    """Whether text is JSON, apart from NUL and invalid UTF-8, which are handled later."""
    try:
        orjson.loads(text.decode(errors="replace").replace("\0", ""))
    except orjson.JSONDecodeError:
        return False
    return True


def repeated_keys(names: pa.Array, faults: Sequence[Fault], bounds: NDArray[Any]) -> Mask:
    """Marks the first entry of each map that holds a key twice. Keys that are faults already do not count."""
    codes = numbers_of(only(names, None).dictionary_encode().indices).astype(np.int64)
    for fault in faults:
        codes[fault.rows] = len(codes) + fault.rows
    pairs = np.repeat(bounds[:-1].astype(np.int64) << 32, np.diff(bounds)) | codes
    pairs.sort()
    repeated = np.zeros(len(names), np.bool_)
    repeated[pairs[1:][pairs[1:] == pairs[:-1]] >> 32] = True
    return repeated
