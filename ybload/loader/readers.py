"""Which reader a source gets. A new format needs a case in `open_reader` and a rule in `_format_of`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ybload.errors import UsageError
from ybload.formats.reader import Reader
from ybload.lake.find import LakeFinder
from ybload.lake.source import TableFile
from ybload.options.load import LineOptions
from ybload.options.settings import Settings
from ybload.storage.source import Source

if TYPE_CHECKING:
    from ybload.formats.columnar.files import FileReader
    from ybload.parquet.siblings import Siblings

GetSiblings = Callable[[], "Siblings"]
"""Gives the one `Siblings` of a load. It is a function so that only Parquet sources pay for the import."""

_EXTENSIONS = {"parquet": "parquet", "parq": "parquet", "orc": "orc"}
_JSON_NAME = re.compile(r"\.(jsonl|ndjson|json)(?:\.(?:gz|gzip|bz2|zstd?|lz4))?$", re.IGNORECASE)
_MAGIC = {b"PAR1": "parquet", b"PARE": "parquet", b"ORC": "orc"}
_HEAD_BYTES = 4096


def source_finder(settings: Settings) -> LakeFinder:
    find_url = partial(_find_url, found={})
    return LakeFinder(settings, {"gpfdist": _find_gpfdist, "http": find_url, "https": find_url})


def _find_url(url: str, settings: Settings, found: dict[str, Source]) -> list[Source]:
    from ybload.storage.web.files import find_url

    return find_url(url, settings, found)


def _find_gpfdist(uri: str, settings: Settings) -> list[Source]:
    """gpfdist sends many files in one stream, and only their format can tell how to join them."""
    from ybload.formats.delimited.concatenate import joined, line_end_byte
    from ybload.storage.gpfdist import GpfdistSource

    if settings.source.format == "jsonl" or (not settings.source.format and _is_named_json(uri, settings)):
        # No first line of JSON may be taken for a header.
        settings = replace(settings, lines=LineOptions(num_header_lines=0))
    return GpfdistSource(uri, settings, joined, line_end_byte(settings)).find()


def new_siblings() -> "Siblings":
    from ybload.parquet.siblings import Siblings

    return Siblings()


def open_reader(
    source: Source, settings: Settings, columns: Sequence[str] | None, siblings: GetSiblings | None = None
) -> Reader:
    """Open and check a source. `columns` are the names of the table's columns, if there is a table."""
    options = settings.source
    reader: Reader
    match isinstance(source, TableFile) or options.format or _format_of(source, settings):
        case _ if isinstance(source, TableFile):
            from ybload.lake.readers import open_table_file

            if options.format not in (None, "parquet", source.file.format):
                raise UsageError(f"--format {options.format} does not apply to the {source.table}")
            # A value over the limit may be in a deleted row.
            reader = open_table_file(source, partial(_open_columnar, settings, all_rows=not source.deletes))
        case "parquet" | "orc" as format:
            reader = _open_columnar(settings, source.spooled(), format, siblings)
        case "jsonl":
            from ybload.formats.delimited.dialect import Dialect
            from ybload.formats.jsonl.reader import JsonLinesReader

            encoding = Dialect.of(settings.dialect, None).encoding
            reader = JsonLinesReader(source.spooled(), settings, columns, encoding)
            return _noting(reader, _delimited_flags(settings) + ["--calendar"] * (options.calendar != "auto"))
        case _:
            from ybload.formats.delimited.reader import DelimitedReader

            reader = DelimitedReader(source, settings, columns)
            return _noting(reader, ["--calendar"] if options.calendar != "auto" else [])
    compression = ["--source-compression"] if options.source_compression else []
    return _noting(reader, [*settings.dialect.given(), *settings.lines.given(), *compression])


def with_members(reader: Reader, settings: Settings) -> Reader:
    """Apply --flatten."""
    # The reader of JSON Lines applies it as it finds the keys.
    if not settings.columns.flatten or reader.format == "JSON Lines":
        return reader
    if not reader.typed:
        return _noting(reader, ["--flatten"])
    from ybload.formats.columnar.flatten import flattened

    return flattened(reader, renamed=bool(settings.columns.field_defs))


def _delimited_flags(settings: Settings) -> list[str]:
    return [flag for flag in (*settings.dialect.given(), *settings.lines.given()) if flag != "--encoding"]


def _open_columnar(
    settings: Settings,
    source: Source,
    format: str,
    siblings: GetSiblings | None = None,
    *,
    all_rows: bool = True,
) -> "FileReader":
    options, limits = settings.source, settings.bad_rows
    if format == "orc":
        from ybload.formats.orc.reader import OrcReader

        return OrcReader(source, options.calendar)
    from ybload.parquet.reader import ParquetReader

    some_rows = options.only_rows or settings.rows.given() or not all_rows
    # Then one bad row anywhere in the file fails the load.
    strict = not (limits.allows_any or some_rows)
    # Such a load reads every file before it commits a row, so it is enough to find damage in reading.
    series = siblings() if siblings and not (some_rows or settings.write.stepwise) else None
    return ParquetReader(source, options.calendar, refuse_over_limit=strict, siblings=series)


def _is_named_json(name: str, settings: Settings) -> bool:
    found = _JSON_NAME.search(name)
    # With options for delimited text, a .json file may be meant as one value a line.
    return found is not None and (found[1].lower() != "json" or not _delimited_flags(settings))


def _format_of(source: Source, settings: Settings) -> str:
    if _is_named_json(source.file_name, settings):
        return "jsonl"
    _, dot, extension = source.file_name.rpartition(".")
    if dot and extension.lower() in _EXTENSIONS:
        return _EXTENSIONS[extension.lower()]
    head = source.head(4)
    found = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
    # Text can start with the same letters, as the header `ORCID,name` does, but it holds no NUL.
    return found if found and b"\0" in source.head(_HEAD_BYTES) else "csv"


def _noting(reader: Reader, flags: Sequence[str]) -> Reader:
    """One load may mix formats, so an option that is meant for another gets a note and is not refused."""
    if flags:
        verb = "does" if len(flags) == 1 else "do"
        reader.notes = (*reader.notes, f"{', '.join(flags)} {verb} not apply to {reader.format}")
    return reader
