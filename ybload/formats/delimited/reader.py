"""The reader of delimited text."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import split
from ybload.convert.result import Fault
from ybload.errors import SourceError, UsageError
from ybload.formats.delimited import fast_path
from ybload.formats.delimited.body import Body
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.null_words import BadRowSigns, doubted_words, refuse_word, words_in
from ybload.formats.delimited.padding import Padding, by_spreadsheet
from ybload.formats.delimited.repeats import PROBED_FIELDS, MovedHeader
from ybload.formats.delimited.reports import joins
from ybload.formats.delimited.reports.footer import Footer, FooterSearch
from ybload.formats.delimited.reports.lines import Kind, kind_of
from ybload.formats.delimited.reports.suspects import WINDOW_BYTES
from ybload.formats.delimited.row_ends import DelimitedCutter, unclosed
from ybload.formats.delimited.scan import Scan, count_line_ends
from ybload.formats.delimited.sniff import sniff
from ybload.formats.delimited.split import Rows, header_names, split_rows
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import Content, TextStream
from ybload.formats.lines.positions import NOWHERE, find
from ybload.formats.lines.reader import USUAL_COMPRESSION, BlockParser, LineReader
from ybload.formats.reader import FOOTER_REASON, Batch, Malformed, TableNeeds
from ybload.options.field_defs import parse_field_defs
from ybload.options.settings import Settings
from ybload.storage.source import Source

BLOCK_BYTES = 4 << 20
"""With their offsets, the strings of this much text come to a little over BATCH_BYTES."""
_BLOCK_FIELDS, _BLOCK_ROWS = 1 << 20, 1 << 17
"""Short fields and rows cost more memory than their text, so blocks of them are smaller."""
_SURROGATE_START = b"\xed"
_CTRL_Z = b"\x1a"
"""Ends a file that DOS programs wrote, or that Windows' `copy` joined."""


