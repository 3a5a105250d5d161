import pytest

from ybload.report.table import table_lines


@pytest.mark.parametrize(
    "value",
    ["[bold]x[/bold]", "[/]", ":smile:", "\\[a]", "  lead", "a  b", "word " * 500 + "end", "x" * 5000],
)
def test_a_value_stays_as_it_is_in_any_terminal(value, monkeypatch):
    for name, setting in {"COLUMNS": "20", "LINES": "2", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, setting)
    assert table_lines([[value, "1"], [value, "2"]]) == [f"{value}  1", f"{value}  2"]
    assert table_lines([[value, "1"], [value, "2"]], ruled=True)[::2] == [f"{value} | 1", f"{value} | 2"]


def test_columns_line_up_on_the_screen():
    rows = [["name", "n"], ["日本語", "10"], ["a\nb", ""], ["", "7"]]
    assert table_lines(rows, right={1}, ruled=True) == [
        "name   |  n",
        "-------+---",
        "日本語 | 10",
        "a\\nb   |",
        "       |  7",
    ]
