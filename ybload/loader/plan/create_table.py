"""--create-table: a table made to fit the sources."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from ybload.convert.text.from_bytes import strings_of
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.column_types import merged_columns
from ybload.loader.plan.fields import Field, fields_of
from ybload.loader.plan.restored_types import usable_types
from ybload.loader.plan.selection import (
    column_name,
    listed_names,
    match_fields,
    refuse_unknown_names,
    select_fields,
)
from ybload.loader.plan.target import field_defs, named_keys
from ybload.names import match_names, match_sql_names, refuse_name_clashes
from ybload.options.field_defs import parse_set
from ybload.options.settings import Settings
from ybload.postgres import catalog
from ybload.postgres.errors import blame_option
from ybload.postgres.session import Session
from ybload.sql import clipped, literal, names_in, quote, quote_all, table_name
from ybload.storage.source import Source


def create_table(
    session: Session, readers: Sequence[Reader], sources: Sequence[Source], settings: Settings
) -> tuple[catalog.Table, str]:
    """Create the table in the session's transaction. Return it, and the statement that made it."""
    name = table_name(settings.write.table)
    # A declared type goes into the statement as it is written, so it is checked first.
    catalog.named_types(session, (field.type for field in field_defs(settings) if field.type))
    statement = create_statement(name, new_columns(session, readers, sources, settings), settings)
    session.run(statement)
    return catalog.read_table(session, session.value(f"SELECT {literal(name)}::regclass::oid")), statement


def new_columns(
    session: Session | None, readers: Sequence[Reader], sources: Sequence[Source], settings: Settings
) -> dict[str, str]:
    """Return each column's name and SQL type. Without a session, those that --set makes are left out.

    Directories get a type that suits all the `sources`, even those that --where leaves unopened.
    """
    postgis = catalog.postgis_prefix(session) if session else None
    expressions, listed = parse_set(settings.columns.set), listed_names(settings)
    words = set().union(*map(names_in, expressions.values()))
    schemas = _distinct_schemas(session, readers, sources, settings, words)
    refuse_unknown_names(schemas, settings)
    columns = _merged([_for_columns(fields, settings) for fields in schemas], settings, postgis)
    if not columns:
        raise MismatchError("The sources have no fields to make a table from")
    if listed:
        names = list(columns)
        claims = match_names([column_name(name, settings) for name in listed], names)
        columns = {name: columns[name] for name in sorted(names, key=lambda name: claims.get(name, []))}
    if not (session and expressions):
        return columns
    names, wanted = list(columns), [column_name(name, settings) for name in expressions]
    replaced = {name: names[claimed[0]] for name, claimed in match_sql_names(names, wanted).items()}
    filled = set(columns) - set(replaced.values())
    typed = all(reader.typed for reader in readers)

    def as_operand(field: Field) -> Field:
        """Text has the type of the column that it fills, if it fills one."""
        is_text = not field.provenance and (field.place is None or not typed)
        fills = field.chosen and match_fields([field], filled, settings)
        return field._replace(type=pa.string() if is_text and not fills else field.type, original=None)

    named = [
        [(word, as_operand(fields[claimed[0]])) for word, claimed in claims.items()]
        for fields in schemas
        if (claims := match_sql_names([field.name for field in fields], words))
    ]
    types = _types_of(session, list(expressions.values()), _merged(named, settings, postgis))
    return columns | {replaced.get(name, name): sql for name, sql in zip(wanted, types, strict=True)}


def columns_for(
    session: Session, readers: Sequence[Reader], names: Collection[str], settings: Settings
) -> dict[str, str]:
    """Return the name and SQL type of the columns that a new table would have for just these fields."""
    schemas = _distinct_schemas(session, readers, [reader.source for reader in readers], settings, set())
    named = [_for_columns([field for field in fields if field.name in names], settings) for fields in schemas]
    return _merged(named, settings, catalog.postgis_prefix(session))


