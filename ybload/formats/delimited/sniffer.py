"""Finding a file's delimiter, header and first row from a sample and the options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ybload.errors import SourceError, UsageError
from ybload.formats.delimited import ambiguity
from ybload.formats.delimited.delimiters import DelimiterChoice
from ybload.formats.delimited.header import (
    Names,
    could_be_names,
    first_wide_line,
    is_title,
    is_titled,
    looks_like_header,
    may_be_numbering,
    misplaces,
    quotes_all,
    quotes_needlessly,
    quotes_only_names,
    underlines,
    usual_width,
)
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import Line, Sample
from ybload.formats.delimited.scan import count_line_ends
from ybload.names import PROVENANCE
from ybload.options.field_defs import parse_field_defs, parse_set
from ybload.options.load import ColumnOptions, LineOptions
from ybload.options.settings import Settings

_HEADER_OPTIONS = (
    "Give --parse-header-line to match its names with the columns, --num-header-lines {} to skip it and take "
    "the fields by position, or --num-header-lines 0 if the file has no header"
)


@dataclass(frozen=True)
class SniffResult:
    layout: Layout
    names: Sequence[str]
    header: Line | None
    offset: int
    """Where the rows start in the text."""
    line: int
    notes: Sequence[str]
    titled: bool
    """Whether a title or Excel's `sep=` stands above the header or the rows."""
    header_error: str | None
    """The error to raise if the columns would accept a header as a row."""


def header_lines(options: LineOptions) -> int | None:
    count = options.num_header_lines
    if options.csv_skip_header_line and count not in (None, 1):
        raise UsageError(f"--csv-skip-header-line skips one line, but --num-header-lines says {count}")
    if options.parse_header_line and count == 0:
        raise UsageError("--parse-header-line needs a header, but --num-header-lines is 0")
    return 1 if options.csv_skip_header_line else count


@lru_cache(maxsize=8)
def expected_fields(
    options: ColumnOptions, where: tuple[str, ...], columns: tuple[str, ...] | None
) -> tuple[tuple[str, ...], Names | None]:
    """The fields that a file with no header must have, if known, and the names that a header would use."""
    field_defs = parse_field_defs(options.field_defs) if options.field_defs else ()
    defined = tuple(field.name for field in field_defs)
    words = re.findall(
        r"[^\W\d]\w*", " ".join([*parse_set(options.set).values(), *where, options.columns or ""])
    )
    own = [name for name in columns or () if name.casefold() not in PROVENANCE]
    lists = [names for names in (defined, columns, own) if names]
    known = Names(*lists, others=words, snake=options.snake_case) if lists else None
    return defined or (() if options.set else columns or ()), known


