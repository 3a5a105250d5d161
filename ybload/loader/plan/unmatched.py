"""Fields with no column and columns with no field: which of them are fatal, and how to fix them."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.fields import Field, listing
from ybload.loader.plan.target import Target
from ybload.names import name_key
from ybload.sql import shown


class Unmatched(NamedTuple):
    target: Target
    reader: Reader
    fields: Sequence[Field]
    copy_layout: CopyLayout
    matched: Collection[Field]
    ignored: Mapping[str, Field]
    """The fields that cannot be converted, by the column that they match."""

    @property
    def spare(self) -> list[Field]:
        """The fields that someone might expect to be loaded."""
        if self.target.deletes or self.target.settings.columns.only_set_columns:
            return []
        known = {id(field) for field in (*self.matched, *self.copy_layout.fields)}
        return [field for field in self.fields if id(field) not in known and not field.incidental]

    @property
    def loads_a_field(self) -> bool:
        """Provenance fills its columns from any source, so it is no sign that this one is meant."""
        return any(column.for_sql or not column.field.provenance for column in self.copy_layout.copy_columns)

    def problems(self, *, refused_already: bool) -> Iterator[MismatchError]:
        target, table, options = self.target, self.target.table, self.target.settings.columns
        spare = self.spare
        if options.ignore_unsupported_schema:
            spare = [field for field in spare if not pa.types.is_nested(plain_type(field.type))]
        # A column whose field has been refused is not reported a second time.
        settled = {*self.copy_layout.columns, *(self.ignored if refused_already else ())}
        empty = [column for column in table.columns if column.name not in settled and not column.generated]
        # A trigger may fill a NOT NULL column, and an update leaves it as it is.
        fills = target.inserts and not table.triggers
        missing = [column.name for column in empty if column.not_null and column.default == "none" and fills]
        named = filter(None, (*target.keys, target.version, *target.update_columns))
        missing += [name for name in named if name not in settled]
        blank = [column.name for column in empty if column.default != "computed"]
        blank = [name for name in blank if name not in self.ignored]
        fix = [self._renaming(spare, blank)] if spare and blank else []
        if target.settings.cron.sync and {*missing} & {*target.keys}:
            fix.append("--sync matches rows on the primary key, or on the columns of --key-field-names.")
        if missing:
            yield MismatchError(
                "No source field found for the following destination columns:",
                [*(f"   {name}" for name in dict.fromkeys(missing)), *self._both_lists(), *fix],
            )
        elif not self.loads_a_field and not refused_already:
            yield MismatchError(f"No source field matches a column of {table.name}", self._both_lists() + fix)
        elif options.on_new_field == "ERROR" and spare:
            yield MismatchError(
                f"The table has no column for these fields: {', '.join(field.name for field in spare)}",
                [*fix, "To add the columns, give --on-new-field ADD."],
            )
        elif fix and target.inserts and not options.allow_unmatched_fields:
            anyway = (
                "To load as it is, with NULL or the default in those columns, give --allow-unmatched-fields."
            )
            yield MismatchError(
                f"Field(s) {', '.join(field.name for field in spare)} match no column, and column(s) "
                f"{', '.join(blank)} would get no value from the source. Is a name different?",
                [*fix, anyway],
            )

    def refuse_misspelt(self) -> None:
        """Raise if a field that would get a new column resembles a column that no field fills."""
        settled, spare = {*self.copy_layout.columns, *self.ignored}, self.spare
        columns = self.target.table.columns
        empty = [column.name for column in columns if column.name not in settled and not column.generated]
        if pairs := [(field, name) for field in spare for name in empty if _resemble(field.name, name)]:
            fields = {field.name: field for field, _ in pairs}
            names = list(dict.fromkeys(name for _, name in pairs))
            raise MismatchError(
                f"New field(s) {', '.join(fields)} of {self.reader.source.name} resemble column(s) "
                f"{', '.join(names)}, which no field fills. Is a name different?",
                [
                    self._renaming(list(fields.values()), names),
                    "To add them as further columns, give --allow-unmatched-fields.",
                ],
            )

    def _both_lists(self) -> list[str]:
        ignored = {id(field) for field in self.ignored.values()}
        fields = listing("Source Fields:", (field.name for field in self.fields if id(field) not in ignored))
        return fields + listing("Destination Columns:", self.target.table.column_names)

    def _renaming(self, spare: list[Field], blank: list[str]) -> str:
        """Say how to rename the spare fields. The option is written out only if the names pair up."""
        if self.reader.format == ".bad":
            return "To rename the fields, change the file's #fields: line."
        if self.target.settings.columns.columns:
            return (
                "To rename the fields, list them all with --field-defs, and use the new names in --columns."
            )
        pairs = _alike([field for field in spare if field.place is not None], blank)
        if len(pairs) < min(len(spare), len(blank)):
            return "To rename the fields, list them all, in the source's order, with --field-defs."
        renamed = {id(field): field._replace(name=column) for field, column in pairs}
        own = (renamed.get(id(field), field) for field in self.fields if field.place is not None)
        # The keys that were marked stay marked.
        marks = [" primary key" * field.key for field in self.target.defs] or [""] * len(self.fields)
        defs = ",".join(
            f"{shown(field.name)} {field.declared or ''}".strip() + mark
            for field, mark in zip(own, marks, strict=False)
        )
        return f"To rename the fields, give: --field-defs {shlex.quote(defs)}"


def _alike(fields: Sequence[Field], columns: Sequence[str]) -> list[tuple[Field, str]]:
    """The pairs of names that resemble each other and no other."""
    # Hundreds of unmatched names on both sides mean the wrong table, not a typo.
    if len(fields) * len(columns) > 10_000:
        return []
    pairs = [(field, column) for field in fields for column in columns if _resemble(field.name, column)]
    uses = Counter(key for field, column in pairs for key in (id(field), column))
    return [(field, column) for field, column in pairs if uses[id(field)] == uses[column] == 1]


def _resemble(name: str, column: str) -> bool:
    """Whether one name starts or ends the other, or is a typo for it, with the same numbers."""
    from difflib import SequenceMatcher

    short, long = sorted((name_key(name), name_key(column)), key=len)
    if re.findall(r"\d+", short) != re.findall(r"\d+", long):
        return False
    within = len(short) > 3 and (long.startswith(short) or long.endswith(short))
    return within or SequenceMatcher(None, short, long).ratio() > 0.8
