"""Hive's `key=value` directories."""

from functools import lru_cache
from os import fsencode
from urllib.parse import unquote_to_bytes

from ybload.errors import SourceError

Partitions = tuple[tuple[str, str | None], ...]


@lru_cache(maxsize=256)
def partitions_of(directory: str) -> Partitions:
    """Return a path's partitions, outermost first. Of two with the same key, the inner wins."""
    found: dict[str, str | None] = {}
    for name in directory.split("/"):
        key, equals, value = name.partition("=")
        if not (key and equals):
            continue
        try:
            key, value = (unquote_to_bytes(fsencode(text)).decode() for text in (key, value))
        except UnicodeDecodeError:
            raise SourceError(f"The partition directory {name!a} is not valid UTF-8; rename it") from None
        found[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return tuple(found.items())
