"""A Python program's frames, tables and streams, as readers.

pandas and polars are never imported here: a caller who holds one of their frames has imported them.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from ybload.errors import SourceError, UsageError
from ybload.formats.memory import Spool, StreamReader, TableReader, callers_code
from ybload.formats.pandas_frames import PandasFrame, PandasReader
from ybload.formats.reader import Reader

LAZY_ROWS = 50_000
"""The rows that polars is asked for at a time."""


def is_frame(data: object) -> bool:
    """Whether the object is a frame, table or stream that `arrow_reader` can open."""
    return hasattr(data, "__arrow_c_stream__") or _is(data, "polars", "LazyFrame")


def can_be_read_again(data: object) -> bool:
    """Whether a second load of the same object is sure to get the same rows."""
    return (
        isinstance(data, pa.Table | pa.RecordBatch)
        or _is(data, "pandas", "DataFrame")
        or _is(data, "polars", "DataFrame", "LazyFrame")
    )


def arrow_reader(data: Any, *, flatten: bool = False) -> Reader:
    """Open a table, batch or frame, or anything with `__arrow_c_stream__`, as a DuckDB result has."""
    if not is_frame(data):
        raise UsageError(f"Cannot load a {type(data).__name__}: give paths, frames, or an Arrow stream")
    with callers_code(f"the {type(data).__name__}"):
        if _is(data, "pandas", "DataFrame"):
            return PandasReader(PandasFrame(data, flatten=flatten))
        opened = _to_arrow(data)
    return TableReader(opened) if isinstance(opened, pa.Table) else StreamReader(opened)


def frame_readers(frames: Iterable[Any], limit: int | None, *, flatten: bool) -> list[Reader]:
    """Keep the frames in a temporary file, up to the one that holds row number `limit`.

    Each run of frames with one schema becomes a source, so frames may differ as files may, and all are
    checked before a row is sent. They are taken on the caller's thread, to which a cursor may be bound.
    """
    spool, empty = Spool("frames"), None
    for batch in _batches(frames, flatten):
        if batch.num_rows:
            spool.add(batch)
        elif empty is None:
            empty = batch
        if limit is not None and spool.rows >= limit:
            break
    # A frame with no rows often has made-up types, which count only if there are no others.
    if not spool.rows and empty is not None and empty.num_columns:
        spool.add(empty)
    return spool.readers()


def _batches(frames: Iterable[Any], flatten: bool) -> Iterator[pa.RecordBatch]:
    with callers_code("the frames"):
        for number, frame in enumerate(frames, 1):
            if not is_frame(frame):
                raise UsageError(
                    f"Item {number} of the source is a {type(frame).__name__}: a frame was expected"
                )
            opened = _to_reader(frame, flatten)
            yield pa.RecordBatch.from_arrays(
                [pa.nulls(0, f.type) for f in opened.schema], schema=opened.schema
            )
            yield from opened.to_batches() if isinstance(opened, pa.Table) else opened


def _to_reader(frame: Any, flatten: bool) -> pa.Table | pa.RecordBatchReader:
    if _is(frame, "pandas", "DataFrame"):
        sliced = PandasFrame(frame, flatten=flatten)
        sliced.forget_guessed_floats()
        batches = chain.from_iterable(sliced.convert(rows).to_batches() for rows in sliced.slices())
        return pa.RecordBatchReader.from_batches(sliced.schema, batches)
    # A slice of polars' own strings would be written with all the bytes of the whole frame.
    return _without_objects(frame).to_arrow() if _is(frame, "polars", "DataFrame") else _to_arrow(frame)


def _without_objects(frame: Any) -> Any:
    """Refuse a polars frame with Python objects, for which Arrow would be given their addresses in memory."""
    for name, kind in frame.collect_schema().items():
        if kind == sys.modules["polars"].Object:
            raise SourceError(
                f"Column {name} of the polars frame holds Python objects, which Arrow cannot carry",
                ["Convert them, as with map_elements(str, return_dtype=pl.String)."],
            )
    return frame


def _to_arrow(data: Any) -> pa.Table | pa.RecordBatchReader:
    if isinstance(data, pa.Table | pa.RecordBatchReader):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    if _is(data, "polars", "DataFrame", "LazyFrame"):
        _without_objects(data)
    if _is(data, "polars", "LazyFrame"):
        schema = _to_arrow(sys.modules["polars"].DataFrame(schema=data.collect_schema())).schema
        frames = data.collect_batches(chunk_size=LAZY_ROWS, lazy=True)
        batches = chain.from_iterable(_to_arrow(frame).to_batches() for frame in frames)
        return pa.RecordBatchReader.from_batches(schema, batches)
    stream = pa.RecordBatchReader.from_stream(data)
    return stream.read_all() if _is(data, "polars", "DataFrame") else stream


def _is(data: object, library: str, *classes: str) -> bool:
    return any(isinstance(data, getattr(sys.modules.get(library), name, ())) for name in classes)