class DelimitedReader(LineReader):
    """`columns` are the names of the table's columns in order, or None if there is no table yet."""

    layout: Layout
    _signs: BadRowSigns | None = None
    _first_is_text = False

    def __init__(self, source: Source, settings: Settings, columns: Sequence[str] | None) -> None:
        given, options = Layout.given(settings), settings.lines
        self.source, self._settings = source, settings
        self._content = Content.of(source, settings, given.encoding)
        meaningful = b"".join([given.special_bytes, *given.nullmarkers, given.emptymarker or b""])
        if _CTRL_Z not in meaningful and not settings.values.like_gpload:
            self._content = replace(self._content, end_mark=_CTRL_Z)
        sniffed, sample = sniff(self._content, settings, columns)
        layout = sniffed.layout
        if options.force_not_null:
            layout = replace(layout, not_null=_not_null(sniffed.names, settings))
        self.layout, self.semicolons = layout, layout.delimiter == b";"
        self._offset, self._first_line = sniffed.offset, sniffed.line
        self._body = Body(self._content, sniffed.offset, sniffed.line)
        # COPY's text starts with a mark if its first value does, and ybunload then puts one more before it.
        from_copy = sample.text.startswith(BOM_UTF8) or settings.values.like_gpload
        self._by_spreadsheet = by_spreadsheet(sniffed, sample)
        # These decoders take the first mark themselves. ybunload writes one too, but ends its lines in LF.
        decoded = layout.encoding in ("utf-16", "utf-32", "utf-8-sig") and not layout.quoted_header
        marked = sample.has_byte_order_mark or (decoded and self._by_spreadsheet)
        self._drops_marks = options.row_bom == "drop" if options.row_bom else marked and not from_copy
        self._top = sample.text[: sniffed.offset] if sniffed.titled else b""
        header = sniffed.header
        self.blank = not header and sample.ended and not sample.text[sniffed.offset :].strip(b"\r\n")
        self._padding = Padding.of(sniffed, sample, options)
        self._null_words = doubted_words(header, layout, settings)
        self._header_error = sniffed.header_error
        if self._header_error and columns is None and not settings.columns.field_defs:
            raise SourceError(self._header_error)
        self._try_fast_path = fast_path.supports(layout)
        line_bytes = len(sample.text) // (count_line_ends(sample.text, layout) or 1) + 1
        self._block_rows = min(_BLOCK_ROWS, _BLOCK_FIELDS // (layout.width or 1))
        self._block_bytes = min(BLOCK_BYTES, line_bytes * self._block_rows)

        self.format = "CSV" if layout.format == "csv" else "text"
        self.schema = _schema(tuple(sniffed.names))
        self.named = header is not None
        self.notes = tuple(sniffed.notes)
        if header and not header.fields[0]:
            self.index_fields = frozenset(sniffed.names[:1])
        self.size = source.size
        if source.size is not None and self._content.compression != "none":
            self.size = len(sample.text) if sample.ended else source.size * USUAL_COMPRESSION

    def adapt_to(self, needs: TableNeeds) -> None:
        if self._header_error and not needs.typed:
            raise SourceError(self._header_error)
        if needs.needs_a_value and self._padding is Padding.UNCLEAR:
            self._padding = Padding.SKIP
        never_empty = tuple(field for field in needs.never_empty if field not in self.layout.not_null)
        if never_empty and self._quoted_empty_may_be_null():
            self.layout = replace(self.layout, never_empty=never_empty)
        self._first_is_text = 0 in needs.uses and 0 not in needs.never_empty
        if self._settings.bad_rows.allows_any and not self._settings.values.like_gpload:
            self._signs = BadRowSigns(self.source.name, self.layout, self._settings, needs)

    def _quoted_empty_may_be_null(self) -> bool:
        options = self._settings.lines
        return self.layout.format == "csv" and not options.null_if_empty and options.emptymarker is None

    def _parser(self, fields: Sequence[int]) -> BlockParser:
        return partial(self._read, fields=fields, padding=self._padding)

    def inferred_schema(self) -> pa.Schema:
        """Types are inferred from every row, so a stream must have been spooled."""
        from ybload.formats.delimited.infer import TypeGuess

        values, skip_empty = self._settings.values, self._quoted_empty_may_be_null()
        guesses = [TypeGuess(values, skip_empty=skip_empty) for _ in self.schema]
        with self._content.open() as text:
            for block, lines in self._blocks(text):
                for batch in self._read(block, lines, range(len(guesses)), Padding.SKIP):
                    for guess, column in zip(guesses, batch.columns, strict=True):
                        guess.add(column)
        return pa.schema(zip(self.schema.names, (guess.type for guess in guesses), strict=True))

    def _blocks(self, text: TextStream) -> Iterator[tuple[Block, range]]:
        cutter = DelimitedCutter(self.source.name, self.layout)
        blocks = cutter.cut(text, self._block_bytes, self._offset, self._first_line)
        search, finds_joins = None, self.layout.header and self._settings.bad_rows.allows_any
        above = self._text_above() if self.layout.footer or finds_joins else b""
        if self.layout.footer:
            skips = self._settings.lines.footer == "skip"
            search = FooterSearch(
                self._body,
                self.layout,
                skips=skips,
                unlabelled=skips or self._by_spreadsheet,
                loads_empty_rows=self._padding is Padding.LOAD,
                above=above,
            )
            blocks = search.apart(blocks, text, ends=not self._stop)
        if finds_joins:
            blocks = joins.with_text_above(blocks, above, search)
        return blocks

    def _text_above(self) -> bytes:
        """The end of the rows before this reader's part of the file."""
        if self._first_line == self._body.line:
            return b""
        top = self._body.offset + len(BOM_UTF8) * (self.source.head(3) == BOM_UTF8)
        start = max(self.first_byte() - WINDOW_BYTES, top)
        with self.source.open_file() as file:
            return bytes(file.read_at(self.first_byte() - start, start))

    def _read(self, text: Block, lines: range, fields: Sequence[int], padding: Padding) -> Iterator[Batch]:
        layout, marked, block = self.layout, NOWHERE, text
        if isinstance(text, Footer):
            yield from self._footer(text, lines, fields, padding)
            return
        if self._drops_marks and BOM_UTF8 in text:
            text, marked = joins.without_marks(text, layout, lines.start)
        # In a small block, searching the text costs less than the calls that search its fields.
        words = [word for word in self._null_words if len(text) > WINDOW_BYTES or word in text]
        parsed = self._parsed(text, lines, fields, padding)
        for batch in [parsed] if parsed else self._scanned(text, lines, fields, padding):
            if isinstance(block, joins.Continued):
                joins.refuse_joined_reports(self.source.name, block, lines, layout, batch, self._top)
            if len(marked) and self._first_is_text and not self._settings.lines.row_bom:
                joins.refuse_marks(self.source.name, marked, batch)
            for word in words_in(batch, fields, layout, words):
                refuse_word(self.source.name, word, text, lines.start, layout, fields)
            if self._signs and (not self.source.rereadable or self._signs.may_prove(batch, fields)):
                self._check_signs(self._signs, text, lines)
            if layout.encoding != "utf-8" and _SURROGATE_START in text:
                batch = replace(batch, faults=list(_undecoded(batch.columns, layout.encoding)))
            if len(batch.numbers) or batch.malformed or len(batch.padding):
                yield batch

    def _check_signs(self, signs: BadRowSigns, text: Block, lines: range) -> None:
        known = len(signs.proofs)
        signs.check(text, lines.start)
        if len(signs.proofs) > known and self.source.rereadable:
            for block, numbers in self._body.blocks(self.layout):
                signs.check(block, numbers.start)

    def _footer(self, text: Footer, lines: range, fields: Sequence[int], padding: Padding) -> Iterator[Batch]:
        no_rows = Batch([pa.nulls(0, pa.string())] * len(fields), np.empty(0, np.int64))
        end = self.layout.line_ends[-1]
        parts = bytes(text).split(end)
        for number, line in zip(lines, parts, strict=False):
            if number not in text.numbers:
                ended = line + end * (number - lines.start < len(parts) - 1)
                yield from self._read(ended, range(number, number + 1), fields, padding)
            elif self._settings.lines.footer == "skip":
                yield replace(no_rows, padding=np.array([number]))
            else:
                yield replace(no_rows, malformed=[Malformed(number, line.rstrip(b"\r"), FOOTER_REASON)])

    def _parsed(self, text: Block, lines: range, fields: Sequence[int], padding: Padding) -> Batch | None:
        layout = self.layout
        if not (self._try_fast_path and layout.width):
            return None
        probed = range(min(layout.width, PROBED_FIELDS) if layout.header else 0)
        wanted = [*fields, *(field for field in probed if field not in fields)]
        batch = fast_path.parse(text, layout, lines, wanted)
        if not batch or (padding is not Padding.LOAD and fast_path.may_hold_padding(text, layout, batch)):
            return None
        first_columns = [batch.columns[wanted.index(field)] for field in probed]
        if probed and len(header_names(layout).suspects(first_columns)):
            return None
        return replace(batch, columns=batch.columns[: len(fields)])

    def _scanned(self, text: Block, lines: range, fields: Sequence[int], padding: Padding) -> Iterator[Batch]:
        layout = self.layout
        scan = Scan(text, layout)
        if (line := scan.runaway_quote()) is not None:
            raise unclosed(self.source.name, lines.start + line)
        if len(scan.starts) > 2 * self._block_rows:
            # Lines far shorter than the file's first ones: each still costs a value in every column.
            starts = scan.starts[:: self._block_rows].copy()
            firsts = (scan.lines(starts) + lines.start).tolist()
            del scan
            bounds = pairwise([*starts.tolist(), len(text)])
            for (start, stop), numbers in zip(bounds, pairwise([*firsts, lines.stop]), strict=True):
                yield from self._scanned(text[start:stop], range(*numbers), fields, padding)
            return
        rows = Rows(scan)
        try:
            batch = split_rows(rows, lines.start, fields, padding.among(rows, self.source.name, lines.start))
        except MovedHeader as moved:
            raise SourceError(
                f"{self.source.name}: {moved}, so the rows below it would go to the wrong columns",
                [
                    "Name each of the files that were joined as a source of its own. If the line is a row, "
                    f"--num-header-lines {self._body.line - 1} --parse-header-line false loads it, and takes "
                    "all fields by position."
                ],
            ) from None
        # Where one block has malformed rows the next is likely to, and would be parsed twice.
        self._try_fast_path = fast_path.supports(layout) and not batch.malformed
        del scan, rows
        yield batch


def split_again(text: bytes, layout: Mapping[str, Any]) -> list[bytes | None]:
    """The fields of one row, as the reader with this `layout` would give them. Raises ValueError."""
    known = replace(Layout.from_json(layout), comments=False)
    scan = Scan(text or known.linesep or b"\n", known)
    if scan.runaway_quote() is not None:
        raise ValueError("has a quote that is not closed")
    if known.footer and (layout.get("in_footer") or kind_of(text, known) is Kind.SUMMARY):
        raise ValueError("looks like a total or a count of the rows (--footer load stores it)")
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
        names = [field.name for field in parse_field_defs(settings.columns.field_defs)]
    if unknown := wanted - {name.lower() for name in names}:
        raise UsageError(f"FORCE_NOT_NULL names {', '.join(sorted(unknown))}, which the source does not have")
    return tuple(index for index, name in enumerate(names) if name.lower() in wanted)


def _undecoded(columns: Sequence[pa.Array], encoding: str) -> Iterator[tuple[int, Fault]]:
    """The values that hold a surrogate, which stands for a byte that the encoding lacks."""
    reason = f"not valid {encoding.upper()} (name the file's encoding with --encoding)"
    for index, column in enumerate(columns):
        offsets, data = split(column)
        firsts = find(data[:-1], _SURROGATE_START)
        if len(surrogates := firsts[data[firsts + 1] >= 0xA0]):
            yield index, Fault(np.unique(offsets.searchsorted(surrogates, "right") - 1), reason)
