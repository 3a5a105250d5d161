"""--limit: ending the chunks after so many rows."""

from collections.abc import Iterator

from ybload.loader.pipeline.chunk import Chunk, position_of


def first_rows(chunks: Iterator[Chunk], limit: int | None) -> Iterator[Chunk]:
    """Yield tested chunks until they hold `limit` rows, and ask for no more.

    Bad rows count, since only later does the server show which of the others are bad too.
    """
    if limit is None:
        yield from chunks
        return
    while limit > 0 and (chunk := next(chunks, None)) is not None:
        count = len(chunk) + len(chunk.bad)
        if count >= limit:
            positions = sorted([*chunk.positions[:limit].tolist(), *map(position_of, chunk.bad)])
            chunk = chunk.between(0, positions[limit - 1] + 1)
        limit -= count
        yield chunk
        del chunk
