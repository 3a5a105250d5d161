"""What `--describe` shows of the sources themselves: their sizes, their fields and their first rows."""

from collections.abc import Sequence

import pyarrow as pa

from ybload.arrow.layouts import is_number
from ybload.convert.to_text import to_text
from ybload.formats.reader import Reader
from ybload.report.lines import escaped, first_and_count
from ybload.report.table import table_lines

ROWS = 10
CELL_CHARACTERS = 48
_NULL = "[NULL]"


def source_lines(readers: Sequence[Reader]) -> list[str]:
    """A line for each source and their total, then each distinct schema."""
    rows = [reader.rows for reader in readers]
    sizes = [reader.source.size for reader in readers]
    listed = [
        [reader.source.name, reader.format, _total([count]), _total([size])]
        for reader, count, size in zip(readers, rows, sizes, strict=True)
    ]
    total = [f"Total of {len(readers)} source(s)", "", _total(rows), _total(sizes)]
    lines = table_lines([["Source", "Format", "Rows", "Bytes"], *listed, total], right={2, 3}, ruled=True)

    by_schema: dict[tuple[str, pa.Schema], list[Reader]] = {}
    for reader in readers:
        by_schema.setdefault((reader.format, reader.schema), []).append(reader)
    for group in by_schema.values():
        first = group[0]
        lines += ["", escaped(f"Fields of {first_and_count([reader.source.name for reader in group])}:")]
        for index in range(len(first.schema)):
            lines += [f"  {escaped(line)}" for line in first.describe_field(index)]
    return lines


def row_lines(reader: Reader) -> list[str]:
    """The first rows as a table, and a line for each of them that the reader already knows to be bad."""
    rows: list[list[str]] = []
    remarks: list[tuple[int, str]] = []
    batches = (batch for unit in reader.units(range(len(reader.schema))) for batch in unit.read())
    for batch in batches:
        count = min(ROWS - len(rows), len(batch.numbers))
        cells = [[_cell(text) for text in to_text(column[:count]).to_pylist()] for column in batch.columns]
        rows += [[column[row] for column in cells] for row in range(count)]
        last = batch.numbers[count - 1] if len(rows) == ROWS else float("inf")
        remarks += [(line.number, line.reason) for line in batch.malformed[:ROWS] if line.number < last]
        for index, fault in batch.faults:
            reason = f"{reader.schema[index].name}: {fault.reason}"
            remarks += [(int(batch.numbers[row]), reason) for row in fault.rows[fault.rows < count]]
        if len(rows) == ROWS or len(remarks) >= ROWS:
            break
    numeric = {index for index, kind in enumerate(reader.schema.types) if is_number(kind)}
    lines = table_lines([reader.schema.names, *rows], right=numeric, ruled=True)
    return lines + [escaped(f"Bad row {number}: {reason}") for number, reason in sorted(remarks)[:ROWS]]


def _total(counts: Sequence[int | None]) -> str:
    """The sum as text. A text file's rows and a stream's size are unknown until they are read."""
    return "unknown" if None in counts else f"{sum(count or 0 for count in counts):,}"


def _cell(value: bytes | None) -> str:
    if value is None:
        return _NULL
    text = value[: 4 * (CELL_CHARACTERS + 1)].decode(errors="backslashreplace")
    return text if len(text) <= CELL_CHARACTERS else text[: CELL_CHARACTERS - 3] + "..."
