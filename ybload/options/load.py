"""The option groups of a load."""

from dataclasses import dataclass

from ybload.options.declare import Group, option
from ybload.options.forms import ASSIGNMENTS, FIELDS, NAMES, NUMBER


@dataclass(frozen=True)
class SourceOptions(Group):
    """Sources"""

    format: str | None = option(
        None,
        "--format parquet|csv|text|orc|jsonl",
        "The sources' format. Default: recognised from each file's extension or first bytes, else csv.",
    )
    ignore_missing_path: bool = option(
        False, "--ignore-missing-path", "Do not fail if a source matches no file."
    )
    source_compression: str | None = option(
        None,
        "--source-compression none|gzip|bzip2|zstd|lz4",
        "Compression of delimited text and JSON Lines. Default: by extension.",
    )
    calendar: str = option(
        "auto",
        "--calendar auto|julian|gregorian",
        "The calendar of Parquet and ORC dates before 1582. With auto, the file's footer decides.",
    )
    only_rows: tuple[str, ...] = option(
        (),
        "--only-rows SOURCE:FIRST-[LAST]",
        "Load only these rows, or lines of a text file. The value none cancels earlier ranges. "
        "A load that stops halfway prints what to give here.",
        any_bytes=True,
    )
    single_stream_bzip2: bool = option(
        False,
        "--single-stream-bzip2",
        "Accept .bz2 files from gpfdist, which silently serves only the first stream of each.",
    )
    snapshot: int | None = option(
        None,
        "--snapshot ID",
        "Read a Delta table at this version, or an Iceberg or Paimon table at this snapshot. "
        "Default: the latest.",
        minimum=0,
    )
    trust_newest_metadata: bool = option(
        False,
        "--trust-newest-metadata",
        "In an Iceberg directory with no version-hint.text, read the newest metadata file, even though its "
        "commit may have failed.",
    )
    plain_files: bool = option(
        False,
        "--plain-files",
        "Load every data file, ignoring the metadata of a Delta, Iceberg, Paimon or Hudi table and "
        "Databricks' commit markers. Deleted and uncommitted rows load too.",
    )
    gpload_paths: bool = option(
        False, "", "As in gpload, globs match names that start with _, and directory names fill no column."
    )


@dataclass(frozen=True)
class LineOptions(Group):
    """Lines of delimited text"""

    parse_header_line: bool | None = option(
        None,
        "--parse-header-line",
        "Take the field names from each file's header. Default: only if a header is detected.",
        kind=bool,
    )
    num_header_lines: int | None = option(
        None, "--num-header-lines N", "Skip N lines at the start of each file.", minimum=0
    )
    csv_skip_header_line: bool = option(False, "--csv-skip-header-line", "The same as --num-header-lines 1.")
    emptymarker: str | None = option(None, "--emptymarker STRING", "Text that means an empty string.")
    null_if_empty: str | None = option(
        None,
        "--null-if-empty unquoted|quoted|both|neither",
        "Which empty fields are NULL. Default: unquoted for csv, neither for text.",
    )
    empty_rows: str | None = option(
        None,
        "--empty-rows skip|load",
        "What to do with lines of only delimiters. Default: decide from the file and the table, "
        "and fail if that is unclear.",
    )
    footer: str | None = option(
        None,
        "--footer skip|load",
        "What to do with a CSV report's subtotals, and with a total, row count or note at its end. "
        "Default: a subtotal fails the load, and the others are bad rows.",
    )
    row_bom: str | None = option(
        None,
        "--row-bom drop|keep",
        "What to do with a U+FEFF that starts a row: the byte-order mark of a joined file, or part of a "
        "value. Default: decide from the file and the table, and fail if that is unclear.",
    )
    force_not_null: tuple[str, ...] = option((), "", "Fields that are never read as NULL.")
    quotes_anywhere: bool = option(False, "", "As in COPY, a quote may open in the middle of a CSV field.")
    trim_white: bool = option(False, "--trim-white", "Strip blanks around each field.")
    skip_comment_lines: bool = option(False, "--skip-comment-lines", "Skip lines that start with #.")
    on_extra_field: str = option(
        "ERROR", "--on-extra-field ERROR|REMOVE", "What to do with a line that has too many fields."
    )
    on_missing_field: str = option(
        "ERROR", "--on-missing-field ERROR|SUPPLYNULL", "What to do with a line that has too few fields."
    )


@dataclass(frozen=True)
class RowOptions(Group):
    """Rows"""

    where: tuple[str, ...] = option(
        (), "--where SQL", "Load only the rows whose fields meet this condition. The others count as skipped."
    )
    limit: int | None = option(
        None, "--limit N", "Load only the first N rows that pass --where, and stop reading there.", minimum=0
    )


