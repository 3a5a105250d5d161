r"""The lines of a `.bad` file.

    # Bulk Loading SOURCE into TABLE NAME at TIME
    #options: {JSON}       the load's options
    #origins: [JSON]       where and when this file, and those that its rows came through, were written
    #transaction: ID       opens a section
    #fields: {JSON}        names the values of the rows below
    #layout: {JSON}        says how to split the malformed lines below
    #error: and #reason:   are for people only
    a row
    #rival: {JSON}         a loaded row with the key of a bad row, in source order
    #baseline: {JSON}      when the hashes below were taken, and of which columns
    #held: KEY:STATE ...   hashes of the bad rows' keys, and of what the table held for them
    #outcome: committed    closes a section

A row is written as for COPY's text format, except that nothing in it is lost to an editor that trims lines.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from ybload.badrows.row import DeclaredFields
from ybload.report import lines

VERSION = 2
HEADING = b"# Bulk Loading "
OUTCOMES = ("committed", "rolled back", "dry run")
UNSPLIT = rb"\L"
"""Starts a row that is a malformed line, whole."""

_NULL, _EMPTY = rb"\N", rb"\E"
_SHORT = {"\\": "\\\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_UNESCAPED = {b"\\": b"\\", b"t": b"\t", b"n": b"\n", b"r": b"\r", b"#": b"#"}
# Surrogates stand for bytes that are not UTF-8; the rest would be hidden, or break or reorder a line.
_SPECIAL = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\udc80-\udcff]")
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.?))", re.DOTALL)


def comment(text: str) -> bytes:
    return f"#{lines.escaped(text)}\n".encode()


def directive(name: str, value: Any) -> bytes:
    # Escaping all but ASCII is the one way that keeps any string exact and on one line.
    return f"#{name}: {json.dumps(value)}\n".encode()


def fields_line(fields: DeclaredFields) -> bytes:
    lists = {"types": fields.types, "notations": fields.notations}
    declared = {"names": fields.names} | {key: items for key, items in lists.items() if any(items)}
    return directive("fields", declared | ({"typed": True} if fields.typed else {}))


def row_line(values: Sequence[bytes | None]) -> bytes:
    cells = [_NULL if value is None else _escaped(value) for value in values]
    return _ended(b"\t".join([*cells[:-1], cells[-1] or _EMPTY] if cells else [_EMPTY]))


def unsplit_line(text: bytes) -> bytes:
    return _ended(UNSPLIT + _escaped(text))


def is_row(line: bytes) -> bool:
    return not line.startswith(b"#") and line not in (b"", b"\n", b"\r", b"\r\n")


def row_values(line: bytes) -> list[bytes | None]:
    """Raises ValueError for an unknown escape."""
    cells = line.split(b"\t")
    if b"\\" not in line:
        return list(cells)
    return [None if cell == _NULL else b"" if cell == _EMPTY else unescaped(cell) for cell in cells]


def unescaped(cell: bytes) -> bytes:
    return _ESCAPE.sub(_unescape, cell) if b"\\" in cell else cell


def _ended(line: bytes) -> bytes:
    if line.startswith(b"#"):
        line = b"\\" + line
    return (line[:-1] + rb"\x20" if line.endswith(b" ") else line) + b"\n"


def _escaped(value: bytes) -> bytes:
    text = value.decode(errors="surrogateescape")
    return text.translate(_escapes()).encode() if _SPECIAL.search(text) else value


@cache
def _escapes() -> dict[int, str]:
    """A table, since a call for each character would take a minute over a large binary value."""
    return {
        ord(char): _SHORT.get(char)
        or "".join(rf"\x{byte:02x}" for byte in char.encode(errors="surrogateescape"))
        for char in _SPECIAL.findall("".join(map(chr, range(0x10000))))
    }


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1]:
        return bytes([int(match[1], 16)])
    if match[2] not in _UNESCAPED:
        raise ValueError(rf"{match[0].decode(errors='replace')} is not an escape; write a backslash as \\")
    return _UNESCAPED[match[2]]
