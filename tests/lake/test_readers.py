"""What a format may ask of the readers and Delta does not: streams, merged files and defaults."""

import pickle
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.loading import load, parquet, refusal
from ybload.lake import find
from ybload.lake.snapshot import DataFile, Snapshot
from ybload.loader.readers import open_reader, source_finder
from ybload.options.settings import Settings

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string(), "odd": pa.int64()})


def merged_rows(count, names):
    rows = {"id": range(count), "text": pa.array(["m"] * count, pa.string_view())}
    return iter(pa.table(rows).select(names).to_batches(3))


@pytest.fixture
def table(monkeypatch):
    Path("d/_delta_log").mkdir(parents=True)
    size = {name: parquet(f"d/{name}", {"id": [100]}).stat().st_size for name in ("a", "b", "c")}
    files = [DataFile("a", size["a"]), DataFile("b", 1, stream=partial(merged_rows, 10), merged=["c"])]
    root = str(Path("d").absolute())
    snapshot = Snapshot(root, 7, SCHEMA, files, {"text": pa.scalar("default")}, {"odd": "it is odd"})
    monkeypatch.setattr(find, "read_snapshot", lambda *_: snapshot)
    return root


def test_a_stream_is_read_again_for_rows_that_the_server_refuses(db, table):
    db.run("CREATE TABLE t (text text, id int CHECK (id <> 4))")
    assert load(db, table, max_bad_rows=1).bad == [5]
    assert db.rows("SELECT text, count(*) FROM t GROUP BY 1 ORDER BY 1") == [("default", 1), ("m", 9)]


def test_what_cannot_be_read_is_refused_by_name(db, table):
    db.run("CREATE TABLE t (id int, odd int)")
    assert "it is odd" in refusal(db, table)
    assert "must be merged" in refusal(db, f"{table}/c")
    assert "--format csv does not apply" in refusal(db, table, format="csv", code=2)


def test_readers_can_be_sent_to_dask_workers(table):
    settings = Settings.of({})
    readers = [open_reader(source, settings, None) for source in source_finder(settings).find([table])]
    units = [unit for reader in pickle.loads(pickle.dumps(readers)) for unit in reader.units([0])]
    assert [id for unit in units for batch in unit.read() for id in batch.columns[0].to_pylist()] == [
        100,
        *range(10),
    ]