@dataclass(frozen=True)
class ColumnOptions(Group):
    """Columns"""

    field_defs: str | None = option(
        None,
        "--field-defs DEFS",
        "Rename all source fields by position, as in 'a, b int primary key'.",
        form=FIELDS,
    )
    columns: str | None = option(
        None, "--columns A,B", "Load only these fields, with no warning for the rest.", form=NAMES
    )
    flatten: bool = option(
        False, "--flatten", "Turn each member of a struct, at any depth, into a field named parent_member."
    )
    snake_case: bool = option(
        False, "--snake-case", "Give new columns lower-case names with underscores, and match fields to them."
    )
    allow_unmatched_fields: bool = option(
        False,
        "--allow-unmatched-fields",
        "Load even if a field has no column while a column has no field, as with a misspelt name.",
    )
    on_new_field: str = option(
        "IGNORE",
        "--on-new-field IGNORE|ERROR|ADD",
        "For a field with no column: warn and leave it out, fail, or add a nullable column.",
    )
    serialize_nested_as_json: bool = option(
        False, "--serialize-nested-as-json", "Load nested fields into text columns as compact JSON."
    )
    ignore_unsupported_schema: bool = option(
        False, "--ignore-unsupported-schema", "Leave out a nested field that its column cannot hold."
    )
    ignore_unsupported_types: bool = option(
        False, "--ignore-unsupported-types", "Leave out a field whose type its column cannot hold."
    )
    set: tuple[str, ...] = option(
        (), "--set COLUMN=SQL", "Compute a column from the source fields, on the server.", form=ASSIGNMENTS
    )
    only_set_columns: bool = option(False, "", "Load only the columns that `set` names.")
    skip_serials: bool = option(False, "", "Text with no header has no field for a column with a sequence.")


@dataclass(frozen=True)
class ValueOptions(Group):
    """Values"""

    time_zone: str | None = option(
        None,
        "--time-zone ZONE",
        "Zone of times that have no offset, and of columns that have no zone. "
        "Default: the database's TimeZone.",
    )
    date_style: str | None = option(
        None, "--date-style YMD|DMY|MDY", "Order of day, month and year in dates such as 03/04/2016."
    )
    decimal_comma: bool = option(False, "--decimal-comma", "Numbers in text are written like 1.234,56.")
    decimal_point: bool = option(False, "--decimal-point", "Numbers in text are written like 1,234.56.")
    like_gpload: bool = option(
        False, "", "Read times as COPY does, cast numbers as INSERT does, and never work out a notation."
    )
    on_zero_char: str = option(
        "ERROR", "--on-zero-char ERROR|REMOVE", "What to do with a NUL character in text."
    )
    on_invalid_char: str = option(
        "ERROR", "--on-invalid-char ERROR|REPLACE", "What to do with bytes that are not valid text."
    )
    on_string_too_long: str = option(
        "ERROR", "--on-string-too-long ERROR|TRUNCATE", "What to do with text longer than its column."
    )


@dataclass(frozen=True)
class WriteOptions(Group):
    """Writing"""

    table: str | None = option(None, "-t --table [SCHEMA.]TABLE", "Target table, quoted as in SQL.")
    write_op: str = option(
        "insert", "--write-op insert|update|upsert|delete|insert-new", "What to do with each row."
    )
    key_field_names: str | None = option(
        None,
        "--key-field-names A,B",
        "Keys to match on. Default: those marked in --field-defs, else the primary key. "
        "With --create-table, they become the new table's primary key.",
        form=NAMES,
    )
    duplicate_handler: str | None = option(
        None,
        "--duplicate-handler RULE",
        "Which source row wins a key: none, random or 'order by ...'. "
        "Default: the last, or for insert-new the first.",
    )
    delete_when: str | None = option(
        None, "--delete-when SQL", "With upsert: a row whose fields meet this condition deletes its key."
    )
    version_field: str | None = option(
        None,
        "--version-field NAME",
        "With upsert or update: of the rows with one key, the table's included, "
        "the one with the greatest value in this column wins.",
    )
    update_columns: tuple[str, ...] = option((), "", "The only columns that an update changes.")
    update_condition: str | None = option(None, "", "SQL that a table row must satisfy to be updated.")
    truncate_before_insert: bool = option(
        False, "--truncate-before-insert", "Replace the table's rows, in the load's transaction."
    )
    keep_indexes: bool = option(
        False,
        "--keep-indexes",
        "Keep indexes up row by row, and do not lock an empty table to build them last.",
    )
    allow_empty: bool = option(False, "--allow-empty", "Let sources with no rows leave the table empty.")
    create_table: bool = option(False, "--create-table", "Create the table from the sources if it is absent.")
    create_partitions: str | None = option(
        None,
        "--create-partitions day|month|year|value",
        "Create the range or list partitions that the rows need.",
    )
    before_sql: tuple[str, ...] = option(
        (), "--before-sql SQL", "Run before the rows, in the load's transaction."
    )
    after_sql: tuple[str, ...] = option(
        (), "--after-sql SQL", "Run after the rows, in the load's transaction."
    )
    dryrun: bool = option(
        False, "--dryrun --dry-run", "Read and convert everything, report bad rows, and change nothing."
    )
    verify: bool = option(
        False, "--verify", "Compare the sources with the table, and change nothing. Exit 5 if they differ."
    )
    rows_per_transaction: int | None = option(
        None, "--rows-per-transaction N", "Commit after every N rows.", minimum=1
    )
    bytes_per_transaction: int | None = option(
        None, "--bytes-per-transaction N", "Commit after every N bytes sent.", minimum=1
    )

    @property
    def keyed(self) -> bool:
        return self.write_op != "insert" or self.duplicate_handler not in (None, "none")

    @property
    def runs_sql(self) -> bool:
        return bool(self.before_sql or self.after_sql) and not self.dryrun

    @property
    def stepwise(self) -> bool:
        return bool(self.rows_per_transaction or self.bytes_per_transaction)


