"""Matching one schema's fields to the table's columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from ybload.arrow.layouts import plain_type
from ybload.convert.choose import TEXTUAL
from ybload.convert.column_type import ColumnType
from ybload.convert.notation import with_notation
from ybload.convert.result import FIELD, Unconvertible
from ybload.errors import MismatchError
from ybload.formats.reader import FieldUse, Reader
from ybload.loader.plan.casts import INTEGERS, cast_like_insert, through_text
from ybload.loader.plan.column_types import sql_type
from ybload.loader.plan.conditions import conditions_over, deletion_over
from ybload.loader.plan.copy_layout import NULL_KEY, NULL_VERSION, CopyColumn, CopyLayout, raw_name
from ybload.loader.plan.fields import FOR_SQL, Field, fields_of
from ybload.loader.plan.selection import match_fields, select_fields
from ybload.loader.plan.spatial_columns import type_in_sql, type_name
from ybload.loader.plan.target import Target
from ybload.loader.plan.unmatched import Unmatched
from ybload.names import PROVENANCE, are_placeholders, match_names, match_sql_names
from ybload.postgres.catalog import Column
from ybload.sql import names_in, quote, shown

# Without quotes these are values of SQL's own, whatever fields there are.
_SQL_VALUES = {
    "user", "current_user", "session_user", "system_user", "current_role", "current_schema",
    "current_catalog", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp",
}  # fmt: skip
_OWN_TEXT_FORM = {"json", "jsonb", "bytea", "array", "vector"}


def fillable(columns: tuple[Column, ...], partition_keys: Sequence[str], serials: bool = True) -> list[str]:
    """Return the columns that a source's own fields are expected to fill."""
    names = [column.name for column in columns if not column.generated and (serials or not column.sequence)]
    from_path = match_names(partition_keys, names)
    return [name for name in names if name not in from_path]


