"""Decoding a run of row groups, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ybload.convert.choose import MAX_VALUE_BYTES
from ybload.formats.columnar.batches import Sized, buffer_size, decoded_size, indexes_of, rows_per_batch
from ybload.formats.columnar.files import Damaged
from ybload.formats.reader import BATCH_BYTES
from ybload.parquet.fields import Leaf
from ybload.parquet.footer import Footer, decoder
from ybload.parquet.long_strings import HUGE_PAGE_BYTES, LongStrings, OverLimit, huge_pages
from ybload.parquet.pacing import Pace
from ybload.parquet.pages import BAD_PAGE, range_of
from ybload.parquet.row_groups import Group
from ybload.storage.source import Source

_HELD_BYTES = 16 << 20
"""Up to this much stored data is read at once; more is read through a buffer for each leaf."""
_HELD_REMOTE_BYTES = 64 << 20
_HELD_REMOTE_STRINGS = 128 << 20
"""Chunks of strings and lists are held up to this size, or each page's header would take a request."""
_BUFFER_BYTES = 64 << 10
_WIDE_LEAVES = 50
_FIRST_ROWS, _GROWTH = 32, 16
"""Steps grow only while the rows prove small."""


@dataclass(frozen=True)
class Request:
    """The wanted leaves of a run of row groups."""

    footer: Footer
    groups: Sequence[Group]
    leaves: Sequence[Leaf]
    start: int
    """The number of the run's first row."""
    refuse_over_limit: bool
    """Whether a value that is too long to load fails the file, which spares reading it as a bad row."""


