"""The order of what a transaction does after its last row."""

import pytest

from tests.support.loading import parquet, refusal
from ybload.loader.write.table_setup import TableSetup


@pytest.mark.parametrize("options", [{}, {"after_sql": "SELECT"}])
def test_a_source_that_changes_leaves_the_sequence_alone(db, monkeypatch, options):
    db.run("CREATE TABLE t (id serial)")
    monkeypatch.setattr(TableSetup, "build_indexes", lambda *_: parquet("in.parquet", {"id": [1, 2]}))
    assert "changed" in refusal(db, parquet("in.parquet", {"id": [50]}), **options)
    assert db.value("SELECT nextval('t_id_seq')") == 1
