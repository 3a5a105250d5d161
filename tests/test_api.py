import signal
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

import ybload
from tests.support.loading import parquet


def test_every_kind_of_source(db, capsys):
    db.run("CREATE TABLE t (a int)")
    table = pa.table({"a": [1, 2]})
    path = parquet("in.parquet", table)
    for source in (path, str(path), [path], table, table.to_batches()[0], table.to_reader()):
        result = ybload.load(source, "t", dbname=db.uri)
        assert (result.rows_loaded, result.sources, result.bad_row_file) == (2, 1, None)
    assert db.value("SELECT sum(a) FROM t") == 18
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "options"),
    [([], {}), ({"a": [1]}, {}), ("x", {"max_bad_row": 1}), ("x", {"connections": "2"})],
)
def test_wrong_arguments(source, options):
    with pytest.raises(ybload.YbloadError) as caught:
        ybload.load(source, "t", **options)
    assert caught.value.exit_code == 2


def test_ctrl_c_rolls_back_and_is_raised_as_itself(db):
    db.run("CREATE TABLE t (a int)")
    ended = threading.Event()

    def batches():
        yield pa.record_batch({"a": [1]})
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.wait()

    source = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches())
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ybload.load(source, "t", dbname=db.uri, history=True)
    signal.signal(signal.SIGINT, usual)
    ended.set()
    assert db.rows("SELECT (SELECT count(*) FROM t), state FROM ybload.loads") == [(0, "cancelled")]


def test_importing_the_package_imports_no_heavy_library():
    code = "import sys, ybload; print({'pyarrow', 'psycopg', 'numpy', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
