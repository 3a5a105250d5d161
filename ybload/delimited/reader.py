"""The reader of delimited text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from ybload.convert.result import Fault
from ybload.delimited import regular
from ybload.delimited.blocks import Blocks, unclosed
from ybload.delimited.content import INVALID, Content
from ybload.delimited.layout import Layout
from ybload.delimited.opening import open_text
from ybload.delimited.positions import Block
from ybload.delimited.scan import Scan, count_line_ends
from ybload.delimited.split import Rows, split_rows
from ybload.encode.buffers import rows_holding, split
from ybload.errors import UsageError
from ybload.options.settings import Settings
from ybload.plan.field_defs import parse_field_defs
from ybload.reader import Batch, Reader, Unit
from ybload.sources.source import Source

BLOCK_BYTES = 4 << 20
"""With their offsets, the strings of this much text come to about BATCH_BYTES."""
_BLOCK_FIELDS, _BLOCK_ROWS = 1 << 20, 1 << 17
"""Short fields and rows cost more memory than their text, so blocks of them are smaller."""
_USUAL_COMPRESSION = 4
_PADDED = "Lines of only delimiters are skipped (--null-if-empty unquoted would load them as rows of NULLs)"


class DelimitedReader(Reader):
    """`columns` are the names of the table's columns in order, or None if there is no table yet."""

    typed = False

    def __init__(self, source: Source, settings: Settings, columns: Sequence[str] | None) -> None:
        given, options = Layout.given(settings), settings.lines
        self.source, self._values = source, settings.values
        self._content = Content(source, settings, given.encoding)
        opening, lead = open_text(self._content, settings, columns)
        layout = opening.layout
        if options.force_not_null:
            layout = replace(layout, not_null=_not_null(opening.names, settings))
        self._layout = layout
        self._offset, self._first_line = opening.offset, opening.line
        header = opening.header
        # Spreadsheets quote only where they must. What quotes every name is a program, which means each row.
        by_program = header and layout.quote and header.text.count(layout.quote) >= 2 * len(header.fields)
        literal = options.parse_header_line and (by_program or layout.format == "text")
        self._header = header.text if header and header.used > 1 and not literal else b""
        self._drop_padding = (
            layout.format == "csv"
            and layout.width + layout.spare != 1
            and not (options.null_if_empty or options.emptymarker == "")
            and not (layout.escapes_anywhere or by_program)
        )
        self._try_regular = regular.suits(layout)
        line_bytes = len(lead.text) // (count_line_ends(lead.text, layout) or 1) + 1
        self._block_bytes = min(
            BLOCK_BYTES, line_bytes * min(_BLOCK_ROWS, _BLOCK_FIELDS // (layout.width or 1))
        )

        self.format = "CSV" if layout.format == "csv" else "text"
        self.schema = _schema(tuple(opening.names))
        self.named = header is not None
        self.notes = tuple(opening.notes)
        self.layout = layout.to_json()
        if header and not header.fields[0]:
            self.index_fields = frozenset(opening.names[:1])
        self.size = source.size
        if source.size is not None and self._content.compression != "none":
            self.size = len(lead.text) if lead.ended else source.size * _USUAL_COMPRESSION

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        """Padding is found only as the units are read, so `notes` may grow until then."""
        start, stored = 1, 0
        with self._content.open() as text:
            for block, lines in self._blocks().cut(text, self._offset, self._first_line):
                read = partial(self._read, block, lines, fields)
                yield Unit(start, lines.stop, len(block), text.stored_bytes - stored, read)
                start, stored = lines.stop, text.stored_bytes

    def inferred_schema(self) -> pa.Schema:
        """From every row, so a stream must have been spooled."""
        from ybload.delimited.infer import Guess

        guesses = [Guess(self._values) for _ in self.schema]
        with self._content.open() as text:
            for block, lines in self._blocks().cut(text, self._offset, self._first_line):
                for batch in self._read(block, lines, range(len(guesses))):
                    for guess, column in zip(guesses, batch.columns, strict=True):
                        guess.add(column)
        return pa.schema(zip(self.schema.names, (guess.type for guess in guesses), strict=True))

    def _blocks(self) -> Blocks:
        return Blocks(self.source.name, self._layout, self._block_bytes)

    def _read(self, text: Block, lines: range, fields: Sequence[int]) -> Iterator[Batch]:
        layout, batch = self._layout, None
        if self._try_regular and layout.width:
            batch = regular.parse_regular(text, layout, lines, fields, self._header)
            if batch and self._drop_padding and regular.may_hold_padding(text, layout, batch):
                batch = None
        if batch is None:
            scan = Scan(text, layout)
            if (line := scan.runaway_quote()) is not None:
                raise unclosed(self.source.name, lines.start + line)
            rows = Rows(scan)
            padding = rows.padding() if self._drop_padding else None
            if padding is not None and padding.any() and _PADDED not in self.notes:
                self.notes = (*self.notes, _PADDED)
            batch = split_rows(rows, lines.start, fields, self._header, padding)
            # Where one block has malformed rows the next is likely to, and would be parsed twice.
            self._try_regular = regular.suits(layout) and not batch.malformed
        if layout.encoding != "utf-8" and INVALID in text:
            batch = replace(batch, faults=list(_undecoded(batch.columns, layout.encoding)))
        if len(batch.numbers) or batch.malformed:
            yield batch


def split_again(text: bytes, layout: Mapping[str, Any]) -> list[bytes | None]:
    """The fields of one row, as the reader with this `layout` would give them. Raises ValueError."""
    known = replace(Layout.from_json(layout), comments=False)
    scan = Scan(text or known.linesep or b"\n", known)
    if scan.runaway_quote() is not None:
        raise ValueError("has a quote that is not closed")
    batch = split_rows(Rows(scan), 1, range(known.width))
    if batch.malformed:
        raise ValueError(batch.malformed[0].reason)
    if len(batch.numbers) != 1:
        raise ValueError(f"holds {len(batch.numbers)} rows instead of one")
    return [column.view(pa.binary())[0].as_py() for column in batch.columns]


@lru_cache(maxsize=8)
def _schema(names: tuple[str, ...]) -> pa.Schema:
    return pa.schema((name, pa.string()) for name in names)


def _not_null(names: Sequence[str], settings: Settings) -> tuple[int, ...]:
    wanted = {name.lower() for name in settings.lines.force_not_null}
    if settings.columns.field_defs:
        names = [each.name for each in parse_field_defs(settings.columns.field_defs)]
    if unknown := wanted - {name.lower() for name in names}:
        raise UsageError(f"FORCE_NOT_NULL names {', '.join(sorted(unknown))}, which the source does not have")
    return tuple(index for index, name in enumerate(names) if name.lower() in wanted)


def _undecoded(columns: Sequence[pa.Array], encoding: str) -> Iterator[tuple[int, Fault]]:
    reason = f"not valid {encoding.upper()} (check --encoding; --on-invalid-char REPLACE would repair it)"
    for index, column in enumerate(columns):
        offsets, data = split(column)
        if len(rows := rows_holding(offsets, data == INVALID[0])):
            yield index, Fault(rows, reason)
