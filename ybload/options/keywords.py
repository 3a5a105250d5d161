# Written from the option declarations by `python -m ybload.cli.pages`. Do not edit.
# ruff: noqa: E501
# fmt: off
"""The keyword arguments of the Python functions, for editors and type checkers. None means the default."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypedDict

from ybload.options.forms import DatabaseUrl


class LoadOptions(TypedDict, total=False):
    host: str | None
    """Server host. Default: YBHOST, else libpq's."""
    port: int | None
    """Server port. Default: YBPORT, else libpq's."""
    username: str | None
    """Role. Default: YBUSER, else libpq's."""
    dbname: str | DatabaseUrl | None
    """Database name or postgresql:// URI. Default: YBDATABASE, else libpq's."""
    password: str | None
    """Password. Default: YBPASSWORD, else libpq's."""
    secured: bool | None
    """Require TLS, and verify the certificate and host name."""
    cacert: str | PathLike[str] | None
    """Like --secured, but verify against this CA bundle."""
    disable_trust: bool | None
    """Require TLS without verifying the certificate."""
    lock_timeout: float | None
    """Fail rather than wait longer than this for someone else's lock."""
    embedded: str | PathLike[str] | None
    """Use a private PostgreSQL in DIR, created on first use and stopped on exit."""
    write_op: Literal["insert", "update", "upsert", "delete", "insert-new"] | None
    """What to do with each row."""
    key_field_names: str | Sequence[str] | None
    """Keys to match on. Default: those marked in --field-defs, else the primary key. With --create-table, they become the new table's primary key."""
    duplicate_handler: str | None
    """Which source row wins a key: none, random or 'order by ...'. Default: the last, or for insert-new the first."""
    delete_when: str | None
    """With upsert: a row whose fields meet this condition deletes its key."""
    version_field: str | None
    """With upsert or update: of the rows with one key, the table's included, the one with the greatest value in this column wins."""
    update_columns: str | Sequence[str] | None
    """The only columns that an update changes."""
    update_condition: str | None
    """SQL that a table row must satisfy to be updated."""
    truncate_before_insert: bool | None
    """Replace the table's rows, in the load's transaction."""
    keep_indexes: bool | None
    """Keep indexes up row by row, and do not lock an empty table to build them last."""
    allow_empty: bool | None
    """Let sources with no rows leave the table empty."""
    create_table: bool | None
    """Create the table from the sources if it is absent."""
    create_partitions: Literal["day", "month", "year", "value"] | None
    """Create the range or list partitions that the rows need."""
    before_sql: str | Sequence[str] | None
    """Run before the rows, in the load's transaction."""
    after_sql: str | Sequence[str] | None
    """Run after the rows, in the load's transaction."""
    dryrun: bool | None
    """Read and convert everything, report bad rows, and change nothing."""
    verify: bool | None
    """Compare the sources with the table, and change nothing. Exit 5 if they differ."""
    rows_per_transaction: int | None
    """Commit after every N rows."""
    bytes_per_transaction: int | None
    """Commit after every N bytes sent."""
    format: Literal["parquet", "csv", "text", "orc", "jsonl"] | None
    """The sources' format. Default: recognised from each file's extension or first bytes, else csv."""
    ignore_missing_path: bool | None
    """Do not fail if a source matches no file."""
    source_compression: Literal["none", "gzip", "bzip2", "zstd", "lz4"] | None
    """Compression of delimited text and JSON Lines. Default: by extension."""
    calendar: Literal["auto", "julian", "gregorian"] | None
    """The calendar of Parquet and ORC dates before 1582. With auto, the file's footer decides."""
    only_rows: str | Sequence[str] | None
    """Load only these rows, or lines of a text file. The value none cancels earlier ranges. A load that stops halfway prints what to give here."""
    single_stream_bzip2: bool | None
    """Accept .bz2 files from gpfdist, which silently serves only the first stream of each."""
    snapshot: int | None
    """Read a Delta table at this version, or an Iceberg or Paimon table at this snapshot. Default: the latest."""
    trust_newest_metadata: bool | None
    """In an Iceberg directory with no version-hint.text, read the newest metadata file, even though its commit may have failed."""
    plain_files: bool | None
    """Load every data file, ignoring the metadata of a Delta, Iceberg, Paimon or Hudi table and Databricks' commit markers. Deleted and uncommitted rows load too."""
    gpload_paths: bool | None
    """As in gpload, globs match names that start with _, and directory names fill no column."""
    where: str | Sequence[str] | None
    """Load only the rows whose fields meet this condition. The others count as skipped."""
    limit: int | None
    """Load only the first N rows that pass --where, and stop reading there."""
    field_defs: str | Sequence[str] | Mapping[str, str] | None
    """Rename all source fields by position, as in 'a, b int primary key'."""
    columns: str | Sequence[str] | None
    """Load only these fields, with no warning for the rest."""
    flatten: bool | None
    """Turn each member of a struct, at any depth, into a field named parent_member."""
    snake_case: bool | None
    """Give new columns lower-case names with underscores, and match fields to them."""
    allow_unmatched_fields: bool | None
    """Load even if a field has no column while a column has no field, as with a misspelt name."""
    on_new_field: Literal["IGNORE", "ERROR", "ADD", "ignore", "error", "add"] | None
    """For a field with no column: warn and leave it out, fail, or add a nullable column."""
    serialize_nested_as_json: bool | None
    """Load nested fields into text columns as compact JSON."""
    ignore_unsupported_schema: bool | None
    """Leave out a nested field that its column cannot hold."""
    ignore_unsupported_types: bool | None
    """Leave out a field whose type its column cannot hold."""
    set: str | Sequence[str] | Mapping[str, str] | None
    """Compute a column from the source fields, on the server."""
    only_set_columns: bool | None
    """Load only the columns that `set` names."""
    skip_serials: bool | None
    """Text with no header has no field for a column with a sequence."""
    time_zone: str | None
    """Zone of times that have no offset, and of columns that have no zone. Default: the database's TimeZone."""
    date_style: Literal["YMD", "DMY", "MDY", "ymd", "dmy", "mdy"] | None
    """Order of day, month and year in dates such as 03/04/2016."""
    decimal_comma: bool | None
    """Numbers in text are written like 1.234,56."""
    decimal_point: bool | None
    """Numbers in text are written like 1,234.56."""
    like_gpload: bool | None
    """Read times as COPY does, cast numbers as INSERT does, and never work out a notation."""
    on_zero_char: Literal["ERROR", "REMOVE", "error", "remove"] | None
    """What to do with a NUL character in text."""
    on_invalid_char: Literal["ERROR", "REPLACE", "error", "replace"] | None
    """What to do with bytes that are not valid text."""
    on_string_too_long: Literal["ERROR", "TRUNCATE", "error", "truncate"] | None
    """What to do with text longer than its column."""
    max_bad_rows: int | None
    """Set aside up to N bad rows and commit the rest; -1 is no limit. Default: 0."""
    max_bad_ratio: float | None
    """The same, as a share of the rows read, from 0 to 1."""
    bad_row_file: str | PathLike[str] | None
    """Where bad rows go. Default: NAME.yyyyMMddHHmmss.bad, after the one source or else the table."""
    allow_stale_rows: bool | None
    """Let the rows of a .bad file undo what was written after their load."""
    delimiter: str | None
    """Field separator of up to 32 bytes, such as \\t or 0x1f. A load detects , ; | and tab by itself."""
    quote_char: str | None
    """Quote character, or off. Default: \" for csv, off for text."""
    escape_char: str | None
    """Escape character, or off. Default: the quote for csv, a backslash for text."""
    linesep: str | None
    """Row separator. A load needs no option for LF, CRLF or CR."""
    nullmarker: str | Sequence[str] | None
    """Unquoted text that means NULL; an unload takes only one. Default for text: \\N."""
    encoding: str | None
    """Character encoding. Default: UTF-8."""
    parse_header_line: bool | None
    """Take the field names from each file's header. Default: only if a header is detected."""
    num_header_lines: int | None
    """Skip N lines at the start of each file."""
    csv_skip_header_line: bool | None
    """The same as --num-header-lines 1."""
    emptymarker: str | None
    """Text that means an empty string."""
    null_if_empty: Literal["unquoted", "quoted", "both", "neither"] | None
    """Which empty fields are NULL. Default: unquoted for csv, neither for text."""
    empty_rows: Literal["skip", "load"] | None
    """What to do with lines of only delimiters. Default: decide from the file and the table, and fail if that is unclear."""
    footer: Literal["skip", "load"] | None
    """What to do with a CSV report's subtotals, and with a total, row count or note at its end. Default: a subtotal fails the load, and the others are bad rows."""
    row_bom: Literal["drop", "keep"] | None
    """What to do with a U+FEFF that starts a row: the byte-order mark of a joined file, or part of a value. Default: decide from the file and the table, and fail if that is unclear."""
    force_not_null: str | Sequence[str] | None
    """Fields that are never read as NULL."""
    quotes_anywhere: bool | None
    """As in COPY, a quote may open in the middle of a CSV field."""
    trim_white: bool | None
    """Strip blanks around each field."""
    skip_comment_lines: bool | None
    """Skip lines that start with #."""
    on_extra_field: Literal["ERROR", "REMOVE", "error", "remove"] | None
    """What to do with a line that has too many fields."""
    on_missing_field: Literal["ERROR", "SUPPLYNULL", "error", "supplynull"] | None
    """What to do with a line that has too few fields."""
    object_store_endpoint: str | None
    """The store's address. Default: the cloud's public one."""
    object_store_identity: str | None
    """Access key id, or Azure account name."""
    object_store_credential: str | None
    """Secret key, Azure account key or SAS token, or Google access token."""
    object_store_region: str | None
    """Bucket region."""
    object_store_provider_config: str | PathLike[str] | None
    """Read the options above from a properties file."""
    num_cores: int | None
    """Threads that read and convert. Default: the machine's cores, up to 16."""
    connections: int | None
    """COPY connections. Default: chosen from the cores and the size of the load."""
    num_readers: int | None
    """A hint: threads = readers x parsers."""
    num_parsers_per_reader: int | None
    """The other factor of that hint."""
    read_sources_concurrently: str | int | None
    """A hint: NEVER uses one thread, a number at most that many, ALWAYS and ALLOW the default."""
    dask_scheduler: str | None
    """Run the load on this Dask cluster."""
    history: bool | None
    """Record the load in the database's ybload schema."""
    label: str | None
    """A name for the record. Implies --history."""
    sync: bool | None
    """Make the table hold just the sources' rows, reading and writing only what has changed. Implies --history."""
    full: bool | None
    """With --sync, read every source and compare it with the table."""
    max_delete_ratio: float | None
    """With --sync, fail on a net loss of over 1,000 rows that is more than this share of them. Default: 0.5."""
    skip_loaded: bool | None
    """Load only what this table has not received. Implies --history."""
    allow_removed_files: bool | None
    """With --skip-loaded, carry on although loaded files are gone from a lake, as when old days expire. With --sync, delete rows even where a write to the sources looks unfinished."""
    allow_equal_files: bool | None
    """With --skip-loaded, load new files even if they look like copies of loaded ones."""
    allow_wider_scope: bool | None
    """With --sync, delete rows even if they may have come from files that the source does not name."""
    allow_changed_where: bool | None
    """With --skip-loaded, accept a --where that may now admit more rows. Loaded files are not read again."""
    log_level: Literal["OFF", "ERROR", "WARN", "INFO", "DEBUG", "off", "error", "warn", "info", "debug"] | None
    """How much the console shows."""
    logfile: str | PathLike[str] | None
    """Also append the log to this file."""
    logfile_log_level: Literal["OFF", "ERROR", "WARN", "INFO", "DEBUG", "off", "error", "warn", "info", "debug"] | None
    """How much the file gets."""
    quiet: bool | None
    """Show only warnings and errors on the console."""
    log_format: Literal["text", "json"] | None
    """With json, each line is one object with an event name."""


