"""One COPY for sources whose schemas differ, since each change of statement costs two round trips."""

import re
from collections import Counter
from collections.abc import Sequence

from ybload.formats.reader import BATCH_BYTES
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.loader.plan.plan import Plan
from ybload.postgres.catalog import Column, Table, default_expressions
from ybload.postgres.session import Session

_FIRST_USER_OID = 16384
# A literal as the server prints it. Anything more may depend on the moment or on a setting.
_LITERAL = re.compile(r"""'(?:[^']|'')*'::[\w ."\[\]]+|[\d.]+|true|false""")
# A binary record starts with its number of cells, and its first cell with a type and a length.
_FIRST_CELL = 13


def share_copy(session: Session, plan: Plan) -> None:
    """Give the layouts the same columns to send, where sending a value is the same as leaving it out."""
    table = plan.target.table
    excess: Counter[CopyLayout] = Counter()
    for source in plan.inputs.values():
        excess[source.copy_layout] += (source.reader.size or 0) - BATCH_BYTES
    layouts = list(filter(_is_direct, excess))
    if len(layouts) < 2 or table.has_foreign:
        return
    fixed = {own.name: own.conversion.fixed_width for layout in layouts for own in layout.copy_columns}
    columns = sorted(
        (column for column in table.columns if column.name in fixed), key=lambda c: not fixed[c.name]
    )
    # The rows of large sources would pay more for many NULLs than the round trips cost.
    lacking = {
        layout: {*fixed} - {own.name for own in layout.copy_columns}
        for layout in layouts
        if excess[layout] <= 0 or len(columns) <= 2 * len(layout.copy_columns)
    }
    lacked = set[str]().union(*lacking.values())
    fillable = [column for column in columns if column.name in lacked and not _may_be_domain(column)]
    # Rows that go to a staging table get their defaults later, and only if they are new.
    staged = plan.target.keys or plan.target.settings.write.verify
    # A default such as a date for a timestamptz is read in the zone of the write, which is not set yet.
    zoned = plan.target.settings.values.time_zone
    defaults = {} if staged or zoned else _literal_defaults(session, table, fillable)
    filled = {column.name for column in fillable if column.default == "none"} | {*defaults}
    for layout, names in lacking.items():
        if names <= filled:
            layout.shared_names = [column.name for column in columns]
            layout.sent_defaults = {name: defaults[name] for name in names & {*defaults}}


def _is_direct(layout: CopyLayout) -> bool:
    return not (layout.computed or any(column.for_sql for column in layout.copy_columns))


def _may_be_domain(column: Column) -> bool:
    """A domain checks a NULL that is sent, but not one that is left out."""
    kind = column.type
    return kind.oid >= _FIRST_USER_OID and kind.sql.partition("(")[0] != kind.input_sql


def _literal_defaults(session: Session, table: Table, columns: Sequence[Column]) -> dict[str, bytes]:
    """Return the defaults that are literals, as binary COPY takes them."""
    constant = [column for column in columns if column.default == "constant" and not column.generated]
    defaults = default_expressions(session, table) if constant else {}
    cells = {
        column.name: f"substr(record_send(ROW(({sql})::{column.type.input_sql})), {_FIRST_CELL})"
        for column in constant
        if _LITERAL.fullmatch(sql := defaults.get(column.name, ""))
    }
    values = session.rows(f"SELECT {', '.join(cells.values())}")[0] if cells else ()
    return dict(zip(cells, values, strict=True))
