"""Reading a table's metadata files with the load's own filesystems, and a library's failure as our own."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ybload.errors import SourceError, YbloadError
from ybload.redact import redact
from ybload.storage.source import Source
from ybload.storage.tree import Tree


def source_at(tree: Tree, path: str) -> Source:
    entry = tree.entry(path)
    if entry is None or entry.is_directory or not (source := tree.source(entry)).rereadable:
        raise SourceError(f"{tree.name_of(path)} is missing, and its table cannot be read without it")
    return source


def read_file(tree: Tree, path: str) -> bytes:
    with source_at(tree, path).open_file() as file:
        return bytes(file.read())


def list_directory(tree: Tree, path: str) -> Collection[str]:
    if (names := tree.names_in(path)) is None:
        raise SourceError(f"Cannot list {tree.name_of(path)}: permission denied")
    return names


@contextmanager
def explaining(action: str, *secrets: str | None) -> Iterator[None]:
    """Turn whatever a library raises into `Cannot ACTION: cause`. Damage shows as errors of many kinds."""
    try:
        yield
    except (YbloadError, MemoryError):
        raise
    except BaseException as error:
        # A panic in a Rust library is not an Exception.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = " ".join(redact(str(error), secrets).split())[:400] or type(error).__name__
        raise SourceError(f"Cannot {action}: {cause}") from None
