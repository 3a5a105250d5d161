"""The options of an unload, and the combinations that make no sense."""

import re
from dataclasses import dataclass

from ybload.errors import UsageError
from ybload.options.declare import Group, Groups, option, refuse_first
from ybload.options.forms import NUMBER
from ybload.options.shared import ConnectionOptions, DialectOptions, LogOptions, StoreOptions


@dataclass(frozen=True)
class QueryOptions(Group):
    """What to unload"""

    table: str | None = option(None, "-t --table [SCHEMA.]TABLE", "Table or view, quoted as in SQL.")
    select: str | None = option(None, "--select SQL", "A query, instead of a table.")
    connections: int | None = option(
        None,
        "--connections N",
        "Connections that share a table, each writing its own files. Default: by its size and the cores.",
        minimum=1,
        maximum=64,
    )


@dataclass(frozen=True)
class FileOptions(Group):
    """Files"""

    output: str = option("", "-o --output DIR", "Directory, or object-store URI, for the files.")
    format: str = option("csv", "--format csv|text|parquet", "With text, rows are as COPY writes them.")
    compress: str | None = option(
        None, "--compress gzip|bzip2|zstd", "Default: none, or snappy for parquet, which lacks bzip2."
    )
    max_file_size: str = option(
        "1GB", "--max-file-size SIZE", "Bytes as stored, or KB, MB, GB or TB in steps of 1024.", form=NUMBER
    )
    prefix: str = option("unload", "--prefix PREFIX", "Files are named like PREFIX_00001.csv.")
    overwrite: bool = option(False, "--overwrite", "Replace the files of an earlier unload with this prefix.")

    @property
    def max_bytes(self) -> int:
        found = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?) ?([KMGT]?)(?:I?B)?", self.max_file_size.upper())
        size = int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else 0
        if size < 1024:
            raise UsageError(f"--max-file-size takes 1KB or more, such as 250MB, not {self.max_file_size!r}")
        return size


@dataclass(frozen=True)
class HeaderOptions(Group):
    """Delimited text"""

    header: bool | None = option(
        None, "--header", "Start each file with the column names. Default: true for csv only.", kind=bool
    )


@dataclass(frozen=True)
class UnloadSettings(Groups):
    connection: ConnectionOptions
    query: QueryOptions
    files: FileOptions
    dialect: DialectOptions
    lines: HeaderOptions
    store: StoreOptions
    log: LogOptions

    @property
    def has_column_names(self) -> bool:
        """Whether each file holds the names of its columns."""
        return self.files.format != "text" if self.lines.header is None else self.lines.header

    def __post_init__(self) -> None:
        query, files = self.query, self.files
        parquet = files.format == "parquet"
        text_flags = ", ".join([*self.dialect.given(), *self.lines.given()])
        several = (query.connections or 1) > 1
        conflicts = {
            "Name what to unload with either -t or --select": bool(query.table) == bool(query.select),
            "Name the directory or URI to write to with -o": not files.output,
            "-o takes a directory or URI; for standard output, use psql's \\copy": files.output == "-",
            "--connections can share only a table, not --select": query.select and several,
            f"--format parquet cannot be used with {text_flags}": parquet and text_flags,
            "Parquet has no bzip2; give --compress gzip or zstd": parquet and files.compress == "bzip2",
            # A load skips names that start with _ or a dot.
            "--prefix takes up to 100 letters, digits, _, - and dots, starting with a letter or digit": (
                not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", files.prefix)
            ),
        }
        refuse_first(conflicts)
