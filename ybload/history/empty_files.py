"""Telling that a loaded file had no rows, which version 1 of the history did not note."""

import hashlib
import re
from collections.abc import Collection

import pyarrow as pa

from ybload.errors import SourceError
from ybload.history.files import LoadedFile
from ybload.names import name_key
from ybload.storage.source import Source

_MAX_HEADER_BYTES = 1 << 20
_AROUND_NAMES = re.compile(r'[,;|\t\x01"]')


def had_no_rows(file: LoadedFile, source: Source) -> bool:
    """Whether the loaded content had no rows. Failing a note, the source must still begin with it."""
    if file.is_empty or file.columns is None:
        return file.is_empty
    if not file.size or file.size > min(source.size or 0, _MAX_HEADER_BYTES):
        return False
    try:
        content = source.head(file.size)
    except OSError as error:
        raise SourceError(f"Cannot read {source.name}: {error}") from None
    if hashlib.sha256(content).hexdigest() != file.digest:
        return False
    return _is_header(content, file.columns) or _counts_no_rows(content)


def _is_header(content: bytes, columns: Collection[str]) -> bool:
    """A single line may have been loaded as a row, unless most of its values name columns."""
    line, *others = content.decode("utf-8-sig", "replace").strip().splitlines() or [""]
    names = [name_key(name) for name in _AROUND_NAMES.split(line) if name.strip()]
    matches = {*names} & {*map(name_key, columns)}
    return not others and (not names or 2 * len(matches) > len(names))


def _counts_no_rows(content: bytes) -> bool:
    from pyarrow import orc, parquet

    file = pa.BufferReader(content)
    try:
        rows = orc.ORCFile(file).nrows if content.startswith(b"ORC") else parquet.read_metadata(file).num_rows
    except (OSError, pa.ArrowException):
        return False
    return not rows
