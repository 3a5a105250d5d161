"""Producing rows again after they were sent, for when the server refuses some of them."""

import tempfile
from collections.abc import Iterator

import pyarrow as pa

from ybload.errors import SourceError
from ybload.loader.pipeline.chunk import Chunk, encode_chunk, pick
from ybload.loader.pipeline.scheduler import replay
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.row_ranges import RowRanges

MEMORY_BYTES = 16 << 20


class ReplayBuffer:
    """Reads files again, and keeps a pipe's rows in a temporary file until they are stored."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._spool = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._kept: list[tuple[CopyLayout, int, int]] = []

    def keep(self, chunk: Chunk) -> None:
        if self._plan.rereadable:
            return
        whole = len(chunk.columns[0]) == len(chunk)
        columns = [column if whole else pick(column, chunk.offsets) for column in chunk.columns]
        batch = pa.record_batch([pa.array(chunk.positions), *columns], [""] * (len(columns) + 1))
        start = self._spool.seek(0, 2)
        try:
            with pa.ipc.new_stream(self._spool, batch.schema) as stream:
                stream.write_batch(batch)
        except OSError as error:
            raise SourceError(
                f"Cannot keep the stream's latest rows in {tempfile.gettempdir()}: {error.strerror or error}",
                ["Free some space there, or set TMPDIR."],
            ) from None
        self._kept.append((chunk.copy_layout, start, self._spool.tell() - start))

    def chunks(self, ranges: RowRanges) -> Iterator[Chunk]:
        if self._plan.rereadable:
            yield from replay(self._plan, ranges)
        for copy_layout, start, size in self._kept:
            self._spool.seek(start)
            numbers, *columns = pa.ipc.open_stream(self._spool.read(size)).read_next_batch().columns
            positions = numbers.to_numpy()
            if (wanted := ranges.holds(positions)).any():
                yield encode_chunk(copy_layout, self._plan.inputs, columns, positions, wanted=wanted)

    def forget(self) -> None:
        self._kept = []
        self._spool.truncate(0)

    def close(self) -> None:
        self._spool.close()
