import logging
import pickle
import re
import signal
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
from psycopg.conninfo import make_conninfo
from pyarrow import orc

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


def test_lists_and_dicts_hold_exact_names(db):
    db.run('CREATE TABLE t ("Id" int, "a,b" int, "x=""y" int, other int)')
    db.run("INSERT INTO t VALUES (1, 2, 0, 7)")
    rows = pa.table({"p": [1], "q": [2], "other": [9]})
    result = ybload.load(
        rows,
        "t",
        dbname=db.uri,
        write_op="upsert",
        field_defs=["Id", "a,b", "other"],
        key_field_names=("Id", "a,b"),
        columns=pd.Index(["Id", "a,b"]),
        set={'x="y': '"Id" + "a,b"'},
        max_bad_rows=np.int64(1),
        read_sources_concurrently=2,
        logfile=Path("load.log"),
    )
    assert (result.rows_updated, db.rows("TABLE t")) == (1, [(1, 2, 3, 7)])
    fields = {"N": "numeric(5, 1) primary key", "q": "", "r": "text"}
    ybload.load(rows, "made", dbname=db.uri, create_table=True, field_defs=fields)
    assert db.rows('SELECT "N"::text, q, r FROM made') == [("1.0", 2, "9")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"writeop": "upsert"}, "Did you mean write_op?"),
        ({"columns": []}, "at least one name"),
        ({"columns": ["a", 1]}, "takes names, not 1"),
        ({"set": {"a": 1}}, "takes SQL as text"),
        ({"where": {"a": "1"}}, "--where takes a value of type str"),
        ({"where": 1}, "--where takes a value of type str"),
        ({"max_bad_rows": True}, "type int"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ybload.UsageError, match=re.escape(message)) as caught:
        ybload.load("x", "t", **options)
    assert (caught.value.result.rows_read, caught.value.retryable) == (0, False)


def test_mypy_checks_the_options():
    Path("use.py").write_text(
        "from pathlib import Path\n"
        "import ybload\n"
        "ybload.load([Path('a')], 't', write_op='upsert', columns=['a'], set={'c': 'a'}, logfile=Path('l'))\n"
        "ybload.load('a', 't', writeop='upsert')\n"
        "ybload.load('a', 't', write_op='upsrt')\n"
        "ybload.unload('t', 'out', connections='2')\n"
    )
    # Only the modules that hold the signatures are read, which takes a fraction of the time.
    Path("mypy.ini").write_text(
        f"[mypy]\nmypy_path = {Path(ybload.__file__).parents[1]}\nfollow_imports = skip\n"
        "[mypy-ybload,ybload.api,ybload.options.keywords]\nfollow_imports = silent\n"
    )
    found = subprocess.run([sys.executable, "-m", "mypy", "use.py"], capture_output=True, text=True).stdout
    assert re.findall(r"use.py:(\d+): error", found) == ["4", "5", "6"], found


def test_an_error_has_the_result_and_survives_pickling(db):
    db.run("CREATE TABLE t (a smallint)")
    with pytest.raises(ybload.TooManyBadRows) as caught:
        ybload.load(pa.table({"a": [1, 10**6]}), "t", dbname=db.uri)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error), error.retryable) == (ybload.TooManyBadRows, str(caught.value), False)
    assert (error.result.bad_rows, error.result.rows_loaded) == (1, 0)
    assert "1000000" in Path(error.result.bad_row_file).read_text()


def test_every_exported_name_exists_and_errors_pickle():
    exported = [getattr(ybload, name) for name in ybload.__all__]
    errors = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, ybload.YbloadError)}
    assert set(ybload.YbloadError.__subclasses__()) <= errors
    for kind in errors:
        assert str(pickle.loads(pickle.dumps(kind("a", ["b"])))) == "a\nb"


