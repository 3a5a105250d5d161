"""The files and partition of a Paimon split.

The library shows them only through `Split.serialize`, in the versioned form that all Paimon's engines share.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

_DATA_SPLIT = b"SPLIT_V1" + struct.pack(">iiq", 1, 1, -2394839472490812314)
_VERSIONS = (8, 9)

_SLOT_BYTES = 8
_SLOT_FORMATS = {
    pa.bool_(): "?",
    pa.int8(): "b",
    pa.int16(): "h",
    pa.int32(): "i",
    pa.int64(): "q",
    pa.date32(): "i",
    pa.float32(): "f",
    pa.float64(): "d",
}


class BinaryRow(NamedTuple):
    """A header byte, a NULL bit and a slot for each field, and then the long values."""

    data: bytes
    fields: int

    def is_null(self, index: int) -> bool:
        return bool(self.data[1 + index // 8] >> index % 8 & 1)

    def value(self, index: int, kind: pa.DataType) -> Any:
        if self.is_null(index):
            return None
        slot = self.data[((self.fields + 71) // 64 + index) * _SLOT_BYTES :][:_SLOT_BYTES]
        if kind in _SLOT_FORMATS:
            return struct.unpack_from(f"<{_SLOT_FORMATS[kind]}", slot)[0]
        # A string of up to 7 bytes lies in the slot, whose last byte then has the top bit and the length.
        if slot[-1] & 0x80:
            return slot[: slot[-1] & 0x7F].decode()
        length, offset = struct.unpack("<II", slot)
        return self.data[offset : offset + length].decode()


class SplitFile(NamedTuple):
    """One data file. They sort from the oldest to the newest."""

    created: int
    path: str
    size: int
    rows: int
    schema_id: int
    retractions: int | None
    has_all_fields: bool


class SplitContents(NamedTuple):
    partition: BinaryRow
    files: list[SplitFile]
    """Oldest first."""
    vectors: list[tuple[str, int]]
    """The path of each deletion vector, and its number of rows, or -1 if that is unknown."""
    needs_merge: bool

    def partition_values(self, fields: Sequence[pa.Field]) -> dict[str, pa.Scalar]:
        """The files of a table that was migrated from Hive lack these fields."""
        return {
            field.name: pa.scalar(self.partition.value(index, field.type), field.type)
            for index, field in enumerate(fields)
            if field.type in (*_SLOT_FORMATS, pa.string())
        }


class _JavaStream(io.BytesIO):
    def number(self, format: str) -> int:
        return int(struct.unpack(f">{format}", self.read(struct.calcsize(f">{format}")))[0])

    def text(self) -> str:
        """Java writes each half of a surrogate pair by itself."""
        halves = self.read(self.number("H")).decode(errors="surrogatepass")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16")


def contents_of(serialized: bytes) -> SplitContents:
    stream = _JavaStream(serialized)
    if stream.read(len(_DATA_SPLIT)) != _DATA_SPLIT or stream.number("i") not in _VERSIONS:
        raise ValueError("the library has planned a split of an unknown kind")
    _snapshot, length, fields = map(stream.number, "qii")
    partition = BinaryRow(stream.read(length - 4), fields)
    _bucket, directory = stream.number("i"), stream.text()
    _buckets = stream.number("?") and stream.number("i")
    _replaced = _files(stream, directory), _vectors(stream)
    files, vectors = _files(stream, directory), _vectors(stream)
    _streaming, raw_convertible = map(stream.number, "??")
    if stream.read():
        raise ValueError("the library has planned a split with unknown parts")
    return SplitContents(partition, sorted(files), vectors, not raw_convertible)


def _files(stream: _JavaStream, directory: str) -> list[SplitFile]:
    # The places are those of Paimon's DataFileMeta, which only ever gains fields at its end.
    rows = [BinaryRow(stream.read(stream.number("i")), 20) for _ in range(stream.number("i"))]
    text, number = pa.string(), pa.int64()
    return [
        SplitFile(
            created=row.value(12, number) or 0,
            path=row.value(17, text) or f"{directory}/{row.value(0, text)}",
            size=row.value(1, number),
            rows=row.value(2, number),
            schema_id=row.value(9, number),
            retractions=row.value(13, number),
            has_all_fields=row.is_null(19),
        )
        for row in rows
    ]


def _vectors(stream: _JavaStream) -> list[tuple[str, int]]:
    found = []
    for _ in range(stream.number("?") and stream.number("i")):
        if stream.number("?"):
            path, _offset, _length, rows = stream.text(), *map(stream.number, "qqq")
            found.append((path, rows))
    return found
