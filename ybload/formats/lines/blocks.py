"""Cutting text into blocks of whole rows, each of which is one unit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from ybload.errors import SourceError
from ybload.formats.lines.content import TextStream

Block = bytes | bytearray
MAX_ROW_BYTES = 128 << 20


class BlockCutter(ABC):
    """A format's rules for where rows end. One thread cuts for all, so they must look at little text."""

    max_row_bytes = MAX_ROW_BYTES

    @abstractmethod
    def last_row_stop(self, text: Block) -> int:
        """Where the last whole row stops, or one near it; 0 if there is none."""

    @abstractmethod
    def count_lines(self, block: Block) -> int: ...

    @abstractmethod
    def too_long(self, line: int) -> SourceError: ...

    def cut(self, text: TextStream, size: int, offset: int, line: int) -> Iterator[tuple[Block, range]]:
        """Blocks of about `size` bytes with their line numbers, from the row at `offset` and `line` on."""
        held = bytearray()
        while offset and not text.ended:
            text.extend(held, min(offset, size))
            skipped = min(offset, len(held))
            del held[:skipped]
            offset -= skipped
        while True:
            # Reading as much again as is held keeps the time linear in the length of a row.
            text.extend(held, max(size, min(len(held) + 1, self.max_row_bytes + 1 - len(held))))
            if stop := len(held) if text.ended else self.last_row_stop(held):
                block, held = held, held[stop:]
                del block[stop:]
                lines = range(line, line + self.count_lines(block))
                yield block, lines
                line = lines.stop
            elif len(held) > self.max_row_bytes:
                raise self.too_long(line)
            if text.ended:
                break
