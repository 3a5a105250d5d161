"""Syncs from an object store."""

from tests.loader.sync.harness import create, files, refused, sync, table, written
from tests.support.stores import s3

__all__ = ["s3"]


def test_a_lake_in_a_store_is_followed(db, s3):
    def put(name, rows):
        s3.put(f"lake/{name}", "k,v\n" + "".join(f"{key},{value}\n" for key, value in rows.items()))

    def remove(name):
        s3.server.filesystem.delete_file(f"{s3.bucket}/lake/{name}")

    create(db)
    lake = s3.uri("lake/")
    for day in (1, 2, 3):
        put(f"day={day}/a.csv", {day: 0, 10 + day: 0})
    sync(db, lake, **s3.options)
    assert files(sync(db, lake, **s3.options)) == (0, 3)
    # The size stays, and the listed time may too.
    put("day=1/a.csv", {1: 5, 14: 0})
    run = sync(db, lake, **s3.options)
    assert (files(run), written(run)) == ((1, 2), (1, 1, 1, 0))
    remove("day=2/a.csv")
    put("day=2/_temporary/0/b.csv", {2: 7})
    assert "unfinished" in refused(db, lake, **s3.options)
    s3.server.filesystem.delete_dir(f"{s3.bucket}/lake/day=2/_temporary")
    put("day=2/b.csv", {2: 7})
    remove("day=3/a.csv")
    sync(db, s3.uri("lake/day=[23]"), **s3.options)
    assert table(db) == [(1, 1, 5), (2, 2, 7), (14, 1, 0)]
