"""All the options of one load, and the combinations that make no sense."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ybload.errors import UsageError
from ybload.options.declare import Groups, refuse_first
from ybload.options.load import (
    BadRowOptions,
    ColumnOptions,
    CronOptions,
    LineOptions,
    ParallelOptions,
    RowOptions,
    SourceOptions,
    ValueOptions,
    WriteOptions,
)
from ybload.options.shared import ConnectionOptions, DialectOptions, LogOptions, StoreOptions


@dataclass(frozen=True)
class Settings(Groups):
    connection: ConnectionOptions
    write: WriteOptions
    source: SourceOptions
    rows: RowOptions
    columns: ColumnOptions
    values: ValueOptions
    bad_rows: BadRowOptions
    dialect: DialectOptions
    lines: LineOptions
    store: StoreOptions
    parallel: ParallelOptions
    cron: CronOptions
    log: LogOptions

    def __hash__(self) -> int:
        """Caches are asked for each of thousands of files, and hashing every option would add up."""
        return hash(self.write.table)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        settings = super().of(values)
        if handler := settings.write.duplicate_handler:
            settings = replace(
                settings, write=replace(settings.write, duplicate_handler=_normalized(handler))
            )
        settings._refuse_conflicts()
        if settings.write.verify:
            settings._refuse_with_verify()
            # Like a dry run, it locks, records and commits nothing. It always compares as a sync would.
            write, cron = replace(settings.write, dryrun=True), replace(settings.cron, sync=False)
            settings = replace(settings, write=write, cron=cron)
        return settings

    def _refuse_with_verify(self) -> None:
        write = self.write
        changes = {
            "--create-table": write.create_table,
            "--create-partitions": write.create_partitions,
            "--on-new-field ADD": self.columns.on_new_field == "ADD",
            "--truncate-before-insert": write.truncate_before_insert,
            "--before-sql or --after-sql": write.before_sql or write.after_sql,
            "stepwise commits": write.stepwise,
            "--history or --label": self.cron.history or self.cron.label is not None,
            "--dryrun": write.dryrun,
        }
        parts = {
            f"--write-op {write.write_op}": write.write_op in ("update", "delete"),
            "--only-rows or --limit": self.source.only_rows or self.rows.limit is not None,
            "--skip-loaded": self.cron.skip_loaded,
            "--delete-when": write.delete_when,
        }
        for options, why in ((changes, "it changes nothing"), (parts, "it compares all the rows")):
            refuse_first({f"--verify cannot be used with {name}: {why}": on for name, on in options.items()})

    def _refuse_conflicts(self) -> None:
        write = self.write
        replaces = write.truncate_before_insert
        deletes, versioned = write.delete_when is not None, write.version_field is not None
        ordered = write.duplicate_handler not in (None, "none", "random")
        sync = self.cron.sync
        against_sync = {
            "--skip-loaded: it reads only what is new by itself": self.cron.skip_loaded,
            "--truncate-before-insert: it deletes by itself what the sources lack": replaces,
            "--delete-when or --version-field: it takes the sources for rows, not changes": deletes
            or versioned,
            "--write-op: it inserts, updates and deletes as needed": write.write_op != "insert",
            "update_columns or update_condition: it stores the rows whole": (
                write.update_columns or write.update_condition
            ),
            "stepwise commits: readers must see all of it or none": write.stepwise,
            "--only-rows or --limit: it would delete the other rows": (
                self.source.only_rows or self.rows.limit is not None
            ),
        }
        conflicts = {
            **{
                f"--sync cannot be used with {option}": sync and given
                for option, given in against_sync.items()
            },
            "--full needs --sync": self.cron.full and not sync,
            "--max-delete-ratio needs --sync": self.cron.max_delete_ratio is not None and not sync,
            "--allow-wider-scope needs --sync": self.cron.allow_wider_scope and not sync,
            "--allow-removed-files needs --skip-loaded or --sync": (
                self.cron.allow_removed_files and not (self.cron.skip_loaded or sync)
            ),
            "--limit cannot be used with --skip-loaded": self.rows.limit is not None
            and self.cron.skip_loaded,
            "--allow-equal-files needs --skip-loaded": self.cron.allow_equal_files
            and not self.cron.skip_loaded,
            "--allow-changed-where needs --skip-loaded": self.cron.allow_changed_where
            and not self.cron.skip_loaded,
            "--snapshot cannot be used with --plain-files, which reads no table's metadata": (
                self.source.snapshot is not None and self.source.plain_files
            ),
            "--decimal-comma cannot be used with --decimal-point": (
                self.values.decimal_comma and self.values.decimal_point
            ),
            "--truncate-before-insert cannot be used with --skip-loaded: it would remove the rows of the "
            "skipped files": replaces and self.cron.skip_loaded,
            "--truncate-before-insert cannot be used with stepwise commits: a failure would lose the old "
            "rows": replaces and write.stepwise,
            f"--truncate-before-insert leaves no row to {write.write_op}": (
                replaces and write.write_op in ("update", "delete")
            ),
            "--allow-empty needs --sync, --truncate-before-insert or --before-sql": (
                write.allow_empty and not (sync or replaces or write.before_sql)
            ),
            "--key-field-names needs --sync, --write-op, --duplicate-handler or --create-table: "
            "a plain insert has no key": (
                write.key_field_names and not (write.verify or write.keyed or sync or write.create_table)
            ),
            "--duplicate-handler must see all the rows at once, so it cannot be used with stepwise commits": (
                write.stepwise and (ordered or (write.keyed and write.write_op == "insert"))
            ),
            "--delete-when needs --write-op upsert": deletes and write.write_op != "upsert",
            "--version-field needs --write-op upsert or update": (
                versioned and write.write_op not in ("upsert", "update")
            ),
            "--version-field cannot be used with --duplicate-handler: each decides which row wins": (
                versioned and write.duplicate_handler not in (None, "none")
            ),
            "--version-field with --delete-when cannot be used with stepwise commits: a deleted key leaves "
            "no version behind, so an older row in a later step would bring it back": (
                versioned and deletes and write.stepwise
            ),
            "--write-op delete stores no row, so it takes neither --on-new-field nor --create-partitions": (
                write.write_op == "delete"
                and (self.columns.on_new_field != "IGNORE" or write.create_partitions)
            ),
            f"--create-table makes an empty table, which has no row to {write.write_op}": (
                write.create_table and write.write_op in ("update", "delete")
            ),
        }
        refuse_first(conflicts)


def _normalized(handler: str) -> str:
    words = handler.lower().split()
    if words in (["none"], ["random"]):
        return words[0]
    if words[:2] == ["order", "by"] and words[2:]:
        return "order by " + handler.split(None, 2)[2]
    raise UsageError(f"--duplicate-handler takes none, random or 'order by ...', not {handler!r}")
