import pytest

from tests.support.programs import ROOT
from ybload.cli.pages import pages


@pytest.mark.parametrize("path", pages())
def test_page_is_fresh(path):
    assert (ROOT / path).read_text() == pages()[path], "run `python -m ybload.cli.pages`"


def test_a_man_page_shows_backslashes_and_dashes_as_typed():
    assert r"Default for text: \eN." in pages()["man/ybload.1"]
    assert r"\fB\-t, \-\-table\fR" in pages()["man/ybload.1"]