def _distinct_schemas(
    session: Session | None,
    readers: Sequence[Reader],
    sources: Sequence[Source],
    settings: Settings,
    words: set[str],
) -> list[list[Field]]:
    """The fields of each distinct schema, with the types that a new table should be made from."""
    defs, of_directories = field_defs(settings), partition_types(sources)
    found: dict[object, tuple[pa.Schema, list[Field]]] = {}
    for reader in readers:
        schema = reader.inferred_schema()
        originals = reader.original_types()
        key = (id(schema), tuple(key for key, _ in reader.source.partitions), *originals.items())
        if schema and key not in found:
            usable = (
                dict(zip(originals, usable_types(session, [*originals.values()]), strict=True))
                if session
                else {}
            )
            fields = [
                field._replace(type=of_directories[field.name])
                if field.place is None
                else field._replace(original=usable.get(field.place))
                for field in fields_of(reader, schema, defs)
                if not field.name.startswith("__index_level_")
            ]
            # Holding the schema keeps its id from being given to another.
            found[key] = schema, select_fields(reader, fields, settings, words)
    return [fields for _, fields in found.values()]


def _for_columns(fields: Sequence[Field], settings: Settings) -> list[tuple[str, Field]]:
    """The fields that get a column, each with its name."""
    listed = listed_names(settings)
    named = [
        (column_name(field.name, settings), field)
        for field in fields
        if (match_names([field.name], listed) if field.provenance else field.chosen)
    ]
    if settings.columns.snake_case:
        refuse_name_clashes("--snake-case", [(field.name, name) for name, field in named])
    return named


def _merged(
    schemas: Sequence[Sequence[tuple[str, Field]]], settings: Settings, postgis: str | None
) -> dict[str, str]:
    """The SQL type of each name, which suits its field in every schema."""
    if not any(schemas):
        return {}
    arrow = (pa.schema([(name, field.type) for name, field in named]) for named in schemas)
    declared = {name: field.declared for named in schemas for name, field in named if field.declared}
    merged = dict(merged_columns(arrow, postgis))
    # A field whose name is no column's has joined one that differs from it in case.
    folded = {name.lower(): name for name in merged}
    originals: dict[str, set[str | None]] = {}
    for named in schemas:
        for name, field in named:
            originals.setdefault(name if name in merged else folded[name.lower()], set()).add(field.original)
    merged |= {name: sql for name, found in originals.items() if len(found) == 1 and (sql := found.pop())}
    return merged | (declared if settings.columns.field_defs else {})


def _types_of(session: Session, expressions: Sequence[str], operands: Mapping[str, str]) -> Sequence[str]:
    nulls = ", ".join(f"NULL::{sql} AS {quote(word)}" for word, sql in operands.items())
    results = ", ".join(f"({expression}\n)" for expression in expressions)
    with blame_option("--set"):
        found = session.types_of(f"SELECT {results} FROM (SELECT {nulls}) ybload$source WHERE false")
    return session.rows("SELECT " + ", ".join(f"format_type({oid}, {typmod})" for oid, typmod in found))[0]


def create_statement(table: str, columns: Mapping[str, str], settings: Settings) -> str:
    lines = [f"{quote(name)} {sql_type}" for name, sql_type in columns.items()]
    keys = [column_name(key, settings) for key in named_keys(settings)]
    claims = match_names(keys, map(clipped, columns))
    if keys and len(claims) == len(keys):
        lines.append(f"PRIMARY KEY ({quote_all(sorted(claims, key=claims.__getitem__))})")
    return f"CREATE TABLE {table} (\n" + ",\n".join(f"    {line}" for line in lines) + "\n)"


def partition_types(sources: Sequence[Source]) -> dict[str, pa.DataType]:
    values: dict[str, set[str | None]] = {}
    for source in sources:
        for key, value in source.partitions:
            values.setdefault(key, set()).add(value)
    return {key: _lossless_type(strings_of(texts)) for key, texts in values.items()}


def _lossless_type(texts: pa.Array) -> pa.DataType:
    for candidate in (pa.int64(), pa.date32()) if texts.null_count < len(texts) else ():
        with suppress(pa.ArrowInvalid):
            if texts.cast(candidate).cast(pa.string()).equals(texts):
                return candidate
    return pa.string()
