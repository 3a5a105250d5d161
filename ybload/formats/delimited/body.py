"""The lines of a file below its header, for the checks that need more than the block at hand."""

from collections.abc import Iterator
from dataclasses import dataclass

from ybload.formats.delimited.layout import Layout
from ybload.formats.delimited.row_ends import DelimitedCutter
from ybload.formats.lines.blocks import Block
from ybload.formats.lines.content import Content

_BLOCK_BYTES = 512 << 10


@dataclass(frozen=True)
class Body:
    content: Content
    """The whole file, whichever part of it a reader has."""
    offset: int
    line: int
    """Where the first row starts."""

    @property
    def name(self) -> str:
        return self.content.source.name

    def blocks(self, layout: Layout) -> Iterator[tuple[Block, range]]:
        """Read the file again, in the same blocks every time."""
        with self.content.open() as text:
            yield from DelimitedCutter(self.name, layout).cut(text, _BLOCK_BYTES, self.offset, self.line)
