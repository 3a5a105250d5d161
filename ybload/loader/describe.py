"""--describe: what the sources hold, and what a load would make of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from ybload.cancel import CancelToken
from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.create_table import create_statement, new_columns
from ybload.loader.plan.mapping import FieldMapping
from ybload.loader.plan.new_fields import with_new_columns
from ybload.loader.plan.plan import group_by_schema, make_plan
from ybload.loader.plan.target import Target
from ybload.loader.prepare import open_readers, planning
from ybload.loader.preview import row_lines, source_lines
from ybload.loader.readers import source_finder
from ybload.options.settings import Settings
from ybload.postgres import catalog
from ybload.postgres.catalog import Column, Table
from ybload.postgres.endpoint import names_a_server, open_endpoint
from ybload.postgres.session import Session
from ybload.report.lines import first_and_count
from ybload.report.log import Log
from ybload.report.table import table_lines
from ybload.sql import table_name


def describe(names: Sequence[str], settings: Settings, log: Log, cancel_token: CancelToken) -> list[str]:
    name = table_name(settings.write.table or "new_table")
    finder = source_finder(settings)
    sources = [source.spooled() for source in finder.find(names)]
    if not sources:
        return ["There is no source."]
    with ExitStack() as stack:
        session = table = None
        if settings.write.table and names_a_server(settings.connection):
            endpoint = stack.enter_context(open_endpoint(settings.connection))
            session = stack.enter_context(Session(endpoint, cancel_token))
            found = catalog.find_table(session, name)
            table = catalog.read_table(session, found[0]) if found else None
        readers = open_readers(dict(enumerate(sources)), settings, table)
        all_readers = list(readers.values())
        for reader in all_readers:
            reader.find_all_fields()
        notes = dict.fromkeys(note for reader in all_readers for note in reader.notes)
        tables = [f"The {table}" for table in finder.tables]
        lines = [*tables, *finder.notes, *source_lines(all_readers), *notes, ""]
        try:
            columns = new_columns(session, all_readers, sources, settings)
            lines += f"{create_statement(name, columns, settings)};".splitlines()
            if settings.columns.set and not session:
                lines.append("-- The columns of --set are shown only with -t and a connection.")
        except MismatchError as error:
            lines += [f"No table can be made from these sources: {error.message}", *error.details]
        shown = next((reader for reader in all_readers if reader.rows != 0), all_readers[0])
        lines += ["", *row_lines(shown)]
        if flags := " and ".join(settings.rows.given()):
            lines.append(f"These rows are shown without {flags}. --dryrun counts the rows that would load.")
        if session and table:
            lines += _mapping_lines(session, settings, table, readers)
        elif session:
            lines += ["", f"Table {settings.write.table} does not exist yet."]
    return lines


def _mapping_lines(
    session: Session, settings: Settings, table: Table, readers: Mapping[int, Reader]
) -> Iterator[str]:
    target, named_type = planning(session, settings, table)
    if settings.columns.on_new_field == "ADD":
        try:
            target = with_new_columns(session, target, readers, named_type)
        except MismatchError as error:
            yield from ("", f"A load would fail: {error.message}", *error.details)
            return
        yield from (f"A load would add column {name} {sql}" for name, sql in target.new_columns.items())
        table = target.table
    for indexes in group_by_schema(readers):
        reader = readers[indexes[0]]
        names = first_and_count([readers[index].source.name for index in indexes])
        yield from ("", f"Into {table.name}, from {names}:")
        mapping = FieldMapping(target, reader, named_type)
        pairs = [(field.name, mapping.destination(field)) for field in mapping.fields]
        for column in table.columns:
            if column.name in target.expressions:
                pairs.append(("(--set)", f"{column.name} {column.type.sql}"))
            elif column.name not in mapping.copy_layout.columns:
                pairs.append((_without_field(target, column), f"{column.name} {column.type.sql}"))
        yield from (f"  {line}" for line in table_lines([(field, "->", column) for field, column in pairs]))
    try:
        make_plan(target, readers, named_type)
    except MismatchError as error:
        yield from (f"A load would fail: {error.message}", *error.details)


def _without_field(target: Target, column: Column) -> str:
    if column.generated:
        return "(generated)"
    if not target.inserts:
        return "(unchanged)"
    return "(NULL)" if column.default == "none" else "(default)"