def test_what_is_worth_retrying(db, tmp_path):
    def failure(source, **options):
        with pytest.raises(ybload.DatabaseError) as caught:
            ybload.load(source, "t", **{"dbname": db.uri, **options})
        return pickle.loads(pickle.dumps(caught.value))

    db.run("CREATE TABLE t (a int)")
    rows = pa.table({"a": [1]})
    with psycopg.connect(db.uri) as holder:
        holder.execute("LOCK t")
        assert failure(rows, lock_timeout=0.05).retryable
        assert failure([rows], lock_timeout=0.05).retryable
        # A second call would find these used up, and load nothing.
        assert not failure(iter([rows]), lock_timeout=0.05).retryable
        assert not failure(rows.to_reader(), lock_timeout=0.05).retryable
    assert failure(rows, dbname="x", host=str(tmp_path)).retryable
    assert not failure(rows, dbname=make_conninfo(db.uri, dbname="absent")).retryable
    assert not failure(rows, after_sql="SELECT 1 / 0").retryable


def test_events_go_to_the_standard_logger(db, caplog):
    db.run("CREATE TABLE t (a int)")
    with caplog.at_level(logging.DEBUG, "ybload"):
        ybload.load(pa.table({"a": [1], "100%s\n": [2]}), "t", dbname=db.uri, password="hunter2")
    events = {record.event: record for record in caplog.records if record.name == "ybload"}
    assert (events["succeeded"].levelname, events["succeeded"].fields["rows_loaded"]) == ("INFO", 1)
    assert "100%s\\n" in caplog.text
    assert "hunter2" not in repr([vars(record) for record in caplog.records])


@pytest.mark.parametrize("level", [None, "INFO"])
@pytest.mark.parametrize("handler", [logging.NullHandler, logging.StreamHandler])
def test_the_console_shows_each_line_once(db, capsys, monkeypatch, handler, level):
    db.run("CREATE TABLE t (a int)")
    monkeypatch.setattr(logging.getLogger("ybload"), "handlers", [handler()])
    ybload.load(pa.table({"a": [1], "surplus": [2]}), "t", dbname=db.uri, log_level=level)
    out, err = capsys.readouterr()
    assert (err.count("surplus"), out.count("SUCCESSFUL")) == (1, bool(level))


def test_unload(db):
    db.run("CREATE TABLE t AS SELECT 1 AS a")
    result = ybload.unload("t", Path("out"), dbname=db.uri, max_file_size=2048)
    assert (result.rows, result.bytes_written, result.files) == (1, 6, ["out/unload_00001.csv"])
    result = ybload.unload(select="SELECT 2 AS a", output="p", format="parquet", dbname=db.uri)
    assert ybload.load(result.files, "t", dbname=db.uri).rows_loaded == 1
    with pytest.raises(ybload.UsageError, match="Did you mean format"):
        ybload.unload("t", "out", formt="csv")


def test_a_load_imports_no_optional_library(db):
    db.run("CREATE TABLE t (a int)")
    path = parquet("in.parquet", pa.table({"a": [1]}))
    code = (
        "import sys, ybload, pyarrow.parquet as pq\n"
        f"ybload.load(pq.ParquetFile({str(path)!r}).iter_batches(), 't', dbname={db.uri!r})\n"
        "print({'pandas', 'polars', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_loading_files_does_not_make_pyarrow_import_pandas(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), b bool, at date, n numeric, j jsonb, k int)")
    Path("k=1").mkdir()
    Path("k=1/a.csv").write_text('id,b,at,n,j\n1,t,2024-01-02,1e2,"[""a""]"\n2,x,,,\n-3,,,,\n')
    Path("k=1/a.jsonl").write_text('{"id": 4, "b": true, "at": "2024-01-02", "n": 1.5, "j": {"a": [1]}}\n')
    table = pa.table({"id": [5], "b": [True], "at": [date(2024, 1, 2)], "n": [1.5], "j": [{"a": ["x"]}]})
    parquet("k=1/a.parquet", table)
    orc.write_table(table, "k=1/a.orc")
    code = (
        "import glob, sys, ybload\n"
        "for path in glob.glob('k=1/*'):\n"
        f"    ybload.load(path, 't', dbname={db.uri!r}, write_op='upsert', max_bad_rows=2, log_level='OFF')\n"
        "print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    assert db.rows("SELECT id, k FROM t ORDER BY id") == [(1, 1), (4, 1), (5, 1)]
