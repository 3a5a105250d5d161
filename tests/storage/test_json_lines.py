import gzip

from tests.support.loading import load

LINES = b'{"id":1,"a":[0,"x",0]}\n{"id":2,"a":[0,5,0]}'


def test_gpfdist_joins_files_of_json_and_drops_no_line(db, gpfdist):
    db.run("CREATE TABLE t (id int, a jsonb)")
    for name in "ab":
        gpfdist.put(f"{name}.jsonl.gz", gzip.compress(LINES))
    load(db, gpfdist.uri("*.jsonl.gz"))
    assert db.rows("SELECT id FROM t") == [(1,), (2,), (1,), (2,)]


def test_json_loads_from_a_store(db, s3):
    db.run("CREATE TABLE t (id int, a jsonb, day int)")
    s3.put("day=7/a.ndjson.gz", gzip.compress(LINES))
    load(db, s3.uri(), **s3.options)
    assert db.rows("SELECT id, day FROM t") == [(1, 7), (2, 7)]
