"""Text in aligned columns."""

from collections.abc import Collection, Iterable, Sequence

from ybload.report.lines import escaped


def table_lines(
    rows: Iterable[Sequence[str]], separator: str = "  ", *, right: Collection[int] = (), rule: bool = False
) -> list[str]:
    """A line for each row. The columns whose indexes are in `right` are aligned to the right.

    With `rule`, a line of dashes follows the first row, as in psql.
    """
    from rich.cells import cell_len

    # rich's own Table takes 0.4 ms a row, which is too slow for a list of 100,000 files.
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [escaped(cell) for cell in column]
        width = max(map(cell_len, cells))
        pad = str.rjust if index in right else str.ljust
        columns.append([pad(cell, len(cell) + width - cell_len(cell)) for cell in cells])
    lines = [separator.join(row).rstrip() for row in zip(*columns, strict=True)]
    if rule:
        lines.insert(1, "-+-".join("-" * cell_len(column[0]) for column in columns))
    return lines
