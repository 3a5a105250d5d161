"""Finding and checking a Parquet file's footer.

pyarrow's compiled module is used directly: `pyarrow.parquet` takes 33 ms to import, and this takes 1.
"""

from typing import Any

import pyarrow as pa
from pyarrow._parquet import ParquetReader

from ybload.formats.columnar.files import Damaged

Footer = Any
"""A `pyarrow.parquet.FileMetaData`."""

_TAIL_BYTES = 64 << 10
"""Most footers fit, so that one read finds them."""
_SIGNATURE_BYTES = 28
"""What follows a plain footer when the columns are encrypted."""
_MAX_LEVELS = 256
"""Room for a field at the limit of nesting, where each list takes two levels."""
_ENCRYPTED = "it is encrypted. Decrypt it first, with the program that has the keys"


def read_footer(file: pa.NativeFile) -> tuple[Footer, bytes]:
    """The footer, parsed and as it is stored."""
    size = file.size()
    tail = file.read_at(min(size, _TAIL_BYTES), max(0, size - _TAIL_BYTES))
    if tail.endswith(b"PARE"):
        raise Damaged(_ENCRYPTED)
    if size < 12 or not tail.endswith(b"PAR1"):
        if file.read_at(4, 0) in (b"PAR1", b"PARE"):
            raise Damaged("it is cut off: it has no footer. Its writer or its transfer may not have finished")
        raise Damaged("it is not a Parquet file: it has no PAR1 at either end. Name its format with --format")
    length = int.from_bytes(tail[-8:-4], "little")
    if length > size - 12:
        raise Damaged(f"it is damaged: its footer claims {length} of its {size} bytes")
    if length + 8 > len(tail):
        tail = file.read_at(length + 8, size - 8 - length)
    parser = decoder(pa.BufferReader(tail), None, pre_buffer=True)
    footer = parser.metadata
    if length - footer.serialized_size == _SIGNATURE_BYTES:
        raise Damaged(_ENCRYPTED)
    if len(tail) < size:
        # Only this buffer's size is used: it is closed before anything could read from it.
        parser = decoder(pa.BufferReader(pa.foreign_buffer(0, size)), footer, pre_buffer=True)
    _check_chunks(parser)
    return footer, tail[-8 - length : -8][: footer.serialized_size]


def with_trailer(stored: bytes) -> bytes:
    """A stored footer as the end of a file."""
    return stored + len(stored).to_bytes(4, "little") + b"PAR1"


def _check_chunks(parser: ParquetReader) -> None:
    """Have pyarrow check each column chunk's entry, and that the chunk lies within the file.

    Looking at a damaged entry through the footer aborts the process, where planning a read raises an error.
    So a read is planned on a closed file, and gets no further than the plan.
    """
    footer = parser.metadata
    parser.close()
    try:
        next(parser.iter_batches(1, range(footer.num_row_groups), range(footer.num_columns), False), None)
    except pa.ArrowInvalid as error:
        if "closed BufferReader" not in str(error):
            raise


def decoder(
    file: pa.NativeFile, footer: Footer | None, pre_buffer: bool = False, **options: Any
) -> ParquetReader:
    """pyarrow's reader. Its defaults skip checksums."""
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
