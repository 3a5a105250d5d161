"""Sniffing one source, with a shortcut for a header that an earlier file had too."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ybload.errors import SourceError
from ybload.formats.delimited.header import (
    quotes_needlessly,
)
from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.sample import SAMPLE_ROWS, Sample
from ybload.formats.delimited.sniffer import Sniffer, SniffResult, expected_fields, header_lines
from ybload.formats.lines.content import Content
from ybload.options.settings import Settings

_TWO_LINES = re.compile(rb"(?!\d)(.{1,100000}+\n)(.{0,100000}+)\n")
"""A first line that is worth remembering as a possible header, and the next."""


def sniff(content: Content, settings: Settings, columns: Sequence[str] | None) -> tuple[SniffResult, Sample]:
    """Return what the start of a source shows of its layout, and the sample that was read for that."""
    names = None if columns is None else tuple(columns)
    keys = tuple(key for key, _ in content.source.partitions)
    layout, skipped = Layout.given(settings), header_lines(settings.lines) or 0
    for sample in Sample.growing(content, layout, skipped):
        if skipped <= 1 and not sample.layout.bare_cr and (found := _TWO_LINES.match(sample.text)):
            known = _by_header_alone(found[1], layout, settings, names, keys)
            if known and _could_be_row(found[2], known.layout):
                if not known.layout.quoted_header:
                    return known, sample
                # Only the rows tell whether the names alone are quoted.
                if rows := _plain_rows(sample, skipped, known.layout):
                    if any(quotes_needlessly(row, known.layout) for row in rows):
                        unmarked = replace(known.layout, quoted_header=False, footer=layout.footer)
                        known = replace(known, layout=unmarked)
                    return known, sample
    return Sniffer(sample, settings, names, dict(content.source.partitions)).sniff(), sample


@lru_cache(maxsize=64)
def _by_header_alone(
    line: bytes, layout: Layout, settings: Settings, columns: tuple[str, ...] | None, keys: tuple[str, ...]
) -> SniffResult | None:
    """The result for any file that has this line and then a full row, if the line names the columns.

    Thousands of files often share a header, and judging their rows too would cost more than reading them.
    """
    names = expected_fields(settings.columns, settings.rows.where, columns)[1]
    if layout.linesep or not names:
        return None
    try:
        sample = Sample("", line, layout, 0, ended=True)
        sniffed = Sniffer(sample, settings, columns, dict.fromkeys(keys)).sniff()
    except SourceError:
        return None
    header = sniffed.header
    whole = header and 1 < header.used == len(header.fields) == names.count_in(header)
    return sniffed if whole and not (layout.escapes_anywhere and layout.escape in line) else None


def _plain_rows(sample: Sample, skipped: int, layout: Layout) -> list[bytes]:
    """The rows below a first line that a header is judged by, if each is one line. Else none."""
    wanted = skipped + SAMPLE_ROWS
    _, *lines, rest = sample.text.split(b"\n", wanted)
    if len(lines) < wanted - 1:
        if not sample.ended:
            return []
        lines += [rest] if rest else []
    plain = all(line.count(layout.quote) % 2 == 0 and line.lstrip()[:1] not in (b"", b"#") for line in lines)
    return [line.removesuffix(b"\r") for line in lines] if plain else []


def _could_be_row(line: bytes, layout: Layout) -> bool:
    """Whether the line is a full row. With no digit it could be a second header line."""
    unquoted = b"".join(line.split(layout.quote)[::2]) if layout.quote else line
    return unquoted.count(layout.delimiter) == layout.width - 1 and bool(re.search(rb"\d", line))
