"""--on-new-field ADD: the columns that the table lacks, and the table as it will be with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ybload.convert.column_type import ColumnType
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.create_table import columns_for
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.plan import group_by_schema
from ybload.loader.plan.selection import column_name
from ybload.loader.plan.target import Target
from ybload.loader.plan.unmatched import Unmatched
from ybload.names import name_key
from ybload.options.settings import Settings
from ybload.postgres.catalog import Column, Table
from ybload.postgres.session import Session
from ybload.sql import clipped

NamedType = Callable[[str], ColumnType]


def with_new_columns(
    session: Session, target: Target, readers: Mapping[int, Reader], named_type: NamedType
) -> Target:
    """Return the target with a column for each field that has none. The table itself is not altered."""
    if not any(_with_new_fields(target, readers, named_type)):
        return target
    # A column's type must suit every source, also one that has the field only in its later rows.
    for reader in readers.values():
        reader.find_all_fields()
    groups = list(_with_new_fields(target, readers, named_type))
    names = dict.fromkeys(field.name for unmatched, _ in groups for field in unmatched.spare)
    _check_table(target.table, list(names))
    holders = [readers[index] for index in sorted(index for _, indexes in groups for index in indexes)]
    added = columns_for(session, holders, names, target.settings)
    if not target.settings.columns.allow_unmatched_fields:
        for unmatched, _ in groups:
            unmatched.refuse_misspelt()
        _refuse_two_spellings(list(added), [unmatched for unmatched, _ in groups], target.settings)
    columns = [_nullable(clipped(name), named_type(sql)) for name, sql in added.items()]
    table = target.table._replace(columns=(*target.table.columns, *columns))
    return replace(target, table=table, new_columns={clipped(name): sql for name, sql in added.items()})


def _with_new_fields(
    target: Target, readers: Mapping[int, Reader], named_type: NamedType
) -> Iterator[tuple[Unmatched, list[int]]]:
    """Yield what is unmatched in each schema that has a new field, with the indexes of its sources."""
    for indexes in group_by_schema(readers):
        # The plan reports a schema that cannot be matched at all.
        with suppress(MismatchError):
            unmatched = FieldMapping(target, readers[indexes[0]], named_type).unmatched
            # A source that shares no field with the table is meant for another one.
            if unmatched.spare and (unmatched.loads_a_field or not target.table.columns):
                yield unmatched, indexes


def _check_table(table: Table, fields: Sequence[str]) -> None:
    obstacles = {
        "it is a view, or has a foreign table among its parts": table.kind == "v" or table.has_foreign,
        "only its owner may": "OWNER" not in table.privileges,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise MismatchError(
                f"--on-new-field ADD cannot add a column to {table.name} for {', '.join(fields)}: {obstacle}"
            )


def _refuse_two_spellings(names: Sequence[str], schemas: Sequence[Unmatched], settings: Settings) -> None:
    """Loaded one after the other, such sources would share a column. A source with both names means two."""
    first_names: dict[str, str] = {}
    for name in names:
        first = first_names.setdefault(name_key(name), name)
        together = (
            {first, name} <= {column_name(field.name, settings) for field in schema.spare}
            for schema in schemas
        )
        if first != name and not any(together):
            raise MismatchError(
                f"The new fields {first} and {name}, of different sources, would become two columns",
                ["Add the one column yourself, or give --allow-unmatched-fields to add both."],
            )


def _nullable(name: str, column_type: ColumnType) -> Column:
    return Column(
        name=name,
        type=column_type,
        not_null=False,
        default="none",
        generated=False,
        always_identity=False,
        collation=None,
        sequence=None,
        may_default=True,
        privileges=frozenset({"INSERT", "UPDATE", "SELECT"}),
    )
