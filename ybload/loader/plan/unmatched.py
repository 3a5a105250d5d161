"""Fields with no column and columns with no field: which of them are fatal, and how to mend them."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.fields import Field
from ybload.loader.plan.target import Target
from ybload.names import name_key
from ybload.sql import shown


@dataclass(frozen=True)
class Unmatched:
    target: Target
    reader: Reader
    fields: Sequence[Field]
    copy_layout: CopyLayout
    matched: Collection[Field]
    ignored: Mapping[str, Field]
    """By column: the fields that match it but cannot be converted."""

    @property
    def spare(self) -> list[Field]:
        """The fields that someone might expect to be loaded."""
        settings = self.target.settings
        if settings.write.write_op == "delete" or settings.columns.only_set_columns:
            return []
        known = {id(each) for each in (*self.matched, *self.copy_layout.fields)}
        return [each for each in self.fields if id(each) not in known and not each.incidental]

    def problems(self, *, refused_already: bool) -> Iterator[MismatchError]:
        target, table, options, spare = (
            self.target,
            self.target.table,
            self.target.settings.columns,
            self.spare,
        )
        if options.ignore_unsupported_schema:
            spare = [each for each in spare if not pa.types.is_nested(plain_type(each.type))]
        # A column whose field has been refused is not reported a second time.
        settled = {*self.copy_layout.columns, *(self.ignored if refused_already else ())}
        empty = [c for c in table.columns if c.name not in settled and not c.generated]
        # A trigger may fill a NOT NULL column, and an update leaves it as it is.
        fills = target.inserts and not table.triggers
        missing = [c.name for c in empty if c.not_null and c.default == "none" and fills]
        missing += [name for name in (*target.keys, *target.update_columns) if name not in settled]
        blank = [c.name for c in empty if c.default != "computed" and c.name not in self.ignored]
        fix = [self._renaming(spare, blank)] if spare and blank else []
        if missing:
            yield MismatchError(
                "No source field found for the following destination columns:",
                [*(f"   {name}" for name in dict.fromkeys(missing)), *self._both_lists(), *fix],
            )
        elif not self.copy_layout.fields and not refused_already:
            yield MismatchError(f"No source field matches a column of {table.name}", self._both_lists() + fix)
        elif fix and target.inserts and not options.allow_unmatched_fields:
            anyway = (
                "To load as it is, with NULL or the default in those columns, give --allow-unmatched-fields."
            )
            yield MismatchError(
                f"Field(s) {', '.join(each.name for each in spare)} match no column, and column(s) "
                f"{', '.join(blank)} would get no value from the source. Is a name different?",
                [*fix, anyway],
            )

    def _both_lists(self) -> list[str]:
        ignored = {id(each) for each in self.ignored.values()}
        return [
            "Source Fields:",
            *(f"   {each.name}" for each in self.fields if id(each) not in ignored),
            "Destination Columns:",
            *(f"   {column.name}" for column in self.target.table.columns),
        ]

    def _renaming(self, spare: list[Field], blank: list[str]) -> str:
        """How to rename the spare fields: in full, only where their names say which column each is for."""
        if self.reader.format == ".bad":
            return "To rename the fields, change the file's #fields: line."
        pairs = _alike([field for field in spare if field.place is not None], blank)
        if len(pairs) < min(len(spare), len(blank)):
            return "To rename the fields, list them all, in the source's order, with --field-defs."
        renamed = {id(field): replace(field, name=column) for field, column in pairs}
        own = (renamed.get(id(field), field) for field in self.fields if field.place is not None)
        # The keys that were marked stay marked.
        marks = [" primary key" * each.key for each in self.target.defs] or [""] * len(self.fields)
        defs = ",".join(
            f"{shown(each.name)} {each.declared or ''}".strip() + mark
            for each, mark in zip(own, marks, strict=False)
        )
        return f"To rename the fields, give: --field-defs {shlex.quote(defs)}"


def _alike(fields: Sequence[Field], columns: Sequence[str]) -> list[tuple[Field, str]]:
    """The pairs of names that resemble each other and no other."""
    # Hundreds of strangers on both sides are another table, not a spelling.
    if len(fields) * len(columns) > 10_000:
        return []
    pairs = [(field, column) for field in fields for column in columns if _resemble(field.name, column)]
    uses = Counter(key for field, column in pairs for key in (id(field), column))
    return [(field, column) for field, column in pairs if uses[id(field)] == uses[column] == 1]


def _resemble(name: str, column: str) -> bool:
    """Whether one name starts or ends the other, or is a slip of the pen for it, with the same numbers."""
    from difflib import SequenceMatcher

    short, long = sorted((name_key(name), name_key(column)), key=len)
    if re.findall(r"\d+", short) != re.findall(r"\d+", long):
        return False
    within = len(short) > 3 and (long.startswith(short) or long.endswith(short))
    return within or SequenceMatcher(None, short, long).ratio() > 0.8
