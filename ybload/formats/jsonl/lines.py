"""Cutting JSON Lines into blocks, and recognising the JSON files that do not have an object on each line."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ybload.errors import SourceError
from ybload.formats.lines.blocks import Block, BlockCutter
from ybload.formats.lines.positions import LF, count, find, gaps, view

MAX_LINE_BYTES = 16 << 20
"""A line this long takes about 500 MB to check if each of its bytes is a token, and 600 MB if it is bad."""

_OPEN_ARRAY = re.compile(r"\[(?:\s*\{|[ \t\r]*\n)")
_OPEN_OBJECT = re.compile(r'\{[ \t\r]*\n\s*"')


class JsonCutter(BlockCutter):
    """A JSON string cannot hold a line feed, so every one ends a row."""

    max_row_bytes = MAX_LINE_BYTES

    def __init__(self, name: str) -> None:
        self._name = name

    def last_row_stop(self, text: Block) -> int:
        return text.rfind(b"\n") + 1

    def count_lines(self, block: Block) -> int:
        return count(view(block), LF) + (not block.endswith(b"\n"))

    def too_long(self, line: int) -> SourceError:
        return SourceError(
            f"Line {line} of {self._name} is longer than {MAX_LINE_BYTES >> 20} MB, "
            "which is the limit for JSON Lines",
            ["Each object must be on a line of its own, which ends in LF or CRLF."],
        )

    def slices(self, block: Block, lines: range, rows: int) -> Iterator[tuple[Block, int]]:
        """A block in slices of at most `rows` lines, each with the number of its first."""
        if len(lines) <= rows and len(block) <= MAX_LINE_BYTES:
            yield block, lines.start
            return
        starts = np.append(0, find(view(block)[:-1], b"\n") + 1)
        # Whether cutting notices a line just over the limit depends on where in a block it starts.
        if (long := gaps(starts, len(block)) > MAX_LINE_BYTES).any():
            raise self.too_long(lines[long.argmax()])
        for first, (start, stop) in zip(lines[::rows], pairwise([*starts[::rows], len(block)]), strict=True):
            yield block[start:stop], first


def refuse_other_json(name: str, head: bytes) -> None:
    """Raise if the start of a file shows it to be one array, or objects that span lines."""
    text = head.decode(errors="replace").lstrip()
    first, _, rest = text.partition("\n")
    try:
        end = json.JSONDecoder(parse_int=str).raw_decode(text)[1]
    except (ValueError, RecursionError):
        end = 0
    # An array that is only the first of several lines is a bad row.
    is_array = _OPEN_ARRAY.match(text) or (text.startswith("[") and end)
    if is_array and not (0 < end <= len(first) and rest.strip()):
        cause, select = "is one JSON array", ".[]"
    elif _OPEN_OBJECT.match(text) or (text.startswith("{") and end > len(first)):
        cause, select = "is pretty-printed JSON, whose objects span lines", "."
    else:
        return
    raise SourceError(
        f"{name} {cause}, but JSON Lines has an object on each line",
        [f"jq -c '{select}' rewrites it that way, but may round or respell long numbers."],
    )
