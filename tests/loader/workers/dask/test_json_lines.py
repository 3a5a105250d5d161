from pathlib import Path

import pytest

from tests.support.loading import load
from tests.support.web import WebServer
from ybload.formats.jsonl import reader


@pytest.mark.parametrize("by_url", [False, True])
def test_workers_share_a_file_and_one_of_them_meets_a_late_key(db, cluster, monkeypatch, by_url):
    monkeypatch.setenv("no_proxy", "*")
    db.run("CREATE TABLE t (id int, pad text)")
    count = 3 * reader.BLOCK_BYTES // 1000
    lines = [f'{{"id": {number}, "pad": "{"x" * 1000}"}}\n' for number in range(1, count + 1)]
    Path("a.jsonl").write_text("".join([*lines, '{"id": 0\n', '{"id": 0, "late": 1}']))
    with WebServer() as web:
        source = web.serve("/a.jsonl", Path("a.jsonl").read_bytes()) if by_url else "a.jsonl"
        run = load(db, source, dask_client=cluster.client, connections=3, max_bad_rows=1)
    assert len(run.told("cluster")) == 2 and run.bad == [count + 1]
    assert run.told("columns")[0].endswith("not loaded: late")
    assert db.rows("SELECT count(*), sum(id) FROM t") == [(count + 1, count * (count + 1) // 2)]
