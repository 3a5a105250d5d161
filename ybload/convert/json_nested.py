"""Nested arrays as JSON, built a column at a time.

A value is kept as a list of parts, constants and arrays, for as long as possible: a whole tree of structs
is then one call of Arrow's join. Only a list or a NULL makes its parts be joined sooner.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.convert.json_scalars import escaped, scalar_json, string_content
from ybload.convert.result import Fault, Mask, faults_where, validity
from ybload.convert.spell_bytes import constant, with_nulls_of
from ybload.convert.text import clean_text
from ybload.convert.variants import plain, runs_as_dictionary
from ybload.encode.buffers import MAX_OFFSET, binary, numbers_of, offsets_of, only, split, take
from ybload.errors import SourceError
from ybload.options.load import ValueOptions

types = pa.types
Part: TypeAlias = bytes | pa.Array
"""The same text in every row, or a binary array in which NULL stands for `null`."""
_TWICE = "a map holds a key twice, and jsonb keeps only the last (in the .bad file, a ! marks the value)"


@dataclass(frozen=True)
class Json:
    parts: list[Part]
    faults: Sequence[Fault] = ()


def spell_nested(array: pa.Array) -> pa.Array:
    """A binary array of JSON in which NUL and invalid UTF-8 stay as they are."""
    return Builder().text(array)[0]


@dataclass(frozen=True)
class Builder:
    unique_keys: ValueOptions | None = None
    """If given, a map is a fault when two of its keys are the same after these repairs."""

    def text(self, array: pa.Array, prefix: bytes = b"") -> tuple[pa.Array, Sequence[Fault]]:
        """A binary array of each value's JSON after `prefix`, with NULLs kept."""
        json = self._value(array)
        first = json.parts[0]
        if len(json.parts) == 1 and not isinstance(first, bytes):
            if prefix:
                first = with_nulls_of(first, _joined([prefix, first], len(array)))
            return first, json.faults
        return _joined([prefix, *json.parts], len(array)), json.faults

    def _value(self, array: pa.Array) -> Json:
        """Wherever a value is NULL, the result is a single array that is NULL there."""
        if not len(array):
            return Json([pa.array([], pa.binary())])
        if types.is_run_end_encoded(array.type):
            array = runs_as_dictionary(array)
        if types.is_dictionary(array.type) and 0 < len(array.dictionary) <= len(array):
            return _picked(*self.text(array.dictionary), array.indices)
        array = plain(array)
        kind = array.type
        if types.is_union(kind):
            return self._union(array)
        if isinstance(kind, pa.JsonType):
            return _embedded(array.storage.view(pa.binary()))
        if types.is_struct(kind):
            json = self._struct(array)
        elif types.is_list(kind) or types.is_map(kind):
            json = self._list(array)
        else:
            texts, quoted = scalar_json(array)
            if not quoted:
                return Json([texts])
            json = Json([b'"', texts, b'"'])
        if (valid := validity(array)) is None:
            return json
        faults = [
            Fault(rows, each.reason) for each in json.faults if len(rows := each.rows[valid[each.rows]])
        ]
        return Json([only(_joined(json.parts, len(array)), valid)], faults)

    def _struct(self, array: pa.Array) -> Json:
        parts: list[Part] = [b"{"]
        faults: list[Fault] = []
        for index, field in enumerate(array.type):
            member = self._value(array.field(index))
            name = orjson.dumps(field.name)
            parts += [b"," + name if index else name, b":", *member.parts]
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
        json = self._entries(elements, bounds) if is_map else self._value(elements)
        offsets, data = split(_joined([*json.parts, b","], len(elements)))
        offsets = offsets[bounds]
        empty = bounds[1:] == bounds[:-1]
        data[offsets[1:][~empty] - 1] = brackets[1]  # The buffer is new, and ours alone.
        opening = (
            pa.array([brackets[:1], brackets]).take(empty.view(np.int8)) if empty.any() else brackets[:1]
        )
        faults = [
            Fault(np.unique(np.searchsorted(bounds, each.rows, "right") - 1), each.reason)
            for each in json.faults
        ]
        return Json([opening, binary(offsets, data)], faults)

    def _entries(self, entries: pa.Array, bounds: NDArray[Any]) -> Json:
        keys = plain(entries.field(0))
        names = escaped(spell_nested(keys)) if types.is_nested(keys.type) else string_content(keys)
        values = self._value(entries.field(1))
        faults = list(values.faults)
        if self.unique_keys:
            repeated = _repeated(clean_text(names, self.unique_keys), bounds)
            faults += faults_where(repeated, _TWICE)
        return Json([b'"', names, b'":', *values.parts], faults)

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
        indices = pa.array(starts[numbers_of(array, np.int8)] + places)
        return _picked(pa.concat_arrays([text for text, _ in members]), faults, indices)


def _joined(parts: Sequence[Part], count: int) -> pa.Array:
    merged: list[Any] = []
    size = 0
    for is_constant, run in groupby(
        (part for part in parts if len(part)), lambda part: isinstance(part, bytes)
    ):
        if is_constant:
            text = b"".join(run)
            merged.append(constant(text))
            size += len(text) * count
            continue
        merged += (arrays := list[Any](run))
        for part in arrays:
            offsets = offsets_of(part)
            size += int(offsets[-1] - offsets[0]) + len("null") * part.null_count
    if size >= MAX_OFFSET:
        raise _too_much_text()
    if not count:
        return pa.array([], pa.binary())
    if len(merged) == 1 and isinstance(merged[0], pa.Scalar):
        return pa.repeat(merged[0], count)
    return pc.binary_join_element_wise(
        *merged, constant(b""), null_handling="replace", null_replacement="null"
    )


def _too_much_text() -> SourceError:
    return SourceError(
        "One batch of a nested field takes more than 2 GB as JSON, which is the limit. "
        "Write the source with smaller values or smaller row groups."
    )


def _picked(texts: pa.Array, faults: Sequence[Fault], indices: pa.Array) -> Json:
    picked = take(texts, indices)
    if offsets_of(picked)[-1] >= MAX_OFFSET:
        raise _too_much_text()
    found = []
    for fault in faults:
        found += faults_where(
            pc.is_in(indices, pa.array(fault.rows, indices.type)).to_numpy(False), fault.reason
        )
    return Json([picked.cast(pa.binary())], found)


def _embedded(texts: pa.Array) -> Json:
    """Values that are JSON already. Each is parsed alone, or `1,"b":2` would pass as part of its parent."""
    broken = np.array([text is not None and not _parses(text) for text in texts.to_pylist()])
    return Json([texts], faults_where(broken, "a JSON value inside it is not valid JSON"))


def _parses(text: bytes) -> bool:
    try:
        orjson.loads(text.decode(errors="replace").replace("\0", ""))
    except orjson.JSONDecodeError:
        return False
    return True


def _repeated(cleaned: tuple[pa.Array, Sequence[Fault]], bounds: NDArray[Any]) -> Mask:
    """Marks the first entry of each map that holds a key twice. Keys that are faults already do not count."""
    names, faults = cleaned
    codes = pc.dictionary_encode(names, null_encoding="encode").indices.to_numpy().astype(np.int64)
    for fault in faults:
        codes[fault.rows] = len(codes) + fault.rows
    pairs = np.repeat(bounds[:-1].astype(np.int64) << 32, np.diff(bounds)) | codes
    pairs.sort()
    repeated = np.zeros(len(names), np.bool_)
    repeated[pairs[1:][pairs[1:] == pairs[:-1]] >> 32] = True
    return repeated
