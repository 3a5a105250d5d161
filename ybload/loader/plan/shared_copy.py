"""One COPY for sources whose schemas differ, since each change of statement costs two round trips."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ybload.formats.reader import BATCH_BYTES
from ybload.loader.plan.copy_layout import CopyLayout
from ybload.postgres.catalog import Column, Table

_FIRST_USER_OID = 16384


def share_copy(table: Table, sources: Iterable[tuple[CopyLayout, int | None]]) -> None:
    """Give the layouts of small sources the same columns to send. Each source comes with its size."""
    excess: Counter[CopyLayout] = Counter()
    for layout, size in sources:
        excess[layout] += (size or 0) - BATCH_BYTES
    # The rows of large sources would pay more for their NULLs than the round trips cost.
    layouts = [layout for layout, over in excess.items() if over <= 0 and _is_direct(layout)]
    if len(layouts) < 2 or table.has_foreign:
        return
    fixed = {own.name: own.conversion.fixed_width for layout in layouts for own in layout.copy_columns}
    columns = sorted(
        (column for column in table.columns if column.name in fixed), key=lambda c: not fixed[c.name]
    )
    for layout in layouts:
        if _can_send(layout, columns):
            layout.shared_names = [column.name for column in columns]


def _is_direct(layout: CopyLayout) -> bool:
    return not (layout.computed or any(column.for_sql for column in layout.copy_columns))


def _can_send(layout: CopyLayout, columns: Sequence[Column]) -> bool:
    """Whether sending NULL for the columns that a layout lacks is the same as leaving them out."""
    own = {column.name for column in layout.copy_columns}
    # A domain checks a NULL that is sent, but not one that is left out.
    return all(
        column.name in own or (column.default == "none" and column.type.oid < _FIRST_USER_OID)
        for column in columns
    )
