"""Which files of a table a source argument stands for, on disk and in the stores."""

import os
import sys
from pathlib import Path

import pytest

from tests.lake import test_iceberg
from tests.lake.delta_tables import (
    VECTORS,
    actions,
    append,
    commit,
    delete_by_vector,
    file_path,
    live_files,
    opened,
)
from tests.support import iceberg
from tests.support.google_xml import with_xml_api
from tests.support.loading import load, parquet, refusal
from tests.support.paimon import Paimon
from tests.support.programs import run
from tests.support.stores import SECRET, new_bucket
from ybload.lake import find


@pytest.fixture
def table(db):
    """Versions 0 to 2 of a table. Ids 1, 3 and 4 are live, and 2 lies in a dead file."""
    db.run("CREATE TABLE t (id int, day int)")
    append("lake/d", {"id": [1, 2, 3], "day": [1, 1, 2]}, partition_by=["day"], configuration=VECTORS)
    opened("lake/d").delete("id = 2")
    return append("lake/d", {"id": [4], "day": [2]})


def ids(db, source, **options):
    db.run("TRUNCATE t")
    load(db, source, **options)
    return sorted(id for (id,) in db.rows("SELECT id FROM t"))


def test_a_directory_or_glob_gives_the_live_rows_under_it(db, table):
    parquet("lake/plain/a.parquet", {"id": [9]})
    parquet(table / "day=2/never-committed.parquet", {"id": [8]})
    os.symlink(table, "link")
    for source, expected in [
        ("lake/d", [1, 3, 4]),
        ("lake", [1, 3, 4, 9]),
        ("lake/d/day=1", [1]),
        ("lake/d/*/*.parquet", [1, 3, 4]),
        ("lake/*/day={2,3}/", [3, 4]),
        ("link/day=2", [3, 4]),
        (["link", "lake/d/day=1"], [1, 3, 4]),
        (file_path(table, live_files(table)[-1]), [4]),
    ]:
        assert ids(db, source, format="parquet") == expected, source
    assert ids(db, table, plain_files=True) == [1, 1, 2, 3, 4, 8]


def test_a_partition_that_is_a_link_to_another_disk(db, table):
    (table / "day=2").rename("moved")
    os.symlink(Path("moved").absolute(), table / "day=2")
    os.symlink(table, "link")
    assert [ids(db, source) for source in ("link", "lake/d/day=2", "link/day=2/*")] == [
        [1, 3, 4],
        [3, 4],
        [3, 4],
    ]


def test_naming_a_dead_file_is_an_error(db, table):
    dead = file_path(table, actions(table, "remove")[0])
    assert f"{dead} is not a live data file" in refusal(db, [table, dead])


def test_a_partition_with_files_outside_its_directory_is_refused(db, table):
    size = parquet(table / "x7/a.parquet", {"id": [8]}).stat().st_size
    add = {"path": "x7/a.parquet", "size": size, "partitionValues": {"day": "2"}, "stats": None}
    commit(table, {"add": live_files(table)[0] | add})
    assert ids(db, table / "day=1") == [1]
    assert "--where" in refusal(db, table / "day=2")


def test_an_older_snapshot(db, table):
    assert ids(db, table, snapshot=0) == [1, 2, 3]
    assert load(db, table).told("snapshot") == [f"Reading the Delta Lake table {table} at snapshot 2"]
    assert "at snapshot 3" in refusal(db, table, snapshot=3)
    assert "no source is one" in refusal(db, parquet("a.parquet", {"id": [1]}), snapshot=0, code=2)
    assert "one table" in refusal(db, [table, append("e", {"id": [1]})], snapshot=0, code=2)


@pytest.mark.parametrize("source", ["lake/d", "lake/d/day=*/*.parquet"])
def test_a_commit_between_the_listing_and_the_snapshot_is_seen_whole(db, table, monkeypatch, source):
    def after_a_commit(*arguments):
        opened(table).update({"day": "3"}, predicate="id = 3")
        snapshot = read_snapshot(*arguments)
        opened(table).delete("id = 1")
        return snapshot

    read_snapshot = find.read_snapshot
    monkeypatch.setattr(find, "read_snapshot", after_a_commit)
    load(db, [source, "lake/d/day=1"])
    assert db.rows("TABLE t ORDER BY id") == [(1, 1), (3, 3), (4, 2)]


