"""--create-table: a table made to fit the sources."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.column_types import merged_columns
from ybload.loader.plan.fields import fields_of
from ybload.loader.plan.target import field_defs, named_keys
from ybload.names import match_names, match_sql_names
from ybload.options.field_defs import parse_set
from ybload.options.settings import Settings
from ybload.postgres import catalog
from ybload.postgres.errors import blame_option
from ybload.postgres.session import Session
from ybload.sql import clipped, literal, names_in, quote, quote_all, table_name


def create_table(
    session: Session, readers: Sequence[Reader], settings: Settings
) -> tuple[catalog.Table, str]:
    """Create the table in the session's transaction. Return it, and the statement that made it."""
    name = table_name(settings.write.table)
    # A declared type goes into the statement as it is written, so it is checked first.
    catalog.named_types(session, (field.type for field in field_defs(settings) if field.type))
    columns = new_columns(readers, settings, catalog.postgis_prefix(session))
    columns = with_computed(session, columns, settings, readers)
    statement = create_statement(name, columns, settings)
    session.run(statement)
    return catalog.read_table(session, session.value(f"SELECT {literal(name)}::regclass::oid")), statement


def new_columns(readers: Sequence[Reader], settings: Settings, postgis: str | None) -> dict[str, str]:
    """Return each column's name and SQL type, apart from columns that only --set makes."""
    defs = field_defs(settings)
    partition_types = _partition_types(readers)
    schemas: dict[tuple[int, tuple[str, ...]], tuple[pa.Schema, pa.Schema]] = {}
    for reader in readers:
        schema = reader.inferred_schema()
        key = (id(schema), tuple(key for key, _ in reader.source.partitions))
        if schema and key not in schemas:
            fields = [
                (field.name, partition_types[field.name] if field.place is None else field.type)
                for field in fields_of(reader, schema, defs)
                if not field.name.startswith("__index_level_")
            ]
            # Holding the schema keeps its id from being given to another.
            schemas[key] = (schema, pa.schema(fields))
    columns = dict(merged_columns((schema for _, schema in schemas.values()), postgis))
    if not columns:
        raise MismatchError("The sources have no fields to make a table from")
    return columns | {field.name: field.type for field in defs if field.type}


def with_computed(
    session: Session, columns: dict[str, str], settings: Settings, readers: Sequence[Reader]
) -> dict[str, str]:
    """Give each column that --set fills the type of its expression."""
    expressions = parse_set(settings.columns.set)
    if not expressions:
        return columns
    names = list(columns)
    replaced = {name: names[claimed[0]] for name, claimed in match_sql_names(names, expressions).items()}
    types = columns.copy()
    if not all(reader.typed for reader in readers):
        declared = {field.name for field in field_defs(settings) if field.type}
        types |= {name: "text" for name in replaced.values() if name not in declared}
    words = match_sql_names(names, set().union(*map(names_in, expressions.values())))
    operands = ", ".join(
        f"NULL::{types[names[claimed[0]]]} AS {quote(word)}" for word, claimed in words.items()
    )
    results = ", ".join(f"({expression}\n)" for expression in expressions.values())
    with blame_option("--set"):
        found = session.types_of(f"SELECT {results} FROM (SELECT {operands}) ybload$source WHERE false")
    named = session.rows("SELECT " + ", ".join(f"format_type({oid}, {typmod})" for oid, typmod in found))[0]
    return columns | {replaced.get(name, name): sql for name, sql in zip(expressions, named, strict=True)}


def create_statement(table: str, columns: Mapping[str, str], settings: Settings) -> str:
    lines = [f"{quote(name)} {sql_type}" for name, sql_type in columns.items()]
    keys = named_keys(settings)
    claims = match_names(keys, map(clipped, columns))
    if keys and len(claims) == len(keys):
        lines.append(f"PRIMARY KEY ({quote_all(sorted(claims, key=claims.__getitem__))})")
    return f"CREATE TABLE {table} (\n" + ",\n".join(f"    {line}" for line in lines) + "\n)"


def _partition_types(readers: Sequence[Reader]) -> dict[str, pa.DataType]:
    values: dict[str, set[str | None]] = {}
    for reader in readers:
        for key, value in reader.source.partitions:
            values.setdefault(key, set()).add(value)
    return {key: _lossless_type(pa.array(list(texts), pa.string())) for key, texts in values.items()}


def _lossless_type(texts: pa.Array) -> pa.DataType:
    for candidate in (pa.int64(), pa.date32()) if texts.null_count < len(texts) else ():
        with suppress(pa.ArrowInvalid):
            if texts.cast(candidate).cast(pa.string()).equals(texts):
                return candidate
    return pa.string()