class UnloadOptions(TypedDict, total=False):
    host: str | None
    """Server host. Default: YBHOST, else libpq's."""
    port: int | None
    """Server port. Default: YBPORT, else libpq's."""
    username: str | None
    """Role. Default: YBUSER, else libpq's."""
    dbname: str | DatabaseUrl | None
    """Database name or postgresql:// URI. Default: YBDATABASE, else libpq's."""
    password: str | None
    """Password. Default: YBPASSWORD, else libpq's."""
    secured: bool | None
    """Require TLS, and verify the certificate and host name."""
    cacert: str | PathLike[str] | None
    """Like --secured, but verify against this CA bundle."""
    disable_trust: bool | None
    """Require TLS without verifying the certificate."""
    lock_timeout: float | None
    """Fail rather than wait longer than this for someone else's lock."""
    embedded: str | PathLike[str] | None
    """Use a private PostgreSQL in DIR, created on first use and stopped on exit."""
    select: str | None
    """A query, instead of a table."""
    connections: int | None
    """Connections that share a table, each writing its own files. Default: by its size and the cores."""
    format: Literal["csv", "text", "parquet"] | None
    """With text, rows are as COPY writes them."""
    compress: Literal["gzip", "bzip2", "zstd"] | None
    """Default: none, or snappy for parquet, which lacks bzip2."""
    max_file_size: str | int | None
    """Bytes as stored, or KB, MB, GB or TB in steps of 1024."""
    prefix: str | None
    """Files are named like PREFIX_00001.csv."""
    overwrite: bool | None
    """Replace the files of an earlier unload with this prefix."""
    delimiter: str | None
    """Field separator of up to 32 bytes, such as \\t or 0x1f. A load detects , ; | and tab by itself."""
    quote_char: str | None
    """Quote character, or off. Default: \" for csv, off for text."""
    escape_char: str | None
    """Escape character, or off. Default: the quote for csv, a backslash for text."""
    linesep: str | None
    """Row separator. A load needs no option for LF, CRLF or CR."""
    nullmarker: str | Sequence[str] | None
    """Unquoted text that means NULL; an unload takes only one. Default for text: \\N."""
    encoding: str | None
    """Character encoding. Default: UTF-8."""
    header: bool | None
    """Start each file with the column names. Default: true for csv only."""
    object_store_endpoint: str | None
    """The store's address. Default: the cloud's public one."""
    object_store_identity: str | None
    """Access key id, or Azure account name."""
    object_store_credential: str | None
    """Secret key, Azure account key or SAS token, or Google access token."""
    object_store_region: str | None
    """Bucket region."""
    object_store_provider_config: str | PathLike[str] | None
    """Read the options above from a properties file."""
    log_level: Literal["OFF", "ERROR", "WARN", "INFO", "DEBUG", "off", "error", "warn", "info", "debug"] | None
    """How much the console shows."""
    logfile: str | PathLike[str] | None
    """Also append the log to this file."""
    logfile_log_level: Literal["OFF", "ERROR", "WARN", "INFO", "DEBUG", "off", "error", "warn", "info", "debug"] | None
    """How much the file gets."""
    quiet: bool | None
    """Show only warnings and errors on the console."""
    log_format: Literal["text", "json"] | None
    """With json, each line is one object with an event name."""
