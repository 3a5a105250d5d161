"""Whole loads by the command, from each kind of place."""

import gzip
import io
import os
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from tests.support.stores import ACCOUNT, SECRET

ROWS = [(1, "a", None), (2, "b", None)]
CSV = b"id,name\n1,a\n2,b\n"


def stored(write, ids=(1, 2), names=("a", "b")):
    write(pa.table({"id": ids, "name": names}), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def load(db, ybload):
    """Gives the table's rows after a load that must succeed."""
    db.run("CREATE TABLE t (id int, name text, day text)")

    def run(*arguments, **more):
        outcome = ybload("-t", "t", *arguments, **more)
        assert outcome.code == 0, outcome.log
        assert SECRET not in outcome.log
        return db.rows("SELECT * FROM t ORDER BY id")

    return run


def test_every_format_from_a_partitioned_store(load, store):
    large = os.urandom(600_000).hex()
    store.put("t/day=04/a.parquet", stored(pq.write_table, names=["a", large]))
    store.put("t/day=a%2Fb/b.orc", stored(orc.write_table, ids=[3, 4], names=[large, "d"]))
    store.put("t/day=__HIVE_DEFAULT_PARTITION__/c.csv.gz", gzip.compress(b"name,id\ne,5\n"))
    store.put("t/_SUCCESS", b"")
    expected = [(1, "a", "04"), (2, large, "04"), (3, large, "a/b"), (4, "d", "a/b"), (5, "e", None)]
    assert load(*store.flags, store.uri("t")) == expected


def test_a_partitioned_directory(load):
    for day, ids in [("04", [1, 2]), ("05", [3, 4])]:
        os.makedirs(f"d/day={day}")
        Path(f"d/day={day}/part").write_bytes(stored(pq.write_table, ids))
    assert load("d") == [(1, "a", "04"), (2, "b", "04"), (3, "a", "05"), (4, "b", "05")]


def test_keys_in_a_uri_are_neither_logged_nor_recorded(load, db, s3):
    s3.put("t/a.csv", CSV)
    uri = f"s3://{ACCOUNT}:{SECRET}@{s3.bucket}/t?endpoint={s3.options['object_store_endpoint']}"
    for _ in range(2):
        assert load("--skip-loaded", "--log-level", "DEBUG", uri) == ROWS
    assert db.rows("SELECT source FROM ybload.files") == [(s3.uri("t/a.csv"),)]
    assert SECRET not in str(db.rows("SELECT * FROM ybload.loads"))


def test_a_wrong_key(ybload, load, azure):
    outcome = ybload("-t", "t", *azure.flags[:-1], "d3Jvbmcga2V5", azure.put("a.csv", CSV))
    assert outcome.code == 1
    assert "--object-store-credential" in outcome.err
    assert "d3Jvbmcga2V5" not in outcome.log


@pytest.mark.parametrize("data", [CSV, stored(pq.write_table)], ids=["csv", "parquet"])
def test_standard_input_and_a_named_pipe(load, data):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").absolute().write_bytes, args=(data,), daemon=True).start()
    assert load("pipe", "-", stdin=data) == sorted(ROWS * 2, key=str)


def test_files_from_gpfdist(load, gpfdist):
    gpfdist.put("a.csv", "name,id\na,1")
    gpfdist.put("b.csv", "name,id\nb,2")
    zipped = gpfdist.put("c.txt.gz", gzip.compress(b"3,c,x\n"))
    assert load(gpfdist.uri("*.csv"), zipped) == [*ROWS, (3, "c", "x")]


def test_a_gpfdist_stream_that_ends_early_loads_nothing(load, ybload, db, gpfdist):
    gpfdist.spoil = lambda messages: messages[:-1]
    outcome = ybload("-t", "t", gpfdist.put("a.csv", b"1,a,x\n" * 1_000_000))
    assert (outcome.code, db.value("SELECT count(*) FROM t")) == (1, 0)
    assert "ended before all its data" in outcome.err
