"""A word that the file's own style shows to mean NULL, though no option says so."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from ybload.arrow.buffers import valid_of
from ybload.errors import SourceError
from ybload.formats.delimited.header import quotes_all
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import Line
from ybload.formats.delimited.scan import Scan
from ybload.formats.delimited.split import Rows, split_rows
from ybload.formats.lines.blocks import Block
from ybload.options.settings import Settings

_ESCAPED_N = b"\\N"


def doubted_words(header: Line | None, layout: Layout, settings: Settings) -> tuple[bytes, ...]:
    """The words that are unlikely to be text if they stand without quotes in this file."""
    if layout.nullmarkers or layout.quoted_header or layout.escapes_anywhere or settings.values.like_gpload:
        return ()
    if header and quotes_all(header, layout):
        return b"NA", b"NULL", _ESCAPED_N  # The rows quote their text, as R and phpMyAdmin do.
    return (_ESCAPED_N,) if layout.delimiter == b"\t" and not settings.source.format else ()


def refuse_word(
    name: str, word: bytes, text: Block, line: int, layout: Layout, fields: Sequence[int]
) -> None:
    """Raise if a block that starts on this line has the word as the unquoted value of a text field."""
    befores = layout.delimiter, *layout.line_ends
    if word not in text or not (text.startswith(word) or any(mark + word in text for mark in befores)):
        return
    # Every other value counts as present, and in a number or a date the word makes a bad row anyway.
    marked = replace(
        layout, nullmarkers=(word,), null_if_empty="neither", never_empty=(), header=b"", supply_missing=False
    )
    if (scan := Scan(text, marked)).runaway_quote() is not None:
        return
    batch = split_rows(Rows(scan), line, [field for field in fields if field not in layout.never_empty])
    numbers = [batch.numbers[valid.argmin()] for valid in map(valid_of, batch.columns) if valid is not None]
    if numbers:
        remedy = f"--nullmarker {shlex.quote(word.decode())} if that means NULL"
        if word == _ESCAPED_N and layout.delimiter == b"\t":
            remedy = f"--format text if backslashes are escapes, as COPY and MySQL write them, or {remedy}"
        raise SourceError(
            f"{name}: line {min(numbers)} has {word.decode()} without quotes, which could be NULL or text",
            [f"Give {remedy}. To store it as text, give --nullmarker ''."],
        )
