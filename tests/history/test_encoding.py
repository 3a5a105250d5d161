import os

import pytest

from tests.support.database import Database
from tests.support.loading import load, parquet, refusal
from ybload.history.encoding import storable


@pytest.fixture
def latin(server):
    server.run("CREATE DATABASE latin_history ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db = Database(server, "latin_history")
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    yield db
    db.close()
    server.run("DROP DATABASE latin_history WITH (FORCE)")


@pytest.mark.parametrize("option", ["sync", "skip_loaded", "history"])
def test_a_name_that_the_database_cannot_hold_is_refused(latin, option):
    parquet("lake/été/x.parquet", {"id": [1]})
    parquet("lake/漢/x.parquet", {"id": [2]})
    assert "漢/x.parquet: the database's encoding, LATIN1" in refusal(latin, "lake", **{option: True})
    [(state, error)] = latin.rows("SELECT state, error FROM ybload.loads")
    assert state == "failed" and "\\u6f22/x.parquet" in error
    os.rename("lake/漢", "lake/han")
    load(latin, "lake", **{option: True})
    assert latin.rows("TABLE t ORDER BY id") == [(1,), (2,)]


def test_a_bad_row_is_recorded_with_escapes(latin):
    source = parquet("x.parquet", {"id": ["1", "é漢"]})
    load(latin, source, history=True, max_bad_rows=1)
    refusal(latin, source, history=True, truncate_before_insert=True)
    records = latin.rows("SELECT state, first_bad_row FROM ybload.loads ORDER BY id")
    assert [(state, "é\\u6f22" in row) for state, row in records] == [("succeeded", True), ("failed", True)]


@pytest.mark.parametrize(
    ("encoding", "kept"), [("UTF8", "я"), ("WIN1251", "я"), ("KOI8R", "я"), ("EUC_TW", "\\u044f")]
)
def test_characters_that_an_encoding_surely_has_are_kept(encoding, kept):
    assert storable("я", encoding) == kept
