"""One ORC file as units of stripes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain

import pyarrow as pa
from pyarrow.orc import ORCFile

from ybload.formats.columnar.batches import (
    ROW_BYTES,
    Sized,
    buffer_size,
    decoded_size,
    rebatch,
    rows_per_batch,
)
from ybload.formats.columnar.calendar import FromJulian
from ybload.formats.columnar.fields import Fields, check_depth
from ybload.formats.columnar.files import FileError, FileReader
from ybload.formats.columnar.fixups import leaf_types
from ybload.formats.orc.batch_limits import SAFE_BYTES, safe_rows
from ybload.formats.orc.tail import Stripe, read_tail
from ybload.formats.orc.zone_files import find_zone_files
from ybload.formats.reader import Batch, Unit
from ybload.storage.remote import prefetched
from ybload.storage.source import Source

_PREFETCH_BYTES = 256 << 20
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
        with self.opened() as file, self._prefetched(file, []) as fetched:
            decoder = _decoder(fetched)
            stored = decoder.schema
            self._tail = read_tail(fetched, decoder.file_footer_length, decoder.file_postscript_length)
            self.rows = sum(stripe.rows for stripe in self._tail.stripes)
            if self.rows != decoder.nrows:
                raise FileError(
                    f"it is damaged: its footer counts {decoder.nrows} rows, and its stripes {self.rows}"
                )
            check_depth(stored, source.name)
            _check_names(stored)
        fixups = {}
        if calendar == "julian" or (calendar == "auto" and self._tail.julian):
            fixup = FromJulian(forced=calendar == "julian")
            for index, kind in enumerate(stored.types):
                fixups[index] = [fixup if pa.types.is_date(leaf) else None for leaf in leaf_types(kind)]
        self._fields = Fields(stored, None, fixups)
        self.schema = self._fields.schema
        self.unreadable = self._fields.unreadable | dict.fromkeys(self._tail.encrypted, _ENCRYPTED)
        self.size = self._size_of(range(len(stored)))

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        names = self.schema.names
        # Fields are chosen by name, where a dot or a backquote may mean a member of a struct.
        plain = len(set(names)) == len(names) and all(name and not {".", "`"} & set(name) for name in names)
        wanted = sorted(set(fields)) if plain or not fields else list(range(len(names)))
        chosen = [names[field] for field in wanted] if len(wanted) < len(names) else None
        size = self._size_of(wanted)
        nested = any(pa.types.is_nested(self.schema[field].type) for field in wanted)
        measure = decoded_size if nested else buffer_size
        large_fields = [
            field
            for field in wanted
            if self._tail.sizes[field] > SAFE_BYTES and _varies(self.schema[field].type)
        ]

        def read_stripe(file: pa.NativeFile, decoder: ORCFile, stripe: Stripe, rows: int) -> Iterator[Sized]:
            if large_fields:
                rows = min(rows, safe_rows(file, self._tail, stripe, large_fields))
            return ((batch, measure(batch)) for batch in decoder.iter_batches(rows, [stripe.index], chosen))

        def batches(file: pa.NativeFile, stripes: list[Stripe], start: int) -> Iterator[Batch]:
            rows = sum(stripe.rows for stripe in stripes)
            batch_rows = rows_per_batch(rows, size * rows // self.rows)
            with self._prefetched(file, stripes, read_ahead=chosen is None) as file:
                decoder = _decoder(file)
                decoded = (read_stripe(file, decoder, stripe, batch_rows) for stripe in stripes)
                rebatched = rebatch(chain.from_iterable(decoded))
                yield from self._fields.to_batches(rebatched, wanted, fields, start)

        sized = ((stripe, size * stripe.rows // self.rows) for stripe in self._tail.stripes)
        yield from self.make_units(sized, batches)

    def _prefetched(
        self, file: pa.NativeFile, stripes: list[Stripe], *, read_ahead: bool = False
    ) -> AbstractContextManager[pa.NativeFile]:
        """The file, with its tail and these stripes fetched in large requests if it is remote."""
        ranges = [(max(0, file.size() - _TAIL_BYTES), file.size())]
        if stripes and stripes[-1].stop - stripes[0].start <= _PREFETCH_BYTES:
            ranges.append((stripes[0].start, stripes[-1].stop))
        return prefetched(self.source, file, ranges, read_ahead=read_ahead)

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


def _decoder(file: pa.NativeFile) -> ORCFile:
    find_zone_files()
    return ORCFile(file)


def _varies(kind: pa.DataType) -> bool:
    """Whether values of this type can differ in size."""
    return bool(pa.types.is_nested(kind) or kind in (pa.string(), pa.binary()))


def _check_names(fields: Iterable[pa.Field]) -> None:
    """pyarrow decodes a name, and fails if it is not UTF-8, only when the name is asked for."""
    for field in fields:
        _ = field.name
        _check_names(field.type.field(index) for index in range(field.type.num_fields))
