"""Finding and checking a Parquet file's footer."""

import io
from typing import Any

import pyarrow as pa
from pyarrow.parquet import FileMetaData, ParquetReader

from ybload.formats.columnar.files import FileError

_TAIL_BYTES = 64 << 10
"""Most footers fit, so that one read finds them."""
_SIGNATURE_BYTES = 28
"""What follows a plain footer when the columns are encrypted."""
_MAX_LEVELS = 256
"""Room for a field at the limit of nesting, where each list takes two levels."""
_ENCRYPTED = "it is encrypted. Decrypt it first, with the program that has the keys"


def read_footer(file: pa.NativeFile) -> tuple[FileMetaData, bytes]:
    """The footer, parsed and as it is stored."""
    return parse_footer(find_footer(file))


def find_footer(file: pa.NativeFile) -> bytes:
    """The bytes that the end of the file marks as its footer."""
    size = file.size()
    tail = file.read_at(min(size, _TAIL_BYTES), max(0, size - _TAIL_BYTES))
    if tail.endswith(b"PARE"):
        raise FileError(_ENCRYPTED)
    if size < 12 or not tail.endswith(b"PAR1"):
        if file.read_at(4, 0) in (b"PAR1", b"PARE"):
            raise FileError(
                "it is cut off: it has no footer. Its writer or its transfer may not have finished"
            )
        raise FileError(
            "it is not a Parquet file: it has no PAR1 at either end. Name its format with --format"
        )
    length = int.from_bytes(tail[-8:-4], "little")
    if length > size - 12:
        raise FileError(f"it is damaged: its footer claims {length} of its {size} bytes")
    if length + 8 > len(tail):
        tail = file.read_at(length + 8, size - 8 - length)
    return bytes(tail[-8 - length : -8])


def parse_footer(found: bytes) -> tuple[FileMetaData, bytes]:
    """The footer, and the bytes that it takes."""
    footer = decoder(pa.BufferReader(with_trailer(found)), None).metadata
    if len(found) - footer.serialized_size == _SIGNATURE_BYTES:
        raise FileError(_ENCRYPTED)
    return footer, found[: footer.serialized_size]


def with_trailer(stored: bytes) -> bytes:
    """A stored footer as the end of a file."""
    return stored + len(stored).to_bytes(4, "little") + b"PAR1"


def check_column_chunks(footer: FileMetaData, size: int) -> None:
    """Raise pyarrow's error if a column chunk's entry is damaged, or lies beyond the file's `size`.

    Looking at a damaged entry through the footer aborts the process, where planning a read raises an error.
    So a read of every chunk is planned, on a file with no data. The plan is sound if pyarrow begins to read.
    """
    file = _SizeOnly(size)
    reader = decoder(pa.PythonFile(file, mode="r"), footer, pre_buffer=True)
    try:
        next(reader.iter_batches(1, range(footer.num_row_groups), range(footer.num_columns), False), None)
    except (OSError, pa.ArrowException):
        if not file.was_read:
            raise


class _SizeOnly(io.RawIOBase):
    """A file that has a size but no data, and notes whether anything tried to read it."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self.was_read = False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        self.was_read = True
        return b""


def decoder(
    file: pa.NativeFile, footer: FileMetaData | None, pre_buffer: bool = False, **options: Any
) -> ParquetReader:
    """Open pyarrow's reader. ParquetFile chooses columns only by name, and names can be ambiguous."""
    reader = ParquetReader()
    reader.open(
        file,
        metadata=footer,
        pre_buffer=pre_buffer,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",
        arrow_extensions_enabled=True,
        schema_depth_limit=_MAX_LEVELS,
        **options,
    )
    return reader
