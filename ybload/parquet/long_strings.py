"""Reading a field of long strings whose pages are too large to hold, a value at a time.

pyarrow holds a page whole, and its own writer puts up to 1,024 values in a page however long they are. So
strings of 1 MB make pages of 1 GB.
"""

import io
import zlib
from collections.abc import Iterator
from itertools import islice, repeat
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import binary, offsets_for
from ybload.convert.choose import MAX_VALUE_BYTES
from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.varint import read_varint
from ybload.formats.reader import BATCH_BYTES
from ybload.parquet import lz4, snappy
from ybload.parquet.pages import BAD_PAGE, PLAIN, RLE, Page, pages_of
from ybload.parquet.schema import Leaf
from ybload.storage.streams import BlockReader, ByteBlocks

HUGE_PAGE_BYTES = 48 << 20
_MAX_WHOLE_PAGE_BYTES = 512 << 20
_LONG_VALUE_BYTES = 1 << 10
"""A huge page of values that are shorter on average is left to pyarrow, since here Python runs for each."""
_BLOCK_BYTES = 1 << 20
_BATCH_ROWS = 1 << 16
_STREAMED_CODECS = ("GZIP", "BROTLI", "ZSTD")
_WHOLE_CODECS = {"SNAPPY": "snappy", "LZ4": "lz4_raw"}


def huge_pages(file: pa.NativeFile, chunk: Any, leaf: Leaf) -> list[Page]:
    """Return all the pages of a column chunk if LongStrings should read it, and otherwise none."""
    if not leaf.is_string_field or chunk.total_uncompressed_size <= HUGE_PAGE_BYTES:
        return []
    if chunk.compression not in ("UNCOMPRESSED", *_STREAMED_CODECS, *_WHOLE_CODECS):
        return []
    pages = list(pages_of(file, chunk))
    huge = any(page.size > max(HUGE_PAGE_BYTES, page.values * _LONG_VALUE_BYTES) for page in pages)
    return pages if huge and all(_is_readable(page, leaf) for page in pages) else []


def _is_readable(page: Page, leaf: Leaf) -> bool:
    usual_levels = (
        page.is_dictionary or page.is_v2 or not leaf.definition_levels or page.details.get(3) == RLE
    )
    return usual_levels and (page.encoding == PLAIN or page.indexed)


