"""One COPY for sources whose schemas differ, since each change of statement costs two round trips.

Where sending NULL or a literal is the same as leaving a column out, that COPY fills the table. Else it fills
a staging table, from which one request inserts the rows of each schema in turn. A role that may not
make one sends small chunks as the parameters of INSERTs.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from ybload.formats.reader import BATCH_BYTES
from ybload.loader.plan.copy_layout import CopyLayout, raw_name
from ybload.loader.plan.domains import FIRST_USER_OID, is_domain, left_to_triggers, refusing_null
from ybload.loader.plan.plan import Plan
from ybload.postgres.catalog import Column, Table, default_expressions
from ybload.postgres.session import Session

DISTANT_BYTES = 64 << 20
"""Past this size, staging or padding the rows takes far longer than even a slow link's round trips."""
PARAMETER_ROWS_A_SECOND = 50_000
"""About how fast rows are inserted as parameters."""
_MIN_PARAMETER_ROWS = 200
_FEW_ROUND_TRIPS = 8
_MAX_STAGED_COLUMNS = 1000
# A literal as the server prints it. Anything more may depend on the moment or on a setting.
_LITERAL = re.compile(r"""'(?:[^']|'')*'::[\w ."\[\]]+|[\d.]+|true|false""")
# A binary record starts with its number of cells, and its first cell with a type and a length.
_FIRST_CELL = 13


def share_copy(session: Session, plan: Plan) -> None:
    """Give the layouts the same columns to send."""
    if len(plan.copy_layouts) < 2:
        return
    small = _small_layouts(session, plan)
    _share_table(session, plan, small)
    if "TEMP" in plan.target.table.privileges:
        _share_stage(session, plan, small)
    elif not plan.target.keys and _round_trips(plan, ()) > _FEW_ROUND_TRIPS and session.distant:
        rows = max(_MIN_PARAMETER_ROWS, int(2 * session.latency * PARAMETER_ROWS_A_SECOND))
        for layout in filter(_is_direct, plan.copy_layouts):
            if left_to_triggers(plan.target.table, layout.sent_names) is not None:
                layout.parameter_rows = rows


def _small_layouts(session: Session, plan: Plan) -> set[CopyLayout]:
    """Return the layouts that bring, on average, few rows between two changes of schema."""
    sizes: Counter[CopyLayout] = Counter()
    for source in plan.inputs.values():
        sizes[source.copy_layout] += source.reader.size or source.reader.source.size or 0
    runs = Counter(layout for layout, _ in groupby(source.copy_layout for source in plan.inputs.values()))
    means = {layout: sizes[layout] / count for layout, count in runs.items()}
    return {
        layout
        for layout, size in means.items()
        if size <= BATCH_BYTES or (size <= DISTANT_BYTES and session.distant)
    }


def _share_table(session: Session, plan: Plan, small: Collection[CopyLayout]) -> None:
    table = plan.target.table
    layouts = list(filter(_is_direct, plan.copy_layouts))
    if len(layouts) < 2:
        return
    fixed = {own.name: own.conversion.fixed_width for layout in layouts for own in layout.copy_columns}
    columns = sorted(
        (column for column in table.columns if column.name in fixed), key=lambda c: not fixed[c.name]
    )
    lacking = {
        layout: {*fixed} - {own.name for own in layout.copy_columns}
        for layout in layouts
        if _worth_padding(layout, len(columns), small)
    }
    lacked = set[str]().union(*lacking.values())
    # A domain checks a NULL that is sent, but not one that is left out.
    fillable = [column for column in columns if column.name in lacked and not is_domain(column.type)]
    # Rows that go to a staging table get their defaults later, and only if they are new.
    staged = plan.target.keys or plan.target.settings.write.verify
    # A default such as a date for a timestamptz is read in the zone of the write, which is not set yet.
    zoned = plan.target.settings.values.time_zone
    defaults = {} if staged or zoned else _literal_defaults(session, table, fillable)
    filled = {column.name for column in fillable if column.default == "none"} | {*defaults}
    for layout, names in lacking.items():
        if names <= filled:
            layout.shared_names = [column.name for column in columns]
            layout.shared_types = [column.type.sql for column in columns]
            layout.sent_defaults = {name: defaults[name] for name in names & {*defaults}}


def _share_stage(session: Session, plan: Plan, small: Collection[CopyLayout]) -> None:
    """Send to one staging table the rows that need SQL and, if that saves round trips, the small sources."""
    computed = [layout for layout in plan.copy_layouts if layout.computed]
    direct = [layout for layout in plan.copy_layouts if layout in small and not layout.computed]
    if _round_trips(plan, computed + direct) >= _round_trips(plan, computed):
        direct = []
    if len(computed + direct) < 2:
        return
    cells = _cells(computed + direct)
    layouts = [layout for layout in computed + direct if _worth_padding(layout, len(cells), small)]
    if len(cells) > _MAX_STAGED_COLUMNS:
        return
    table = plan.target.table
    types = {column.type for layout in layouts for column in layout.copy_columns}
    if not _may_use(session, sorted(kind.sql for kind in types if kind.oid >= FIRST_USER_OID)):
        return
    awkward = {kind.sql for kind in refusing_null(session, types)}
    for layout in layouts if awkward else ():
        layout.checked_later = {
            number
            for number, column in enumerate(layout.copy_columns)
            if column.type.sql in awkward
            and not column.for_sql
            and column.type == table.column(column.name).type
        }
    cells = _cells(layouts)

    def fits(layout: CopyLayout) -> bool:
        own = layout.cells
        if not (layout.computed or left_to_triggers(table, layout.columns) is not None):
            return False
        return awkward.isdisjoint(sql for name, sql in cells.items() if name not in own)

    layouts = list(filter(fits, layouts))
    cells = _cells(layouts)
    for layout in layouts if layouts[1:] else ():
        if not layout.computed:
            layout.computed = {name: raw_name(number) for number, name in enumerate(layout.own_names)}
            layout.positioned = layout.only_shares_stage = True
        layout.shared_names, layout.shared_types, layout.sent_defaults = [*cells], [*cells.values()], {}


def _cells(layouts: Sequence[CopyLayout]) -> dict[str, str]:
    """The name and type of each column of a staging table for these layouts, those of fixed width first."""
    found = {
        cell: column.conversion.fixed_width
        for layout in layouts
        for cell, column in zip(layout.cells.items(), layout.copy_columns, strict=True)
    }
    return dict(sorted(found, key=lambda cell: not found[cell]))


def _round_trips(plan: Plan, staged: Iterable[CopyLayout]) -> int:
    """Estimate what the COPY statements cost if these layouts share a staging table."""
    targets = {layout: tuple(layout.sent_names) for layout in plan.copy_layouts} | dict.fromkeys(staged, ())
    runs = groupby(targets[source.copy_layout] for source in plan.inputs.values())
    return sum(2 if names else 3 for names, _ in runs)


def _worth_padding(layout: CopyLayout, width: int, small: Collection[CopyLayout]) -> bool:
    """The rows of large sources would pay more for many NULLs than the round trips cost."""
    return layout in small or width <= 2 * len(layout.copy_columns)


def _is_direct(layout: CopyLayout) -> bool:
    return not (layout.computed or any(column.for_sql for column in layout.copy_columns))


def _may_use(session: Session, types: Sequence[str]) -> bool:
    """COPY fills a column even if the role may not name its type."""
    columns = ", ".join(f"{raw_name(number)} {sql}" for number, sql in enumerate(types))
    return not types or session.succeeds(f"CREATE TEMPORARY TABLE ybload$probe ({columns})")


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