@dataclass(frozen=True)
class BadRowOptions(Group):
    """Bad rows"""

    max_bad_rows: int | None = option(
        None,
        "--max-bad-rows N",
        "Set aside up to N bad rows and commit the rest; -1 is no limit. Default: 0.",
        minimum=-1,
    )
    max_bad_ratio: float | None = option(
        None,
        "--max-bad-ratio R",
        "The same, as a share of the rows read, from 0 to 1.",
        kind=float,
        minimum=0,
        maximum=1,
    )
    bad_row_file: str | None = option(
        None,
        "--bad-row-file FILE",
        "Where bad rows go. Default: NAME.yyyyMMddHHmmss.bad, after the one source or else the table.",
    )
    allow_stale_rows: bool = option(
        False, "--allow-stale-rows", "Let the rows of a .bad file undo what was written after their load."
    )

    @property
    def allows_any(self) -> bool:
        return bool(self.max_bad_rows or self.max_bad_ratio)


@dataclass(frozen=True)
class ParallelOptions(Group):
    """Parallelism"""

    num_cores: int | None = option(
        None,
        "--num-cores N",
        "Threads that read and convert. Default: the machine's cores, up to 16.",
        minimum=1,
        maximum=1024,
    )
    connections: int | None = option(
        None,
        "--connections N",
        "COPY connections. Default: chosen from the cores and the size of the load.",
        minimum=1,
        maximum=1024,
    )
    num_readers: int | None = option(
        None, "--num-readers N", "A hint: threads = readers x parsers.", minimum=1
    )
    num_parsers_per_reader: int | None = option(
        None, "--num-parsers-per-reader N", "The other factor of that hint.", minimum=1
    )
    read_sources_concurrently: str | None = option(
        None,
        "--read-sources-concurrently WHEN",
        "A hint: NEVER uses one thread, a number at most that many, ALWAYS and ALLOW the default.",
        form=NUMBER,
    )
    dask_scheduler: str | None = option(
        None, "--dask-scheduler ADDRESS", "Run the load on this Dask cluster."
    )


@dataclass(frozen=True)
class CronOptions(Group):
    """Cron and history"""

    history: bool = option(False, "--history", "Record the load in the database's ybload schema.")
    label: str | None = option(None, "--label TEXT", "A name for the record. Implies --history.")
    sync: bool = option(
        False,
        "--sync",
        "Make the table hold just the sources' rows, reading and writing only what has changed. "
        "Implies --history.",
    )
    full: bool = option(False, "--full", "With --sync, read every source and compare it with the table.")
    max_delete_ratio: float | None = option(
        None,
        "--max-delete-ratio R",
        "With --sync, fail on a net loss of over 1,000 rows that is more than this share of them. "
        "Default: 0.5.",
        kind=float,
        minimum=0,
        maximum=1,
    )
    skip_loaded: bool = option(
        False, "--skip-loaded", "Load only what this table has not received. Implies --history."
    )
    allow_removed_files: bool = option(
        False,
        "--allow-removed-files",
        "With --skip-loaded, carry on although loaded files are gone from a lake, as when old days expire. "
        "With --sync, delete rows even where a write to the sources looks unfinished.",
    )
    allow_equal_files: bool = option(
        False,
        "--allow-equal-files",
        "With --skip-loaded, load new files even if they look like copies of loaded ones.",
    )
    allow_wider_scope: bool = option(
        False,
        "--allow-wider-scope",
        "With --sync, delete rows even if they may have come from files that the source does not name.",
    )
    allow_changed_where: bool = option(
        False,
        "--allow-changed-where",
        "With --skip-loaded, accept a --where that may now admit more rows. Loaded files are not read again.",
    )

    @property
    def recorded(self) -> bool:
        return self.history or self.sync or self.skip_loaded or self.label is not None