class LongStrings:
    """The values of one column chunk of a top-level field, in order."""

    def __init__(
        self, file: pa.NativeFile, chunk: Any, leaf: Leaf, pages: list[Page], refuse_over_limit: bool
    ) -> None:
        self._file, self._codec, self._leaf = file, chunk.compression, leaf
        self._name, self._refuse_over_limit = chunk.path_in_schema, refuse_over_limit
        self._values = self._read(pages)
        self._ready: list[bytes | None] = []
        self._ready_bytes = self._first_row = 0

    def ready_rows(self, first_row: int) -> int:
        """Read about a batch ahead, and return how many rows can be taken. `first_row` numbers the next."""
        self._first_row = first_row
        if self._ready_bytes < BATCH_BYTES:
            for value in islice(self._values, _BATCH_ROWS - len(self._ready)):
                self._ready.append(value)
                self._ready_bytes += len(value or b"")
                if self._ready_bytes >= BATCH_BYTES:
                    break
        if not self._ready:
            raise FileError(BAD_PAGE)
        return len(self._ready)

    def take(self, rows: int) -> pa.Array:
        values, self._ready = self._ready[:rows], self._ready[rows:]
        contents = [value or b"" for value in values]
        offsets = offsets_for(np.array(list(map(len, contents)), np.int64))
        self._ready_bytes -= int(offsets[-1])
        valid = np.array([value is not None for value in values], np.bool_)
        return binary(offsets, b"".join(contents), valid)

    def _read(self, pages: list[Page]) -> Iterator[bytes | None]:
        with SpooledTemporaryFile(HUGE_PAGE_BYTES) as spool:
            entries: list[tuple[int, int]] = []
            for page in pages:
                self._verify(page)
                levels, content = self._open(page)
                if page.is_dictionary:
                    entries = [self._spool_entry(content, spool) for _ in range(page.values)]
                else:
                    yield from self._page_values(page, levels, content, spool, entries)
                del content

    def _page_values(
        self, page: Page, levels: bytes, content: IO[bytes], spool: IO[bytes], entries: list[tuple[int, int]]
    ) -> Iterator[bytes | None]:
        present = _decode_rle(levels, 1) if self._leaf.definition_levels else repeat(1)
        packed = content.read() if page.indexed else b""
        indexes = _decode_rle(packed[1:], packed[0] if packed else 0)
        for is_present in islice(present, page.values):
            if not is_present:
                yield None
            elif not page.indexed:
                yield _read_exactly(content, self._checked(_read_length(content)))
            elif (index := next(indexes)) < len(entries):
                offset, length = entries[index]
                spool.seek(offset)
                yield _read_exactly(spool, self._checked(length))
            else:
                raise FileError("it is damaged: a value lies outside its dictionary")

    def _spool_entry(self, content: IO[bytes], spool: IO[bytes]) -> tuple[int, int]:
        """Copy the next string of a dictionary, and return its offset and length."""
        offset, length = spool.tell(), _read_length(content)
        for done in range(0, length, _BLOCK_BYTES):
            block = _read_exactly(content, min(_BLOCK_BYTES, length - done))
            if length <= MAX_VALUE_BYTES or not self._refuse_over_limit:
                spool.write(block)
        return offset, length

    def _checked(self, length: int) -> int:
        if length > MAX_VALUE_BYTES and self._refuse_over_limit:
            raise FileError(
                f"field {self._name} of row {self._first_row + len(self._ready)} has {length:,} bytes, "
                f"which is larger than {MAX_VALUE_BYTES >> 20} MB, the limit for one value. "
                "To set the row aside and load the others, give --max-bad-rows"
            )
        return length

    def _verify(self, page: Page) -> None:
        if page.checksum is None:
            return
        checksum, stored = 0, self._file.get_stream(page.start, page.stored)
        while block := stored.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
        if checksum != page.checksum % 2**32:
            raise FileError("it is damaged: a page does not match its checksum")

    def _open(self, page: Page) -> tuple[bytes, IO[bytes]]:
        """A page's definition levels, and a stream of its values."""
        outside = page.details[5] + page.details[6] if page.is_v2 else 0
        if outside > min(page.stored, page.size):
            raise FileError(BAD_PAGE)
        start, stored, size = page.start + outside, page.stored - outside, page.size - outside
        stream = self._file.get_stream(start, stored)
        if stored and (not page.is_v2 or page.details.get(7, True)):
            if self._codec in _STREAMED_CODECS:
                stream = pa.CompressedInputStream(stream, self._codec.lower())
            elif self._codec == "SNAPPY" and size > HUGE_PAGE_BYTES:
                stream = BlockReader(self._snappy_blocks(start, stored, size))
            elif self._codec == "LZ4" and size > HUGE_PAGE_BYTES:
                stream = BlockReader(lz4.decompressed(io.BufferedReader(stream, _BLOCK_BYTES)))
            elif self._codec in _WHOLE_CODECS:
                stream = self._whole(start, stored, size)
        content: Any = stream if isinstance(stream, BlockReader) else io.BufferedReader(stream, _BLOCK_BYTES)
        if page.is_v2:
            return self._file.read_at(page.details[5], page.start + page.details[6]), content
        has_levels = self._leaf.definition_levels and not page.is_dictionary
        return _read_exactly(content, _read_length(content)) if has_levels else b"", content

    def _snappy_blocks(self, start: int, stored: int, size: int) -> ByteBlocks:
        done = 0
        try:
            for block in snappy.decompressed(self._file, start, start + stored):
                done += len(block)
                yield block
        except snappy.FarCopy:
            whole = self._whole(start, stored, size)
            yield from (whole.read_at(_BLOCK_BYTES, at) for at in range(done, size, _BLOCK_BYTES))

    def _whole(self, start: int, stored: int, size: int) -> pa.BufferReader:
        if size > _MAX_WHOLE_PAGE_BYTES:
            raise FileError(
                f"field {self._name} has a page of {size >> 20:,} MB that can only be decompressed whole, "
                f"and the limit for that is {_MAX_WHOLE_PAGE_BYTES >> 20} MB. Write the file with Zstandard, "
                "or with smaller pages (in pyarrow, a smaller write_batch_size)"
            )
        content = self._file.get_stream(start, stored).read_buffer(stored)
        return pa.BufferReader(pa.decompress(content, size, _WHOLE_CODECS[self._codec]))


def _read_length(content: IO[bytes]) -> int:
    return int.from_bytes(_read_exactly(content, 4), "little")


def _read_exactly(content: IO[bytes], length: int) -> bytes:
    data = content.read(length)
    if len(data) != length:
        raise FileError(BAD_PAGE)
    return data


def _decode_rle(data: bytes, width: int) -> Iterator[int]:
    """Numbers of this many bits in Parquet's mix of runs and packed bits. Reading past them is an error."""
    at = 0
    while at < len(data) and width <= 32:
        head, at = read_varint(data, at)
        count, packed = divmod(head, 2)
        length = count * width if packed else (width + 7) // 8
        run, at = data[at : at + length], at + length
        if not packed or not width:
            yield from repeat(int.from_bytes(run, "little"), min(2**31, count * 8 if packed else count))
        else:
            bits = np.unpackbits(np.frombuffer(run, np.uint8), bitorder="little")
            numbers = bits[: len(bits) // width * width].reshape(-1, width) @ (1 << np.arange(width))
            yield from numbers.tolist()
    raise FileError(BAD_PAGE)
