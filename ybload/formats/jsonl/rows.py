"""Lines of JSON to batches: each key's values as the text that its column's conversion reads."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import arrow_of, only, replace_rows, take
from ybload.convert.choose import JSON, NUMERIC, TEXTUAL, takes_numerals
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Mask, Unconvertible
from ybload.formats.jsonl import fast_path
from ybload.formats.jsonl.escapes import Escapes, decoded
from ybload.formats.jsonl.scan import scan, shown
from ybload.formats.jsonl.values import ARRAY, BOOLEAN, NESTED, NULL, NUMBER, STRING, Objects, Values
from ybload.formats.lines.blocks import Block
from ybload.formats.reader import Batch, FieldUse, Malformed
from ybload.names import name_key
from ybload.options.load import ValueOptions
from ybload.sql import quote

AS_TEXT = FieldUse(ColumnType("text", "text"), Rules(nested_as_text=True))


def split_objects(text: Block, options: ValueOptions) -> Objects:
    text = text if text.endswith(b"\n") else text + b"\n"
    escapes = Escapes(text)
    return fast_path.split(text, escapes, options) or scan(escapes, options)


def check_nested(key: str, kinds: int, use: FieldUse) -> None:
    """Raise Unconvertible if a column takes none of these kinds of nested value."""
    if not kinds & _nested_kinds_for(*use):
        raise Unconvertible(_nested_refusal(use.type, key))


def _nested_kinds_for(column: ColumnType, rules: Rules) -> int:
    """The kinds of nested value that a column takes."""
    if column.kind in JSON or (column.kind in TEXTUAL and rules.nested_as_text):
        return NESTED
    return ARRAY if column.kind in ("array", "vector") or column.family == "halfvec" else 0


def batch_of(text: Block, objects: Objects, first_line: int, fields: Sequence[tuple[str, FieldUse]]) -> Batch:
    """A row whose value is refused here counts as malformed, so that a reload checks its line again."""
    uses = dict(fields)
    errors = dict(respelt_lines(objects, uses)) | dict(_refused(objects, uses)) | objects.errors
    good = objects.valid.copy()
    good[list(errors)] = False
    malformed = []
    for line, reason in sorted(errors.items()):
        written = text[objects.bounds[line] : objects.bounds[line + 1] - 1]
        malformed.append(Malformed(first_line + line, bytes(written.removesuffix(b"\r")), reason))
    columns = [_column(objects, key, use, good) for key, use in fields]
    return Batch(columns, np.flatnonzero(good) + first_line, malformed)


def _column(objects: Objects, key: str, use: FieldUse, lines: Mask) -> pa.Array:
    """A key's value on each of these lines, as strings. It is NULL where it is null or absent."""
    values = objects.values.get(key)
    if values is None:
        return pa.nulls(np.count_nonzero(lines), pa.string())
    texts = values.as_numerals() if takes_numerals(*use) else None
    if texts is None:
        texts = values.json() if use.type.kind in JSON else _texts(values, use, objects.escaped)
        texts = (only(texts, values.kinds != NULL) if values.all_kinds & NULL else texts).view(pa.string())
    if objects.errors or len(texts) != len(lines) or not lines.all():
        indexes = np.full(len(lines), -1)
        indexes[values.lines] = np.arange(len(texts))
        texts = texts.take(arrow_of(indexes[lines], indexes[lines] >= 0))
    return texts


def _texts(values: Values, use: FieldUse, escaped: bool) -> pa.Array:
    (column, rules), texts = use, values.unquoted

    def changed(kinds: int, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
        if not values.all_kinds & kinds:
            return texts
        if not values.all_kinds & ~(kinds | NULL):
            return change(texts)
        rows = np.flatnonzero(values.kinds & kinds)
        return replace_rows(texts, rows, change(take(texts, rows)))

    if escaped:
        texts = changed(STRING, decoded)
    if column.kind in TEXTUAL:
        texts = changed(NESTED, _compact)
    # The decimal mark is that of the field's strings. A JSON number has a point whatever they have.
    if column.kind in NUMERIC and rules.values.decimal_comma:
        texts = changed(NUMBER, lambda numbers: pc.replace_substring(numbers, ".", ","))
    return texts


def _compact(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r'((?:[^" \t\r]|"(?:[^"\\]|\\.)*")+)[ \t\r]*', r"\1")


def _refused(objects: Objects, uses: Mapping[str, FieldUse]) -> Iterator[tuple[int, str]]:
    """The lines with a nested value that its column cannot hold, or not whole."""
    inner_repeats = cache(objects.inner_repeats)
    for key, (column, rules) in uses.items():
        if not (values := objects.values.get(key)) or not values.all_kinds & NESTED:
            continue
        if unfit := values.all_kinds & NESTED & ~_nested_kinds_for(column, rules):
            reason = f"key {shown(key)}: {_nested_refusal(column, key)}"
            yield from ((line, reason) for line in values.only(unfit).lines.tolist())
        if "jsonb" in (column.kind, column.element and column.element.kind):
            positions = np.fromiter(inner_repeats(), np.intp)
            rows = values.starts.searchsorted(positions, "right") - 1
            within = (rows >= 0) & (positions < values.ends[rows])
            for position, row in zip(positions[within].tolist(), rows[within].tolist(), strict=True):
                repeated = shown(inner_repeats()[position])
                reason = f"key {shown(key)}: {repeated} is repeated in it; jsonb keeps one, json keeps both"
                yield int(values.lines[row]), reason


def respelt_lines(objects: Objects, uses: Collection[str]) -> Iterator[tuple[int, str]]:
    """The lines that lack a loaded key but have a value under another spelling of it, which would be lost."""
    if not (unused := [key for key in objects.values if key not in uses]):
        return
    loaded = {name_key(key): key for key in uses}
    for key in unused:
        if (usual := loaded.get(name_key(key))) is None:
            continue
        lines = objects.values[key].only(BOOLEAN | NUMBER | STRING | NESTED).lines
        if usual in objects.values:
            lines = np.setdiff1d(lines, objects.values[usual].lines)
        reason = f"key {shown(key)} is not loaded, as other lines spell it {shown(usual)}; rename it"
        yield from ((line, reason) for line in lines.tolist())


def _nested_refusal(column: ColumnType, key: str) -> str:
    if column.kind in TEXTUAL:
        return f"a nested value goes into {column.sql} only with --serialize-nested-as-json"
    value = "an object" if _nested_kinds_for(column, Rules()) else "an object or array"
    field = f"{quote(key)}::json"
    pairs = f"SELECT ARRAY[key, value] FROM json_each_text({field})"
    examples = {
        "hstore": f", as CASE WHEN {field} IS NOT NULL THEN hstore(ARRAY({pairs})) END does",
        "composite": f", as json_populate_record(NULL::{column.sql}, {field}) does for keys spelt as its own",
    }
    example = examples.get(column.family or "", "")
    return f"{value} does not load into {column.sql}, unless --set computes the column from its JSON{example}"
