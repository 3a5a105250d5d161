"""Lines of only delimiters: a spreadsheet's empty rows, or rows in which every value is NULL."""

import re
from enum import Enum, auto

from ybload.convert.result import Mask
from ybload.errors import SourceError
from ybload.formats.delimited.header import quotes_all
from ybload.formats.delimited.sample import Sample
from ybload.formats.delimited.sniffer import SniffResult
from ybload.formats.delimited.split import Rows
from ybload.options.load import LineOptions

_FIRST_END_IS_CR = re.compile(rb"[^\r\n]*+\r")


def by_spreadsheet(sniffed: SniffResult, sample: Sample) -> bool:
    """Whether the file has a trait of a spreadsheet's or a report's, which COPY's output lacks."""
    return bool(sample.has_byte_order_mark or sniffed.titled or _FIRST_END_IS_CR.match(sample.text))


class Padding(Enum):
    """What one file's lines of only delimiters are taken for."""

    SKIP = auto()
    LOAD = auto()
    UNCLEAR = auto()

    @classmethod
    def of(cls, sniffed: SniffResult, sample: Sample, options: LineOptions) -> "Padding":
        """Decide from the options and the sample. The table may settle what they leave unclear."""
        layout = sniffed.layout
        if options.empty_rows:
            return cls[options.empty_rows.upper()]
        if (
            layout.format != "csv"
            or layout.escapes_anywhere
            or layout.width + layout.spare == 1
            or options.null_if_empty
            or options.emptymarker == ""
            # Spreadsheets quote only where they must. Quotes on every name point to a program.
            or (sniffed.header and quotes_all(sniffed.header, layout))
        ):
            return cls.LOAD
        return cls.SKIP if by_spreadsheet(sniffed, sample) else cls.UNCLEAR

    def among(self, rows: Rows, name: str, first_line: int) -> Mask | None:
        """The rows to skip. Raises SourceError for one that COPY could have written for a row of NULLs."""
        if self is Padding.LOAD:
            return None
        padding, scan = rows.padding(), rows.scan
        if self is Padding.UNCLEAR:
            copied = scan.layout.delimiter * (scan.layout.width + scan.layout.spare - 1)
            if padding.any() and len(unclear := rows.equal_to(copied)):
                line = first_line + scan.lines(scan.starts[unclear[:1]])[0]
                raise SourceError(
                    f"{name}: line {line} holds only delimiters, which is how a spreadsheet saves an empty "
                    "row and how COPY writes a row of NULLs",
                    ["Give --empty-rows skip to skip such lines, or --empty-rows load to store them."],
                )
        return padding
