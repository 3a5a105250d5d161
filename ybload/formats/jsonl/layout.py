"""What a `.bad` file records about malformed lines of JSON, and splitting them again once they are fixed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ybload.arrow.layouts import plain
from ybload.formats.jsonl.members import Flattener
from ybload.formats.jsonl.rows import AS_TEXT, batch_of, respelt_lines, split_objects
from ybload.formats.reader import FieldUse, LineLayout
from ybload.names import match_names


@dataclass(frozen=True)
class JsonLayout(LineLayout):
    keys: Sequence[str]
    """The source's fields, loaded or not."""
    parents: Sequence[str] | None
    """With --flatten, the keys whose objects gave fields."""
    typed = True

    def recorded(self, line: int) -> dict[str, Any]:
        return {"format": "jsonl", "keys": list(self.keys)} | (
            {} if self.parents is None else {"parents": list(self.parents)}
        )


def keys_with_those_of(line: bytes, layout: Mapping[str, Any]) -> list[str]:
    """The recorded keys, then any that only this line has, as it was malformed when the keys were found."""
    keys = layout["keys"]
    try:
        found = json.loads(line.decode(errors="replace"), parse_int=str)
        own = list(
            filter(str.isprintable, _keys_of(found, layout.get("parents")) if isinstance(found, dict) else ())
        )
    except (ValueError, RecursionError):
        return list(keys)
    known = set(keys)
    new = [key for key in own if key not in known]
    # The line may spell a recorded key in another way.
    claims = match_names(new, known.difference(own)) if new else {}
    respelt = [new[claims[key][0]] if key in claims else key for key in keys]
    return [*respelt, *(key for key in new if key not in respelt)]


def _keys_of(found: dict[str, Any], parents: Sequence[str] | None, prefix: str = "") -> Iterator[str]:
    for key, value in found.items():
        if parents is not None and isinstance(value, dict):
            yield from _keys_of(value, parents, f"{prefix}{key}_")
        elif value is not None or prefix + key not in (parents or ()):
            yield prefix + key


def split_again(
    lines: Sequence[bytes], layout: Mapping[str, Any], uses: Mapping[int, FieldUse]
) -> list[list[bytes | None] | str]:
    """For each line, the value of each of the layout's keys, or else why it is still malformed."""
    fields = [(key, uses.get(place, AS_TEXT)) for place, key in enumerate(layout["keys"])]
    # Like a line feed, a carriage return is a blank between tokens and an error within a string.
    text = b"".join(line.replace(b"\n", b"\r") + b"\n" for line in lines)
    options = next(iter(uses.values()), AS_TEXT).rules.values
    objects = split_objects(text, options)
    if "parents" in layout:
        objects = Flattener(options, layout["parents"]).flattened(objects)
    if layout.get("lenient"):
        objects = replace(objects, errors={})
    else:
        # No value is dropped unseen, even under a key that `keys_with_those_of` could not name.
        for key in objects.values.keys() - set(layout["keys"]):
            reason = f"key {key!r} cannot be a field; rename or remove it"
            objects.errors |= dict.fromkeys(objects.values[key].lines.tolist(), reason)
        loaded = {key for place, (key, _) in enumerate(fields) if place in uses}
        objects.errors |= dict(respelt_lines(objects, loaded))
    batch = batch_of(text, objects, 0, fields)
    columns = [plain(column).view(pa.binary()).to_pylist() for column in batch.columns]
    found: dict[int, list[bytes | None] | str] = {line.number: line.reason for line in batch.malformed}
    found |= {line: [column[row] for column in columns] for row, line in enumerate(batch.numbers.tolist())}
    return [found.get(line, "the line is blank; delete it") for line in range(len(lines))]
