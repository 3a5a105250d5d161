"""Text that the file itself shows to mean NULL, or to be escaped, though no option says so."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ybload.arrow.buffers import split, valid_of
from ybload.convert.choose import NUMERIC, TEMPORAL
from ybload.errors import SourceError
from ybload.formats.delimited.header import quotes_all
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.row_ends import BACKSLASH_HINT
from ybload.formats.delimited.sample import Line
from ybload.formats.delimited.scan import Scan
from ybload.formats.delimited.split import Rows, split_rows
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.positions import Positions, equal_to, find, holds
from ybload.formats.reader import Batch, TableNeeds
from ybload.options.settings import Settings

_ESCAPED_N = b"\\N"
_WORDS = b"NULL", b"null", b"None", b"NA", b"N/A", b"#N/A", _ESCAPED_N


def doubted_words(header: Line | None, layout: Layout, settings: Settings) -> tuple[bytes, ...]:
    """The words that are unlikely to be text if they stand without quotes in this file."""
    if layout.nullmarkers or layout.quoted_header or layout.escapes_anywhere or settings.values.like_gpload:
        return ()
    if header and quotes_all(header, layout):
        return b"NA", b"NULL", _ESCAPED_N  # The rows quote their text, as R and phpMyAdmin do.
    return (_ESCAPED_N,) if layout.delimiter == b"\t" and not settings.source.format else ()


def words_in(batch: Batch, fields: Sequence[int], layout: Layout, words: Sequence[bytes]) -> list[bytes]:
    """The words that a text field holds, quoted or not. Searching the whole block takes ten times as long."""
    found = set()
    for column, field in zip(batch.columns, fields, strict=True):
        if words and field not in layout.never_empty:
            offsets, data = split(column)
            starts, lengths = offsets[:-1], np.diff(offsets)
            found |= {word for word in words if len(equal_to(data, starts, lengths, word))}
    return sorted(found)


def refuse_word(
    name: str, word: bytes, text: Block, line: int, layout: Layout, fields: Sequence[int]
) -> None:
    """Raise if a block that starts on this line has the word as the unquoted value of a text field."""
    # In a number or a date the word makes a bad row anyway.
    if number := _line_with(word, text, line, layout, [at for at in fields if at not in layout.never_empty]):
        remedy = f"--nullmarker {shlex.quote(word.decode())} if that means NULL"
        if word == _ESCAPED_N and layout.delimiter == b"\t":
            remedy = f"--format text if backslashes are escapes, as COPY and MySQL write them, or {remedy}"
        raise SourceError(
            f"{name}: line {number} has {word.decode()} without quotes, which could be NULL or text",
            [f"Give {remedy}. To store it as text, give --nullmarker ''."],
        )


def _line_with(word: bytes, text: Block, line: int, layout: Layout, fields: Sequence[int]) -> int | None:
    """The first line on which one of the fields is the word, without quotes."""
    befores = layout.delimiter, *layout.line_ends, *[b" "] * layout.trim
    if word not in text or not (text.startswith(word) or any(mark + word in text for mark in befores)):
        return None
    # Every other value counts as present.
    marked = replace(layout, nullmarkers=(word,), null_if_empty="neither", never_empty=(), header=b"")
    if (scan := Scan(text, marked)).runaway_quote() is not None:
        return None
    rows = Rows(scan)
    batch = split_rows(rows, line, fields)
    counts = rows.counts[scan.lines(scan.starts).searchsorted(batch.numbers - line)]
    valids = zip(map(valid_of, batch.columns), fields, strict=True)
    hits = (batch.numbers[~valid & (counts > field)] for valid, field in valids if valid is not None)
    return min((int(numbers[0]) for numbers in hits if len(numbers)), default=None)


class BadRowSigns:
    """Fails a load whose bad rows show that its good rows would be misread.

    A bad row is the *proof*, and a good one the *doubt*. Blocks may come in any order.
    """

    def __init__(self, name: str, layout: Layout, settings: Settings, needs: TableNeeds) -> None:
        self._name, self._layout = name, layout
        kinds = (*NUMERIC, *TEMPORAL, "money", "bool", "uuid")
        self._parsed = [field for field, (column, _) in needs.uses.items() if column.kind in kinds]
        self._texts = [field for field in needs.uses if field not in needs.never_empty]
        open_words = self._parsed and self._texts and not (layout.nullmarkers or layout.escapes_anywhere)
        self._words = _WORDS if open_words else ()
        self._open_escape = layout.doubles_quotes and settings.dialect.escape_char is None
        self.proofs: dict[bytes, int] = {}
        self._doubts: dict[bytes, int] = {}

    def may_prove(self, batch: Batch, fields: Sequence[int]) -> bool:
        """A quick test that spares clean blocks the check. Each of the words has an N."""
        parsed = (column for column, at in zip(batch.columns, fields, strict=True) if at in self._parsed)
        lettered = (((split(column)[1] | 0x20) == ord("n")).any() for column in parsed)
        return bool(batch.malformed or (self._words and any(lettered)))

    def check(self, text: Block, line: int) -> None:
        """Look at a block that starts on this line."""
        for word in self._words:
            for seen, fields in (self.proofs, self._parsed), (self._doubts, self._texts):
                if word not in seen and (number := _line_with(word, text, line, self._layout, fields)):
                    seen[word] = number
            if word in self.proofs and word in self._doubts:
                raise SourceError(
                    f"{self._name}: line {self._doubts[word]} has {word.decode()} in a text field, and line "
                    f"{self.proofs[word]} has it where no text fits, so it could be NULL or text",
                    [
                        f"Give --nullmarker {shlex.quote(word.decode())} if that means NULL. To store it as "
                        "text, give --nullmarker ''."
                    ],
                )
        if self._open_escape and b"\\" in text:
            self._check_escapes(Scan(text, self._layout), line)

    def _check_escapes(self, scan: Scan, line: int) -> None:
        """A malformed row that escapes would mend is the proof, and a sound one with an escape the doubt."""
        key, layout, rows = b"\\", self._layout, Rows(scan)
        width, escapes = layout.width + layout.spare, find(scan.data, key)

        def count(positions: Positions) -> Positions:
            return np.bincount(scan.starts.searchsorted(positions, "right") - 1, minlength=len(scan.starts))

        closes = scan.closes[scan.overrun]
        mended = count(closes[holds(scan.data, closes - 2, key)] - 2) > 0
        mended |= (rows.counts > width) & (
            rows.counts - count(np.intersect1d(escapes, scan.delimiters - 1)) == width
        )
        continued = count(np.intersect1d(escapes, scan.ends - 1)) > 0
        mended[:-1] |= (continued & (width > 1))[:-1] & (rows.counts[:-1] + rows.counts[1:] - 1 == width)
        protects = np.isin(
            scan.data.take(escapes + 1, mode="clip"), list(key + layout.delimiter[:1] + b"\r\n")
        )
        doubted = (count(escapes[protects]) > 0) & (rows.counts == width) & ~rows.overrun
        for seen, found in (self.proofs, mended), (self._doubts, doubted):
            if found.any():
                seen.setdefault(key, line + int(scan.lines(scan.starts[found][:1])[0]))
        if key in self.proofs and key in self._doubts:
            raise SourceError(
                f"{self._name}: line {self.proofs[key]} is malformed unless backslashes are escapes, so "
                f"line {self._doubts[key]} could be stored with a backslash too many",
                [BACKSLASH_HINT, "If backslashes are data, give --escape-char '\"'."],
            )
