"""Recognising by their first bytes the files that are not UTF-8 text."""

import re

from ybload.errors import SourceError

_NOT_TEXT = {
    rb"\x1f\x8b": "is compressed; give --source-compression gzip",
    rb"BZh\d1AY&SY": "is compressed; give --source-compression bzip2",
    rb"\x28\xb5\x2f\xfd": "is compressed; give --source-compression zstd",
    rb"\x04\x22\x4d\x18": "is compressed; give --source-compression lz4",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a spreadsheet or a zip archive; save it as CSV, or unpack it",
    rb"\xfd7zXZ\0": "is compressed with xz; pipe it through xzcat",
    rb"\xff\xfe|\xfe\xff": "is not UTF-8; name its encoding, as in --encoding UTF-16",
    rb"(?:[^\0]\0){6}": "is not UTF-8; name its encoding, as in --encoding UTF-16LE",
    rb"(?:\0[^\0]){6}": "is not UTF-8; name its encoding, as in --encoding UTF-16BE",
}
"""Such files would pass for bad rows, which --max-bad-rows lets through, and some of their lines for good."""
_NOT_TEXT_PATTERN = re.compile(b"|".join(b"(%b)" % magic for magic in _NOT_TEXT))


def refuse_other_format(name: str, head: bytes) -> None:
    """Raise if a source starts as compressed data or UTF-16 does."""
    if found := _NOT_TEXT_PATTERN.match(head):
        raise SourceError(f"{name} {list(_NOT_TEXT.values())[(found.lastindex or 0) - 1]}")