def test_an_empty_table_is_a_source_with_no_rows(db, table):
    opened(table).delete()
    opened(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert load(db, table, "new", create_table=True).result.rows_read == 0
    assert db.rows("SELECT count(id), count(day) FROM new") == [(0, 0)]
    assert "--allow-empty" in refusal(db, table, truncate_before_insert=True)


def test_without_the_library_the_refusal_says_how_to_get_it(db, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "pip install 'ybload[delta]'" in refusal(db, table)


def test_describe_shows_the_format_the_snapshot_and_live_rows(table):
    delete_by_vector(table, live_files(table)[-1], [0])
    shown = run("ybload", "--describe", table).out
    assert f"Delta Lake table {table} at snapshot 3" in shown
    assert [line.split("|")[2].strip() for line in shown.splitlines() if "Total of" in line] == ["2"]


def test_keys_from_an_aws_profile_reach_the_library(request):
    store = new_bucket("s3", request)
    for path in filter(Path.is_file, append("d", {"id": [1]}).rglob("*")):
        store.put(os.path.relpath(path), path.read_bytes())
    Path("keys").write_text(f"[default]\naws_access_key_id = a\naws_secret_access_key = {SECRET}\n")
    endpoint = store.options["object_store_endpoint"]
    env = {"AWS_SHARED_CREDENTIALS_FILE": "keys", "AWS_METADATA_ENDPOINT": endpoint}
    shown = run("ybload", "--describe", "--object-store-endpoint", endpoint, store.uri("d"), env=env)
    assert "at snapshot 0" in shown.out, shown.log


@pytest.mark.parametrize("cloud", ["s3", "azure"])
def test_a_table_in_a_store(db, request, cloud):
    store = new_bucket(cloud, request)
    db.run("CREATE TABLE t (id int, day text)")
    append(
        "d",
        {"id": [1, 2, 3, 4], "day": ["a b", "a b", "c", "c"]},
        partition_by=["day"],
        configuration=VECTORS,
    )
    opened("d").delete("id = 3")
    delete_by_vector("d", next(add for add in live_files("d") if "day=a" in add["path"]), [0])
    for path in filter(Path.is_file, Path("d").rglob("*")):
        store.put(f"my lake/{path}", path.read_bytes())
    assert ids(db, store.uri("my lake/d/"), **store.options) == [2, 4]
    assert ids(db, store.uri("my lake/d/day=c"), snapshot=0, **store.options) == [3, 4]
    store.put("my lake/d/_delta_log/00000000000000000003.json", "{")
    message = refusal(db, store.uri("my lake/d"), **store.options)
    assert "Cannot read the Delta Lake table" in message and SECRET not in message


def test_a_table_in_googles_store(db, table, request):
    store = new_bucket("gs", request)
    for path in filter(Path.is_file, table.rglob("*")):
        store.put(os.path.relpath(path), path.read_bytes())
    with with_xml_api(store) as options:
        assert ids(db, store.uri("lake/d"), **options) == [1, 3, 4]


def test_a_tables_bookkeeping_is_no_source(db, table):
    parquet(table / "_change_data/day=1/cdc.parquet", {"id": [2]})
    paimon = Paimon("(id int)")
    paimon.sql("INSERT INTO sales VALUES (1)")
    parts = {
        table: ["_delta_log", "_delta_log/*.json", "_change_data", "_change_data/day=1", "_*"],
        iceberg.root_of(test_iceberg.sales([1])): ["metadata/*.avro"],
        paimon.root: ["manifest", "snapshot", "schema/*"],
    }
    for root, names in parts.items():
        for name in names:
            assert "holds none of its live rows" in refusal(db, f"{root}/{name}")
    opened(table).delete("day = 1")
    assert ids(db, table / "day=1") == []