class FieldMapping:
    """Works out the COPY layout for one schema, and collects its problems and warnings."""

    def __init__(self, target: Target, reader: Reader, named_type: Callable[[str], ColumnType]) -> None:
        self.problems: list[MismatchError] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._target, self._reader, self._named_type = target, reader, named_type
        self._options = target.settings.columns
        self._table = target.table
        keys = [key for key, _ in reader.source.partitions]
        with_provenance = fillable(self._table.columns, keys, not self._options.skip_serials)
        columns = [name for name in with_provenance if name.casefold() not in PROVENANCE]
        unset = [name for name in columns if name not in target.expressions]
        self._set_words = set().union(*map(names_in, target.expressions.values()))
        words = self._set_words.union(*map(names_in, target.where), names_in(target.delete_when or ""))
        by_position = []
        if self._by_position(words):
            by_position = [columns, unset, with_provenance, fillable(self._table.columns, ())]
        asked = [*self._table.column_names, *words, *target.ranked_by]
        fields = fields_of(reader, reader.schema, target.defs, by_position)
        self.fields = select_fields(reader, fields, target.settings, asked)
        if by_position and reader.named and not target.defs:
            names = ", ".join(field.name for field in self.fields if field.place is not None)
            self.notes.append(f"Fields with placeholder names go by position, to columns {names}")
        self._ignored: dict[str, Field] = {}
        self._matched = self._match()
        self._operands = self._named_in(words)
        self._direct = self._direct_columns()
        self._ranking = self._named_in(target.ranked_by - {*self._direct, *target.expressions})
        self.copy_layout = self._copy_layout()
        self._check_unmatched()
        self._check_sql_names()

    def destination(self, field: Field) -> str:
        """Say where a field goes, for --describe."""
        for name, copy_column in self._direct.items():
            if copy_column.field is field:
                return f"{name} {self._table.column(name).type.sql}"
        return (
            "used in SQL"
            if any(field.name == used.own_name for used in self.copy_layout.fields)
            else "not loaded"
        )

    def _by_position(self, words: set[str]) -> bool:
        """Placeholder names are names like any other once a column has one, or the user's SQL uses one."""
        names = self._reader.schema.names
        if not self._reader.named:
            return True
        return are_placeholders(names) and not (
            match_names(names, self._table.column_names)
            or match_sql_names(names, words | self._target.ranked_by)
        )

    def _match(self) -> dict[str, Field]:
        fields = [field for field in self.fields if field.chosen]
        claims = match_fields(fields, self._table.column_names, self._target.settings)
        uses = Counter(index for claimed in claims.values() for index in claimed)
        for column, claimed in claims.items():
            names = " and ".join(fields[index].name for index in claimed)
            if len(claimed) > 1:
                self._refuse(f"Fields {names} all match column {column}", "Rename them with --field-defs.")
            elif uses[claimed[0]] > 1:
                self._refuse(
                    f"Field {names} matches column {column} and another that differs only in case "
                    "or word separators",
                    "Give its exact name, in double quotes, with --field-defs.",
                )
        return {column: fields[claimed[0]] for column, claimed in claims.items()}

    def _named_in(self, words: set[str]) -> dict[str, Field]:
        names = {field.name for field in self.fields}
        fields = [field for field in self.fields if field.name + FOR_SQL not in names]
        claims = match_sql_names([field.own_name for field in fields], sorted(words))
        return {word: fields[claimed[0]] for word, claimed in claims.items() if len(claimed) == 1}

    def _direct_columns(self) -> dict[str, CopyColumn]:
        target, copy_columns = self._target, {}
        needed = target.deciding
        only_needed = target.deletes or self._options.only_set_columns
        for name, field in self._matched.items():
            column = self._table.column(name)
            if name in target.expressions or (only_needed and name not in needed):
                continue
            if column.generated and name not in target.keys:
                self.notes.append(f"Field {field.name} is left out: column {name} is generated")
            elif copy_column := self._copy_column(name, field, self._first_type(field, column)):
                copy_column.sequenced = bool(column.sequence) and copy_column.type.kind in INTEGERS
                if name in target.keys:
                    copy_column.null_reason = NULL_KEY
                elif name == target.version:
                    copy_column.null_reason = NULL_VERSION
                elif column.not_null and not self._table.triggers:
                    copy_column.null_reason = "the column is NOT NULL"
                copy_columns[name] = copy_column
        return copy_columns

    def _first_type(self, field: Field, column: Column) -> ColumnType:
        """The type that a field is read as: the column's, unless another is declared for it."""
        values = with_notation(self._target.rules.values, field.notation)
        if column.type.kind == "money" and values.decimal_comma and not field.declared:
            # The server would read the text by its own locale.
            return self._named_type("numeric")
        remembered_for_sql = not self._target.defs and field in self._operands.values()
        if field.declared is None or remembered_for_sql:
            return column.type
        declared = self._named_type(field.declared)
        if self._reader.typed and declared == self._natural_type(field):
            return column.type
        plain_text = declared.kind in ("text", "varchar") and declared.typmod < 0
        same = (declared.kind, declared.typmod) == (column.type.kind, column.type.typmod)
        return column.type if plain_text or (same and declared.kind not in ("array", "other")) else declared

    def _own_type(self, field: Field) -> ColumnType:
        """The type under which SQL expressions see a field."""
        if field.declared:
            return self._named_type(field.declared)
        if field.provenance or (self._reader.typed and field.place is not None):
            return self._natural_type(field)
        types = self._direct_types(field)
        if self._options.only_set_columns:
            # To gpload's MAPPING, a field with no type has that of the column with its name.
            types = [self._table.column(name).type for name, match in self._matched.items() if match is field]
        return next((known for known in types if known.kind != "other"), None) or self._named_type("text")

    def _direct_types(self, field: Field) -> list[ColumnType]:
        return [column.type for column in self._direct.values() if column.field is field]

    def _natural_type(self, field: Field) -> ColumnType:
        return self._named_type(type_in_sql(field.type, self._table.postgis) or sql_type(field.type))

    def _column_for_sql(self, name: str, field: Field) -> CopyColumn | None:
        own = self._own_type(field)
        kinds = {column_type.kind for column_type in (own, *self._direct_types(field))}
        own_text_form = kinds & _OWN_TEXT_FORM or isinstance(field.type, pa.OpaqueType)
        # Where no one text means the same to both types, a `.bad` file must hold the field twice.
        if not field.chosen or (self._reader.typed and len(kinds) > 1 and own_text_form):
            field = field._replace(name=field.name + FOR_SQL)
        return self._copy_column(name, field, own, for_sql=True)

    def _copy_column(
        self, name: str, field: Field, column_type: ColumnType, *, for_sql: bool = False
    ) -> CopyColumn | None:
        if field.place is not None and (cause := self._reader.unreadable.get(field.place)):
            self._ignored[name] = field
            if self._options.ignore_unsupported_types:
                self.warnings.append(f"Field {field.name} is not loaded (--ignore-unsupported-types)")
            else:
                self._refuse(
                    f"Field {field.name} of {self._reader.source.name} cannot be loaded: {cause}",
                    "To load the other fields without it, give --ignore-unsupported-types.",
                )
            return None
        rules = replace(self._target.rules, values=with_notation(self._target.rules.values, field.notation))
        rules = replace(rules, nested_as_text=rules.nested_as_text or for_sql)
        rules = replace(rules, allow_unmatched=self._options.allow_unmatched_fields)
        copy_column = CopyColumn(name, field, column_type, rules, for_sql=for_sql)
        try:
            copy_column.conversion  # noqa: B018
            if field.place is not None:
                self._reader.check_use(field.place, FieldUse(column_type, rules))
        except Unconvertible as error:
            why = str(error).replace(FIELD, shown(field.own_name))
            nested = pa.types.is_nested(plain_type(field.type)) or field.place in self._reader.nested
            flag = "--ignore-unsupported-schema" if nested else "--ignore-unsupported-types"
            self._ignored[name] = field
            if self._options.ignore_unsupported_schema if nested else self._options.ignore_unsupported_types:
                self.warnings.append(f"Field {field.name} is not loaded ({flag})")
            elif nested and field.place is not None:
                as_text = "--serialize-nested-as-json to load JSON into a text column, or "
                self._refuse(
                    f"{self._reader.format} Error: Nested structure not supported, at field: ",
                    *self._reader.describe_field(field.place),
                    f"Column {name} is {column_type.sql}: {why}.",
                    f"Give {as_text * (column_type.kind in TEXTUAL)}{flag} to leave it out.",
                )
            else:
                self._refuse(
                    f"Field {field.name} ({type_name(field.type)}) cannot load into column {name} "
                    f"({column_type.sql}): {why}",
                    f"Compute the column with --set, or give {flag} to leave the field out.",
                )
            return None
        if spare := ", ".join(f"{field.name}.{member}" for member in copy_column.conversion.spare_members):
            self.warnings.append(
                f"Column {name} has no attribute for these members, so they were not loaded: {spare}"
            )
        return copy_column

    def _copy_layout(self) -> CopyLayout:
        target, table = self._target, self._table
        named = (self._operands | self._ranking).items()
        operands = {name: column for name, field in named if (column := self._column_for_sql(name, field))}
        staged_names = self._set_words | self._ranking.keys()
        for_sql = {name: column for name, column in operands.items() if name in staged_names}
        copy_columns = [*self._direct.values(), *for_sql.values()]
        copy_columns.sort(key=lambda column: not column.conversion.fixed_width)
        number = {id(column): index for index, column in enumerate(copy_columns)}

        def value(column: CopyColumn, wanted: ColumnType) -> str:
            raw = raw_name(number[id(column)])
            if column.conversion.parsed_by_server:
                raw += f"::{column.type.input_sql}"
            cast = cast_like_insert if target.settings.values.like_gpload else through_text
            return raw if column.type == wanted else cast(raw, column.type, wanted)

        aliases = {name: value(column, column.type) for name, column in for_sql.items()}
        carried = {name: column.type.sql for name, column in for_sql.items() if name in self._ranking}
        values = {name: value(column, table.column(name).type) for name, column in self._direct.items()}
        values |= {name: aliases[name] for name in carried}
        for name, expression in target.expressions.items():
            # A blank source has no rows to compute, and none of the fields that the SQL may name.
            values[name] = (
                f"NULL::{table.column(name).type.sql}" if self._reader.blank else f"({expression}\n)"
            )
        needs_sql = not {*values.values()} <= {*map(raw_name, range(len(copy_columns)))}
        # COPY is refused under row-level security and into views, and ignores rules. Rows that refer
        # to each other must arrive in one statement.
        needs_insert = table.row_security or table.kind == "v" or table.rules or table.self_referencing
        deletion = deletion_over(target, operands)
        staged = needs_sql or (needs_insert and not target.keys) or deletion is not None
        own_types = {id(column.field): column.type.sql for column in operands.values()}
        used = {id(column.field): column.field for column in (*copy_columns, *operands.values())}.values()
        fields = sorted(used, key=lambda field: (field.place is None, field.place or 0, field.name))
        return CopyLayout(
            fields=fields,
            types=tuple(own_types.get(id(field), field.declared) for field in fields),
            copy_columns=copy_columns,
            columns=[*self._direct, *target.expressions],
            computed=values if staged else {},
            aliases=aliases,
            carried=carried,
            conditions=conditions_over(target, operands),
            deletion=deletion,
            blanked=self._blanked(copy_columns) if deletion else (),
            positioned=staged or bool(target.keys),
        )

    def _blanked(self, copy_columns: list[CopyColumn]) -> set[int]:
        """The indexes of the COPY columns whose fields play no part in a row's key or rank."""
        deciding = self._target.deciding
        words = set(self._ranking).union(
            *(names_in(sql) for name, sql in self._target.expressions.items() if name in deciding)
        )
        needed = [
            column.field for column in copy_columns if column.name in (words if column.for_sql else deciding)
        ]
        return {number for number, column in enumerate(copy_columns) if column.field not in needed}

    def _check_unmatched(self) -> None:
        self.unmatched = unmatched = Unmatched(
            self._target, self._reader, self.fields, self.copy_layout, self._matched.values(), self._ignored
        )
        if names := ", ".join(field.name for field in unmatched.spare):
            self.warnings.append(
                f"The table has no column for these fields, so they were not loaded: {names}"
            )
        self.problems += unmatched.problems(refused_already=bool(self.problems))

    def _check_sql_names(self) -> None:
        target = self._target
        for sql in (
            *target.expressions.values(),
            *target.where,
            target.ranking or "",
            target.delete_when or "",
        ):
            for word in self._named_in(names_in(sql) & _SQL_VALUES):
                if quote(word) not in sql:
                    self._refuse(
                        f"In {sql!r}, {word} means SQL's own value and not the field of that name",
                        f"Write {quote(word)} for the field.",
                    )
        for word, field in self._ranking.items():
            untyped = not field.declared and (field.place is None or not self._reader.typed)
            if untyped and not re.search(rf'{re.escape(word)}"?\s*::', target.ranking or "", re.I):
                self.warnings.append(
                    f"--duplicate-handler orders field {field.name} as text, in which 9 is greater than 10. "
                    f"Say what it is with a cast, such as {word}::bigint or {word}::text"
                )

    def _refuse(self, message: str, *details: str) -> None:
        self.problems.append(MismatchError(message, details))
