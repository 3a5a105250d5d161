"""What `--describe` shows of the sources themselves: their sizes, their fields and their first rows."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa

from ybload.arrow.layouts import is_number
from ybload.convert.to_text import to_text
from ybload.formats.reader import Reader
from ybload.report.lines import escaped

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
    lines = _table(["Source", "Format", "Rows", "Bytes"], [*listed, total], [False, False, True, True])

    alike: dict[tuple[str, pa.Schema], list[Reader]] = {}
    for reader in readers:
        alike.setdefault((reader.format, reader.schema), []).append(reader)
    for first, *others in alike.values():
        also = f" and {len(others)} more" if others else ""
        lines += ["", escaped(f"Fields of {first.source.name}{also}:")]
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
        for place, fault in batch.faults:
            reason = f"{reader.schema[place].name}: {fault.reason}"
            remarks += [(int(batch.numbers[row]), reason) for row in fault.rows[fault.rows < count]]
        if len(rows) == ROWS or len(remarks) >= ROWS:
            break
    lines = _table(reader.schema.names, rows, [is_number(kind) for kind in reader.schema.types])
    return lines + [escaped(f"Bad row {number}: {reason}") for number, reason in sorted(remarks)[:ROWS]]


def _total(counts: Sequence[int | None]) -> str:
    """Text has no count of rows until it is read, nor has a stream a size."""
    return "unknown" if None in counts else f"{sum(count or 0 for count in counts):,}"


def _cell(value: bytes | None) -> str:
    if value is None:
        return _NULL
    text = value[: 4 * (CELL_CHARACTERS + 1)].decode(errors="backslashreplace")
    return text if len(text) <= CELL_CHARACTERS else text[: CELL_CHARACTERS - 3] + "..."


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[str]:
    cells = [[escaped(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        blanks = (" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        padded = zip(row, blanks, to_right, strict=True)
        return " | ".join(blank + cell if right else cell + blank for cell, blank, right in padded).rstrip()

    return [line(cells[0]), "-+-".join("-" * width for width in widths), *map(line, cells[1:])]


def _width(text: str) -> int:
    """The cells of a terminal that the text fills."""
    if text.isascii():
        return len(text)
    shown = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in shown)
