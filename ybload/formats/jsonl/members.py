"""--flatten: the members of a line's objects as keys of their own."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ybload.errors import MismatchError
from ybload.formats.jsonl.rows import split_objects
from ybload.formats.jsonl.scan import shown
from ybload.formats.jsonl.values import NULL, OBJECT, Objects, Values
from ybload.options.load import ValueOptions

MAX_DEPTH = 100

_Path = tuple[str, ...]


class Flattener:
    """Flattens blocks, and remembers their keys. `parents` are the names that have held an object."""

    def __init__(self, options: ValueOptions, parents: Collection[str] = ()) -> None:
        self.parents = set(parents)
        self._options = options
        self._paths: dict[str, _Path] = {}

    def flattened(self, objects: Objects) -> Objects:
        """Make each object's members keys. The parent key keeps only values that are not objects or null."""
        flat = replace(objects, values={}, errors=dict(objects.errors))
        for key, values in objects.values.items():
            self._add(flat, (key,), values)
        return flat

    def _add(self, flat: Objects, path: _Path, values: Values) -> None:
        name = "_".join(path)
        if values.all_kinds & OBJECT:
            self.parents.add(name)
        own = values.only(0xFF & ~(OBJECT | NULL)) if name in self.parents else values
        if len(own.lines):
            if (other := self._paths.setdefault(name, path)) != path:
                raise MismatchError(
                    f"--flatten would give the keys {shown('.'.join(other))} and {shown('.'.join(path))} "
                    f"one name, {shown(name)}",
                    ["Leave it out, and take each member that you want with --set."],
                )
            flat.values[name] = own
        if not values.all_kinds & OBJECT:
            return
        outer = values.only(OBJECT)
        if len(path) == MAX_DEPTH:
            reason = f"key {shown(path[0])} is nested deeper than {MAX_DEPTH} levels"
            flat.errors |= dict.fromkeys(outer.lines.tolist(), reason)
            return
        # Each object becomes a line, and its members are then placed back in the block.
        inner = split_objects(b"\n".join(outer.json().view("binary").to_pylist()), self._options)
        for line, reason in inner.errors.items():
            flat.errors.setdefault(int(outer.lines[line]), f"in key {shown(name)}: {reason}")
        shifts = outer.starts - np.asarray(inner.bounds[: len(outer.starts)])
        for key, member in inner.values.items():
            shift = shifts[member.lines]
            placed = Values(outer.data, outer.lines[member.lines], member.starts + shift, member.ends + shift)
            self._add(flat, (*path, key), placed)