def decode(file: pa.NativeFile, request: Request, source: Source) -> Iterator[Sized]:
    held = _HELD_REMOTE_BYTES if source.remote else _HELD_BYTES
    whole = sum(group.stored for group in request.groups) <= held
    buffer = _BUFFER_BYTES if whole else max(_BUFFER_BYTES, held // max(8, len(request.leaves)))
    if not source.remote or isinstance(file, pa.BufferReader):
        yield from _decode(file, request, 0 if whole else buffer)
        return
    from ybload.formats.columnar.remote import prefetched

    ranges = [
        range_of(request.footer.row_group(group.index).column(leaf.index))
        for group in request.groups
        for leaf in request.leaves
        if whole or leaf.index in group.most
    ]
    if not whole and not 0 < sum(stop - start for start, stop in ranges) <= _HELD_REMOTE_STRINGS:
        yield from _decode(file, request, buffer)
        return
    with prefetched(source, ranges, all_needed=True) as fetched:
        yield from _decode(fetched, request, buffer)


def _decode(file: pa.NativeFile, request: Request, buffer: int) -> Iterator[Sized]:
    """Each leaf gets a buffer of this size. With none, pyarrow reads a leaf's chunk whole."""
    long: dict[int, LongStrings] = {}
    # A row group this large is alone in its run.
    if request.groups[0].largest > HUGE_PAGE_BYTES:
        described = request.footer.row_group(request.groups[0].index)
        for leaf in request.leaves:
            chunk = described.column(leaf.index)
            if pages := huge_pages(file, chunk, leaf):
                long[leaf.index] = LongStrings(file, chunk, leaf, pages, request.refuse_over_limit)
    if long:
        return _with_long_strings(file, request, buffer, long)
    return _Steps(file, request, buffer).batches()


class _Steps:
    """pyarrow's decoding of a run, in steps of about a batch."""

    def __init__(self, file: pa.NativeFile, request: Request, buffer: int) -> None:
        groups, leaves = self._groups, self._leaves = request.groups, request.leaves
        shared = set.intersection(*(group.shared for group in groups)) & {leaf.index for leaf in leaves}
        self._reader = decoder(file, request.footer, read_dictionary=shared, buffer_size=buffer)
        self._indexed = bool(shared) or any(leaf.shared for leaf in leaves)
        self._measure = decoded_size if self._indexed or any(leaf.nested for leaf in leaves) else buffer_size
        uneven = [leaf for leaf in leaves if leaf.index in groups[0].most and leaf.index not in shared]
        self._pace = Pace(file, request.footer, groups, uneven)

    def batches(self) -> Iterator[Sized]:
        groups, leaves = self._groups, self._leaves
        rows, done = sum(group.rows for group in groups), 0
        # Each column has a fixed cost in each batch, so a wide table's bytes count for less.
        discount = 2 if len(leaves) >= _WIDE_LEAVES else 1
        planned = rows_per_batch(rows, sum(group.size for group in groups) // discount)
        step = self._pace.safe_rows(0, min(planned, _FIRST_ROWS) if self._pace.unsure else planned)

        # pyarrow cannot make one nested array from the dictionaries of two row groups.
        apart = any(leaf.shared and not leaf.may_share for leaf in leaves)
        indexes, columns = [group.index for group in groups], [leaf.index for leaf in leaves]
        for span in [[index] for index in indexes] if apart else [indexes]:
            for batch in self._reader.iter_batches(step, span, columns, use_threads=False):
                if self._indexed:
                    _check_indexes(batch.columns)
                size = self._measure(batch) // discount
                done += batch.num_rows
                left = rows - done
                step = min(step * _GROWTH, rows_per_batch(left, left * size // batch.num_rows))
                if size < BATCH_BYTES:  # Small rows so far do not mean that the footer's total is wrong.
                    step = min(step, planned)
                step = self._pace.safe_rows(done, step)
                self._reader.set_batch_size(step)
                yield batch, size


def _with_long_strings(
    file: pa.NativeFile, request: Request, buffer: int, long: dict[int, LongStrings]
) -> Iterator[Sized]:
    """The batches of one row group, in which some fields come from `long` and the rest from pyarrow."""
    group = request.groups[0]
    described = request.footer.row_group(group.index)
    long_bytes = sum(described.column(index).total_uncompressed_size for index in long)
    others = [leaf for leaf in request.leaves if leaf.index not in long]
    rest = replace(request, groups=[replace(group, size=group.size - long_bytes)], leaves=others)
    schema = decoder(file, request.footer).schema_arrow
    wanted = sorted({leaf.field for leaf in request.leaves})
    long_fields = {leaf.field: long[leaf.index] for leaf in request.leaves if leaf.index in long}
    number = request.start
    for batch, _ in _Steps(file, rest, buffer).batches():
        while batch.num_rows:
            rows = batch.num_rows
            for field, strings in long_fields.items():
                rows = min(rows, _ready_rows(strings, schema[field].name, number))
            head, batch = iter(batch.slice(0, rows).columns), batch.slice(rows)
            columns = [
                _as_type(long_fields[field].take(rows), schema[field].type)
                if field in long_fields
                else next(head)
                for field in wanted
            ]
            joined = pa.RecordBatch.from_arrays(columns, [schema[field].name for field in wanted])
            number += rows
            yield joined, decoded_size(joined)


def _ready_rows(strings: LongStrings, name: str, number: int) -> int:
    """How many rows can be taken, from the row with this number on."""
    try:
        rows = strings.ready_rows()
    except OverLimit as error:
        raise Damaged(
            f"field {name} of row {number + strings.rows_ahead} has {error.args[0]:,} bytes, "
            f"which is larger than {MAX_VALUE_BYTES >> 20} MB, the limit for one value. "
            "To set the row aside and load the others, give --max-bad-rows"
        ) from None
    if not rows:
        raise Damaged(BAD_PAGE)
    return rows


def _as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Bytes as a field's type of string or binary. Whether they are UTF-8 is for a conversion to check."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return (values.view(pa.string()) if is_text else values).cast(kind)


def _check_indexes(arrays: Iterable[pa.Array]) -> None:
    """pyarrow checks a dictionary's indexes only when it looks them up itself."""
    for array in arrays:
        if isinstance(array, pa.DictionaryArray):
            indexes = indexes_of(array)
            if len(indexes) and not 0 <= indexes.min() <= indexes.max() < len(array.dictionary):
                raise Damaged("it is damaged: a value lies outside its dictionary")
        elif isinstance(array, pa.StructArray):
            _check_indexes(array.field(index) for index in range(array.type.num_fields))
        elif pa.types.is_nested(array.type):
            _check_indexes([array.values])
