"""One ORC file as units of stripes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import pyarrow as pa
from pyarrow._orc import ORCReader

from ybload.formats.columnar.batches import ROW_BYTES, buffer_size, decoded_size, evened, rows_per_batch, runs
from ybload.formats.columnar.calendar import FromJulian
from ybload.formats.columnar.files import Damaged, FileReader
from ybload.formats.columnar.leaves import Mends, as_batches, leaf_types, mended_field
from ybload.formats.columnar.schemas import check_depth, shown_schema
from ybload.formats.orc.density import SAFE_BYTES, safe_rows
from ybload.formats.orc.tail import Stripe, parse_tail
from ybload.formats.orc.zone_files import find_zone_files
from ybload.formats.reader import Batch, Unit
from ybload.storage.source import Source

_HELD_REMOTE_BYTES = 256 << 20
"""The largest stripe that writers make by default. A larger one is fetched as the decoder asks for it."""
_TAIL_BYTES = 256 << 10
"""pyarrow reads the footer again for every unit, in up to three reads that this makes one."""
_ENCRYPTED = (
    "it is encrypted, and only its mask can be read. Decrypt it first, with the program that has the keys"
)


class OrcReader(FileReader):
    format = "ORC"

    def __init__(self, source: Source, calendar: str = "auto") -> None:
        super().__init__(source)
        with self.opened() as file, self._fetched(file, []) as fetched:
            decoder = _decoder(fetched)
            read = decoder.schema()
            self._tail = parse_tail(decoder.serialized_file_tail())
            self.rows = sum(stripe.rows for stripe in self._tail.stripes)
            if self.rows != decoder.nrows():
                raise Damaged(
                    f"it is damaged: its footer counts {decoder.nrows()} rows, and its stripes {self.rows}"
                )
            check_depth(read, source.name)
            _check_names(read)
        self._mends: dict[int, Mends] = {}
        if calendar == "julian" or (calendar == "auto" and self._tail.julian):
            mend = FromJulian(forced=calendar == "julian")
            for index, kind in enumerate(read.types):
                if any(mends := [mend if pa.types.is_date(leaf) else None for leaf in leaf_types(kind)]):
                    self._mends[index] = mends
                    read = read.set(index, mended_field(read[index], mends))
        self.schema = shown_schema(read)
        self.unreadable = dict.fromkeys(self._tail.encrypted, _ENCRYPTED)
        self.size = self._size_of(range(len(read)))

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        names = self.schema.names
        # Fields are chosen by name, where a dot or a backquote may mean a member of a struct.
        plain = len(set(names)) == len(names) and all(name and not {".", "`"} & set(name) for name in names)
        wanted = sorted(set(fields)) if plain or not fields else list(range(len(names)))
        chosen = [names[field] for field in wanted] if len(wanted) < len(names) else None
        places = {field: place for place, field in enumerate(wanted)}
        order = [places[field] for field in fields]
        mends = {place: self._mends[field] for place, field in enumerate(fields) if field in self._mends}
        size = self._size_of(wanted)
        nested = any(pa.types.is_nested(self.schema[field].type) for field in wanted)
        measure = decoded_size if nested else buffer_size
        uneven = [
            field
            for field in wanted
            if self._tail.sizes[field] > SAFE_BYTES and _varies(self.schema[field].type)
        ]

        def batches(run: list[Stripe], start: int, file: pa.NativeFile) -> Iterator[Batch]:
            rows = sum(stripe.rows for stripe in run)
            planned = rows_per_batch(rows, size * rows // self.rows)
            with self._fetched(file, run, all_needed=chosen is None) as fetched:
                decoder = _decoder(fetched)
                steps = (
                    min(planned, safe_rows(fetched, self._tail, stripe, uneven)) if uneven else planned
                    for stripe in run
                )
                read = (
                    (batch, measure(batch))
                    for stripe, step in zip(run, steps, strict=True)
                    for batch in decoder.iter_batches(step, [stripe.index], chosen)
                )
                yield from as_batches(evened(read), start, order, mends)

        start = 1
        for run, share in runs((stripe, size * stripe.rows // self.rows) for stripe in self._tail.stripes):
            rows = sum(stripe.rows for stripe in run)
            yield self.unit(start, rows, share, partial(batches, run, start))
            start += rows

    @contextmanager
    def _fetched(
        self, file: pa.NativeFile, run: list[Stripe], *, all_needed: bool = False
    ) -> Iterator[pa.NativeFile]:
        """The file, with its tail and these stripes fetched in blocks if it is remote."""
        with ExitStack() as stack:
            if self.source.remote and not isinstance(file, pa.BufferReader):
                from ybload.formats.columnar.remote import prefetched

                ranges = [(max(0, file.size() - _TAIL_BYTES), file.size())]
                if run and run[-1].stop - run[0].start <= _HELD_REMOTE_BYTES:
                    ranges.append((run[0].start, run[-1].stop))
                file = stack.enter_context(prefetched(self.source, ranges, all_needed=all_needed))
            yield file

    def _size_of(self, fields: Sequence[int]) -> int:
        least = ROW_BYTES * self.rows
        return least + sum(max(least, self._tail.sizes[field]) for field in fields)

    def explain(self, message: str) -> str:
        if "out of range for nanosecond" in message:
            return (
                "it holds a timestamp outside 1677-09-21 to 2262-04-11, the limit for ORC. "
                f"Export the data as Parquet or as text ({message})"
            )
        if "Time zone file" in message:
            return f"its timestamps were written in a time zone that is not known here ({message})"
        if "top-level struct" in message:
            return "it holds bare values, not rows: its top-level type must be a struct"
        return f"it is cut off or damaged, or uses a feature that cannot be read ({message})"


def _decoder(file: pa.NativeFile) -> ORCReader:
    find_zone_files()
    decoder = ORCReader()
    decoder.open(file)
    return decoder


def _varies(kind: pa.DataType) -> bool:
    """Whether values of this type can differ in size."""
    return bool(pa.types.is_nested(kind) or kind in (pa.string(), pa.binary()))


def _check_names(fields: Iterable[pa.Field]) -> None:
    """pyarrow decodes a name, and fails if it is not UTF-8, only when the name is asked for."""
    for field in fields:
        _ = field.name
        _check_names(field.type.field(index) for index in range(field.type.num_fields))
