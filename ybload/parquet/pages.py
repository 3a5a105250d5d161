"""The pages of a column chunk, and how large their values may be once they are decoded."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ybload.arrow.buffers import lengths_of, numbers_of, valid_of
from ybload.formats.columnar.files import FileError
from ybload.parquet.footer import decoder, with_trailer
from ybload.parquet.thrift import STOP, Long, Struct, read_struct, write_fields

# Constants and field numbers of parquet.thrift.
PLAIN, RLE = 0, 3
_DELTA_BINARY_PACKED, _DELTA_BYTE_ARRAY = 5, 7
_INDEXED = (2, 8)
_INT32, _BYTE_ARRAY = 1, 6
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
"""For each type of page, the field of its header that describes it."""
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "BROTLI": 4, "ZSTD": 6}
_ANY_LZ4 = 5
"""Under this number pyarrow reads LZ4 with Hadoop's framing or without."""

_HEADER_BYTES, _MAX_HEADER_BYTES = 256, 16 << 20
_PROBE_VALUES = 1 << 16
BAD_PAGE = "it is damaged: a page cannot be decoded"


class Page(NamedTuple):
    type: int
    start: int
    """The offset of its content, after its header."""
    stored: int
    size: int
    """Its bytes before compression."""
    checksum: int | None
    details: Struct

    @property
    def values(self) -> int:
        """The number of values, NULLs included."""
        return int(self.details[1])

    @property
    def is_dictionary(self) -> bool:
        return self.type == _DICTIONARY

    @property
    def is_v2(self) -> bool:
        return self.type == _DATA_V2

    @property
    def rows(self) -> int | None:
        """The number of rows, which only version 2 of a data page records."""
        return self.details.get(3) if self.is_v2 else None

    @property
    def encoding(self) -> int:
        return PLAIN if self.is_dictionary else int(self.details[4 if self.is_v2 else 2])

    @property
    def indexed(self) -> bool:
        """Whether it holds indexes into the column chunk's dictionary."""
        return self.encoding in _INDEXED

    @property
    def shares_prefixes(self) -> bool:
        return self.encoding == _DELTA_BYTE_ARRAY


def range_of(chunk: Any) -> tuple[int, int]:
    """A column chunk's first byte, and the one after its last."""
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def pages_of(file: pa.NativeFile, chunk: Any) -> Iterator[Page]:
    """A column chunk's dictionary page, if it has one, and its data pages. Only their headers are read."""
    at, left = range_of(chunk)[0], chunk.num_values
    while left > 0:
        header, at = _read_header(file, at)
        match header:
            case {1: int(kind), 2: int(size), 3: int(stored)} if min(size, stored) >= 0:
                details = header.get(_DETAILS.get(kind, 0))
            case _:
                raise FileError(BAD_PAGE)
        if kind in _DETAILS:
            if not _has_counts(details, (1, 2, 3, 4, 5, 6) if kind == _DATA_V2 else (1, 2)):
                raise FileError(BAD_PAGE)
            page = Page(kind, at, stored, size, header.get(4), header[_DETAILS[kind]])
            left -= 0 if page.is_dictionary else page.values
            yield page
        at += stored


def _has_counts(details: object, numbers: tuple[int, ...]) -> bool:
    return isinstance(details, dict) and all(
        isinstance(details.get(number), int) and details[number] >= 0 for number in numbers
    )


def _read_header(file: pa.NativeFile, at: int) -> tuple[Struct, int]:
    """Read ever more until a page header parses: its length is not stored, and statistics can be long."""
    length = _HEADER_BYTES
    while length <= _MAX_HEADER_BYTES:
        try:
            header, end = read_struct(file.read_at(length, at))
        except (IndexError, FileError):
            length *= 16
        else:
            return header, at + end
    raise FileError(BAD_PAGE)


def longest_entry(file: pa.NativeFile, chunk: Any, dictionary: Page) -> int:
    """The bytes of the longest string in a dictionary page, which is laid out like a plain data page."""
    as_data = {1: _DATA, _DETAILS[_DATA]: {1: dictionary.values, 2: PLAIN, 3: RLE, 4: RLE}}
    entries = _decoded_alone(file, chunk, dictionary, as_data, _BYTE_ARRAY, 0)
    return max((int(lengths_of(strings).max(initial=0)) for strings in entries), default=0)


def longest_prefix(file: pa.NativeFile, chunk: Any, page: Page, definition_levels: int) -> int:
    """The most bytes that a string of this page takes over from the one before. Not for a leaf in a list.

    The page begins with those lengths, laid out as a page of integers is.
    """
    kept = (1, 2, 3, 5, 6, 7) if page.is_v2 else (1, 3, 4)
    details = {number: value for number, value in page.details.items() if number in kept}
    details[4 if page.is_v2 else 2] = _DELTA_BINARY_PACKED
    header = {1: page.type, _DETAILS[page.type]: details}
    longest = 0
    for array in _decoded_alone(file, chunk, page, header, _INT32, definition_levels):
        lengths, valid = numbers_of(array, "i4"), valid_of(array)
        longest = max(longest, int((lengths if valid is None else lengths[valid]).max(initial=0)))
    return longest


def _decoded_alone(
    file: pa.NativeFile, chunk: Any, page: Page, header: Struct, physical_type: int, definition_levels: int
) -> Iterator[pa.Array]:
    """Have pyarrow decode a page under another header and type, as a file of that one page."""
    content = write_fields({**header, 2: page.size, 3: page.stored}) + STOP
    content += file.read_at(page.stored, page.start)
    count, size = Long(page.values), Long(len(content))
    groups = [{3: 1, 4: b"v", 5: 1}] * (definition_levels - 1)
    schema = [{4: b"v", 5: 1}, *groups, {1: physical_type, 3: min(1, definition_levels), 4: b"v"}]
    codec = _CODECS.get(chunk.compression, _ANY_LZ4)
    column = {1: physical_type, 2: [PLAIN], 3: [b"v"], 4: codec, 5: count, 6: size, 7: size, 9: Long(0)}
    row_group = {1: [{2: Long(0), 3: column}], 2: size, 3: count}
    footer = write_fields({1: 1, 2: schema, 3: count, 4: [row_group]}) + STOP
    reader = decoder(pa.BufferReader(content + with_trailer(footer)), None)
    for batch in reader.iter_batches(_PROBE_VALUES, [0], [0], use_threads=False):
        array = batch.column(0)
        for _ in groups:
            array = array.field(0)
        yield array
