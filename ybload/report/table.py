"""Tables for people to read, laid out by rich."""

from collections.abc import Collection, Sequence

from ybload.report.lines import escaped

_UNLIMITED_WIDTH = 10**9
"""No value is wrapped or cropped, so that each row is one whole line for grep or a pager."""


def table_lines(
    rows: Sequence[Sequence[str]], *, right: Collection[int] = (), ruled: bool = False
) -> list[str]:
    """Return a line for each row. The columns whose indexes are in `right` are aligned to the right.

    If `ruled`, bars divide the columns and a line of dashes follows the first row, as in psql.
    """
    # Importing rich takes 50 ms, which a command that prints no table must not pay.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ASCII if ruled else None, show_header=ruled, show_edge=False, pad_edge=False)
    # In a Text, unlike a str, rich looks for no markup, emoji codes or patterns to highlight.
    cells = [[Text(escaped(cell)) for cell in row] for row in rows]
    for index, heading in enumerate(cells[0] if cells else ()):
        table.add_column(heading, justify="right" if index in right else "left", no_wrap=True)
    for row in cells[1:] if ruled else cells:
        table.add_row(*row)
    lines = Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