class Sniffer:
    def __init__(
        self,
        sample: Sample,
        settings: Settings,
        columns: tuple[str, ...] | None,
        partitions: Mapping[str, str | None],
    ) -> None:
        self._sample, self._options, self._has_table = sample, settings.lines, columns is not None
        self._skipped = header_lines(settings.lines)
        expected, self._names = expected_fields(settings.columns, settings.rows.where, columns)
        own = (
            expected
            if settings.columns.field_defs
            else tuple(name for name in expected if name.casefold() not in PROVENANCE)
        )
        self._field_lists = [own or expected] if expected else []
        """The lists of fields that a file with no header may hold."""
        keys = [key for key in partitions if key not in expected]
        self._path_values = {partitions[key] or "" for key in keys}
        if expected and (keys or own != expected) and not settings.columns.field_defs:
            # A file may hold the columns that its directories, name and row numbers would fill.
            self._field_lists.append((*expected, *keys))
        self._columns = columns or ()
        self._decimal_comma = settings.values.decimal_comma
        self._notes: list[str] = []
        parse = settings.lines.parse_header_line
        self._guessing = parse is None and self._skipped is None
        self._headerless = self._skipped == 0 or (parse is False and self._skipped is None)

    def sniff(self) -> SniffResult:
        sample = self._sample
        widths, skipped = list(map(len, self._field_lists)), self._skipped or 0
        choice = DelimiterChoice(sample, self._names, widths, skipped, self._headerless, self._decimal_comma)
        layout, lines = choice.choose()
        start, self._notes = choice.start, list(choice.notes)
        offset = max(start, sample.after(skipped, layout))
        header = self._header(lines, offset)
        if header:
            offset = max(offset, header.stop)
        if header and not (sample.layout.delimiter or layout.trim) and _is_spaced(header, layout):
            self._notes.append(
                "The header has a blank after each delimiter, so blanks around fields are dropped"
            )
            layout = replace(layout, trim=True)
            lines = sample.lines(layout)
            header = next(line for line in lines if line.number == header.number)
        if not (header or sample.layout.delimiter or layout.trim) and _quotes_after_blanks(lines, layout):
            self._notes.append(
                "Quotes follow a blank after the delimiter, so blanks around fields are dropped"
            )
            layout = replace(layout, trim=True)
            lines = sample.lines(layout)
        below = next((line for line in lines if line.stop > offset), None)
        rule = None
        if header and below and not self._skipped and underlines(below, header, layout):
            self._notes.append(f"Line {below.number} is skipped, as it underlines the header")
            rule, offset = below, below.stop
        sample.refuse_runaway_quote(layout, offset)
        rows = [line for line in lines if line.stop > offset and line.filled]
        if header:
            ambiguity.refuse_row_names(sample.name, header, rows, layout)
            names: Sequence[str] = self._named_by(header, rows)
        else:
            names = self._unnamed(rows or [line for line in lines if line.stop > offset], layout.delimiter)
        spare = _spare(rows, len(names), header)
        if spare:
            self._notes.append("Each line ends in a delimiter, which is not taken to start a field")
        error = None
        if header and rule and len(names) == 1 and not looks_like_header(header, rows):
            error = ambiguity.lone_dashes(sample.name, header, rule)
        elif self._guessing and len(names) == 1:
            error = ambiguity.lost_value(sample, start, header, rows)
        if self._guessing and layout.format == "csv":
            error = error or ambiguity.stored_header(sample.name, header, rows, knows_names=bool(self._names))
        line = count_line_ends(sample.text[:offset], layout) + 1
        above = [line for line in lines if line.stop <= offset]
        header_text = self._header_text(header, above, layout)
        layout = replace(layout, width=len(names), spare=spare, header=header_text)
        if header and quotes_only_names(header, rows, layout):
            # That is how ybunload writes, whose files must load back whatever their rows hold.
            layout = replace(layout, quoted_header=True, footer=self._options.footer == "skip")
        return SniffResult(layout, names, header, offset, line, self._notes, bool(start or above[1:]), error)

    def _header_text(self, header: Line | None, above: list[Line], layout: Layout) -> bytes:
        """The header that must not come again as a row, as it does after `cat *.csv`."""
        parse = self._options.parse_header_line
        if not header and parse is None and self._skipped:
            header = self._names.header_among(above) if self._names else None
            header = header or next(filter(could_be_names, reversed(above)), None)
        if not header or "\ufffd" in header.text.decode(errors="replace"):
            return b""
        # A row that holds the names is written just like such a header.
        like_a_row = quotes_all(header, layout) and not quotes_needlessly(header.text, layout)
        return b"" if parse and (layout.format == "text" or like_a_row) else header.text

    def _header(self, lines: list[Line], offset: int) -> Line | None:
        parse = self._options.parse_header_line
        if not lines or self._headerless:
            return None
        if self._skipped:
            above = [line for line in lines if line.stop <= offset]
            return self._among_skipped(above, lines[len(above) :])
        header = self._names.header_among(lines) if self._names else None
        if header is None:
            top = first_wide_line(lines)
            top = top if is_titled(lines, top) else 0
            header, below = lines[top], lines[top + 1 :]
            if not (parse or self._seems_header(header, below)):
                return None
        return self._below_title(header, lines)

    def _seems_header(self, line: Line, below: list[Line]) -> bool:
        """Whether a line that names few of the columns, or none, is the header all the same."""
        csv = self._sample.layout.format == "csv"
        if csv and may_be_numbering(line, below) and not looks_like_header(line, below):
            raise SourceError(
                f"{self._sample.name}: line {line.number} could be a row, or a header that numbers the "
                f"fields as pandas does: {line.excerpt}",
                [_HEADER_OPTIONS.format(line.number)],
            )
        if self._names is None:
            seems = could_be_names(line) or looks_like_header(line, below)
            if seems:
                self._notes.append(
                    f"Line {line.number} is taken as the header (--num-header-lines 0 loads it)"
                )
            return seems
        # COPY's text has no header as a rule, and must load whatever its first row holds.
        unlike_rows = csv and looks_like_header(line, below)
        if unlike_rows or (could_be_names(line) and self._names.count_in(line)):
            self._refuse_undecoded(line)
            raise SourceError(
                f"{self._sample.name}: line {line.number} looks like a header, but does not name most of the "
                f"columns: {line.excerpt}",
                [_HEADER_OPTIONS.format(line.number)],
            )
        return False

    def _below_title(self, header: Line, lines: list[Line]) -> Line:
        above = [line for line in lines if line.stop < header.stop]
        for line in above:
            if not is_title(line, header):
                evidence = f"line {line.number} above it looks like a row: {line.excerpt}"
                raise SourceError(ambiguity.row_above(self._sample.name, header, evidence))
        self._notes += [f"Line {line.number} is skipped as a title: {line.excerpt}" for line in above]
        return header

    def _among_skipped(self, above: list[Line], below: list[Line]) -> Line | None:
        parse, names = self._options.parse_header_line, self._names
        header = names.header_among(above) if names else None
        if above and (parse or (parse is None and names is None)):
            full = above[min(first_wide_line([*above, *below]), len(above) - 1) :]
            header = header or next(filter(could_be_names, full), full[0])
            return header if parse or not below or header.used >= max(row.used for row in below[:2]) else None
        if header and self._field_lists and misplaces(header, self._field_lists[0]):
            self._notes.append(
                f"Fields go by position, though line {header.number} names them in another order "
                "(--parse-header-line would match them by name)"
            )
        if names and below and parse is None and not header and names.header_among(below[:1]):
            raise SourceError(
                f"{self._sample.name}: line {below[0].number} is a header, but --num-header-lines skips only "
                f"{self._skipped}; give --num-header-lines {below[0].number}, or leave the option out"
            )
        return None

    def _refuse_undecoded(self, header: Line) -> None:
        if any("\ufffd" in name for name in header.fields) and "\ufffd".encode() not in header.text:
            raise SourceError(
                f"{self._sample.name}: the header on line {header.number} is not valid "
                f"{self._sample.layout.encoding.upper()}; name the file's encoding with --encoding"
            )

    def _named_by(self, header: Line, rows: list[Line]) -> list[str]:
        self._refuse_undecoded(header)
        width = max(header.used, 1, *(min(row.used, len(header.fields)) for row in rows))
        # Blanks around a name are dropped, unless a column's name has the very same.
        exact = {column.encode(): column for column in self._columns}
        names = list(map(exact.get, header.raw_fields, header.fields))
        return [name or f"column{index}" for index, name in enumerate(names[:width], 1)]

    def _unnamed(self, rows: list[Line], delimiter: bytes) -> Sequence[str]:
        width = usual_width(rows)
        if self._field_lists:
            full = len(self._field_lists) > 1 and len(self._field_lists[1]) == width
            if full:
                self._refuse_unclear_end(rows, width, delimiter)
            return self._field_lists[full]
        if not rows and self._columns:
            return self._columns
        if len(rows) > 1 and all(row.used == width - 1 for row in rows) and not self._has_table:
            width -= 1
        return [f"column{index}" for index in range(1, (width or not self._sample.ended) + 1)]

    def _refuse_unclear_end(self, rows: list[Line], width: int, delimiter: bytes) -> None:
        """Refuse rows whose last delimiter may or may not start a field of a directory's column."""
        rows = [row for row in rows if len(row.fields) == width]
        if any(row.used == width or not row.text.endswith(delimiter) for row in rows):
            return
        constants = {
            column[0] for column in zip(*(row.fields for row in rows), strict=True) if len(set(column)) == 1
        }
        if not self._path_values <= constants:
            raise SourceError(
                f"{self._sample.name} has no header, and its lines end in a delimiter. It is unclear whether "
                "they also hold the columns that its directories name; name its fields with --field-defs"
            )


def _is_spaced(header: Line, layout: Layout) -> bool:
    return header.used > 1 and header.text.count(layout.delimiter + b" ") >= header.used - 1


def _quotes_after_blanks(lines: list[Line], layout: Layout) -> bool:
    """Whether all lines have a blank after each delimiter, and some then open a quote, as COPY never does."""
    if not (layout.quote and all(_is_spaced(line, layout) for line in lines)):
        return False
    before_quotes = (part for line in lines for part in line.text.split(layout.quote)[:-1:2])
    return any(part.endswith(layout.delimiter + b" ") for part in before_quotes)


def _spare(rows: list[Line], width: int, header: Line | None) -> int:
    """How many empty fields end every row. One row alone may instead have a delimiter too many inside it."""
    usual = usual_width(rows or ([header] if header else []))
    if usual <= width or (header and len(rows) == 1 and len(header.fields) != usual):
        return 0
    agreed = all(len(row.fields) != width and (len(row.fields) != usual or row.used <= width) for row in rows)
    return usual - width if agreed else 0
