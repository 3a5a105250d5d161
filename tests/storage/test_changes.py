"""A source that is not what was listed never reaches a commit."""

import gzip
import os
import random
from pathlib import Path

import pyarrow as pa
import pytest

from tests.storage.proxy import proxied
from tests.support.loading import load, parquet, refusal
from ybload.errors import SourceError
from ybload.loader.tally import Tally
from ybload.options.settings import Settings
from ybload.storage.find import Finder
from ybload.storage.local import inherited_stream
from ybload.storage.streams import BLOCK_BYTES


def overwrite_keeping_the_time(path):
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(path.read_bytes()[::-1])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "appended": lambda path: path.write_bytes(path.read_bytes() + b"9\n"),
    "cut": lambda path: os.truncate(path, 4),
    "overwritten": overwrite_keeping_the_time,
    "removed": Path.unlink,
}


@pytest.fixture
def after_reading(db, monkeypatch):
    """A function that sets what happens once the rows of a transaction have been sent."""
    db.run("CREATE TABLE t (a int); INSERT INTO t VALUES (0)")

    def arrange(action, step=1, check=Tally.check):
        steps = iter(range(1, 100))

        def act_and_check(tally):
            if next(steps) == step:
                action()
            check(tally)

        monkeypatch.setattr(Tally, "check", act_and_check)

    return arrange


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.parquet"])
def test_a_file_that_changes_before_the_commit(db, after_reading, name, change):
    Path("in.csv").write_text("a\n1\n2\n")
    Path("in.csv.gz").write_bytes(gzip.compress(b"a\n1\n2\n"))
    parquet("in.parquet", {"a": [1, 2]})
    after_reading(lambda: CHANGES[change](Path(name)))
    assert "during the load" in refusal(db, name, truncate_before_insert=True)
    assert db.rows("TABLE t") == [(0,)]


def test_each_step_checks_its_sources(db, after_reading):
    Path("in.csv").write_text("a\n1\n2\n3\n4\n5\n")
    after_reading(lambda: CHANGES["appended"](Path("in.csv")), step=2)
    assert "put back what has changed" in refusal(db, "in.csv", rows_per_transaction=2, code=3)
    assert db.rows("TABLE t") == [(0,), (1,), (2,)]


def test_an_object_that_changes_before_the_commit(db, after_reading, store):
    for number in range(4):
        store.put(f"d/{number}.csv", "a\n1\n")
    after_reading(lambda: store.put("d/2.csv", "a\n1\n2\n"))
    assert "2.csv changed during the load" in refusal(db, store.uri("d"), **store.options)
    assert load(db, store.uri("d"), **store.options).result.rows_loaded == 5


def test_many_objects_are_checked_by_one_listing(s3):
    names = [s3.put(f"d/k={number}/a", "1") for number in range(20)]
    with proxied(s3) as proxy:
        finder = Finder(Settings.of(proxy.options))
        finder.find([s3.uri("d")])
        proxy.requests.clear()
        finder.check_unchanged(names)
        assert len(proxy.requests) == 1
        s3.server.filesystem.delete_file(f"{s3.bucket}/d/k=7/a")
        with pytest.raises(SourceError, match="k=7/a was removed"):
            finder.check_unchanged(names)


@pytest.mark.parametrize("rows", [1, 2000, 300_000], ids=["shorter", "longer", "by ranges"])
def test_an_object_that_google_decompresses(db, ybload, gs, rows):
    """In another process, since pyarrow holds the GIL while it waits for the proxy."""
    db.run("CREATE TABLE t (a int)")
    plain = "".join(f"{number}\n" for number in random.Random(1).sample(range(10**9), rows))
    gs.put("served", plain)
    name = gs.put("stored", pa.compress(plain.encode(), "gzip", asbytes=True))

    def decompress(request):
        if request.wants_content:
            request.path = request.path.replace("stored", "served")
            del request.headers["Range"]

    with proxied(gs) as proxy:
        proxy.fault = decompress
        flags = [f"--{option.replace('_', '-')}={value}" for option, value in proxy.options.items()]
        outcome = ybload("-t", "t", name, *flags)
    assert outcome.code == 1
    assert "Content-Encoding: gzip" in outcome.err
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("size", [4, 3 * BLOCK_BYTES])
def test_a_redirected_file_may_not_change_while_it_is_read(size):
    Path("in.csv").write_bytes(b"1\n" * BLOCK_BYTES)
    with open("in.csv", "rb") as file:
        source = inherited_stream(f"/dev/fd/{file.fileno()}")
        source.head(1)
        os.truncate("in.csv", size)
        with pytest.raises(SourceError, match="changed during the load"):
            source.open_stream().read(4 * BLOCK_BYTES)
