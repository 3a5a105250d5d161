"""Finding an Iceberg table's current metadata and its files: directories, copies, catalogs and stores."""

import gzip
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support import iceberg
from tests.support.iceberg import append, data_files, local, new_catalog, new_table, root_of
from tests.support.loading import load, refusal
from tests.support.stores import ACCOUNT, SECRET, s3, store  # noqa: F401

SCHEMA = pa.schema({"id": pa.int64()})


@pytest.fixture
def table(db):
    """A table whose live ids are 2 and 3."""
    db.run("CREATE TABLE t (id bigint)")
    table = new_table(SCHEMA)
    append(table, [{"id": 1}, {"id": 2}])
    iceberg.delete_positions(table, {data_files(table)[0]: [0]})
    append(table, [{"id": 3}])
    return table


def ids_from(db, source, **options):
    db.run("TRUNCATE t")
    load(db, source, **options)
    return [number for (number,) in db.rows("SELECT id FROM t ORDER BY id")]


def metadata_files(table):
    return sorted(root_of(table).glob("metadata/*.metadata.json"))


def test_a_metadata_file_or_a_snapshot_id_gives_that_state(db, table):
    assert [ids_from(db, path) for path in metadata_files(table)] == [[], [1, 2], [2], [2, 3]]
    assert "just one of its metadata files" in refusal(db, f"{root_of(table)}/metadata/*.json")
    assert ids_from(db, root_of(new_table(SCHEMA, "empty"))) == []
    first = table.snapshots()[0].snapshot_id
    assert ids_from(db, root_of(table), snapshot=first) == [1, 2]
    message = refusal(db, root_of(table), snapshot=7)
    assert "no snapshot 7" in message and str(first) in message


def remove_hint(table):
    (root_of(table) / "metadata/version-hint.text").unlink()


def test_with_no_hint_the_newest_file_is_read_only_on_request(db, table):
    remove_hint(table)
    for source in root_of(table), root_of(table) / "data":
        assert "--trust-newest-metadata" in refusal(db, source)
        assert ids_from(db, source, trust_newest_metadata=True) == [2, 3]


def test_two_metadata_files_of_one_version_leave_the_table_in_doubt(db, table):
    remove_hint(table)
    files = metadata_files(table)
    shutil.copy(files[1], files[1].with_name("00003-0badc0de-1.metadata.json"))
    message = refusal(db, root_of(table), trust_newest_metadata=True)
    assert "iceberg://CATALOG/NAMESPACE.TABLE" in message and files[3].name in message
    assert ids_from(db, files[3]) == [2, 3]
    files[0].with_name("version-hint.text").write_text(files[3].name.removesuffix(".metadata.json") + "\n")
    assert ids_from(db, root_of(table)) == [2, 3]
    files[0].with_name("version-hint.text").write_text("17")
    assert "names '17', which is not there" in refusal(db, root_of(table))


def test_a_failed_commit_that_was_overtaken_leaves_no_doubt(db, table):
    files = metadata_files(table)
    shutil.copy(files[1], files[1].with_name("00002-0badc0de-1.metadata.json"))
    remove_hint(table)
    assert ids_from(db, root_of(table), trust_newest_metadata=True) == [2, 3]


def test_a_table_made_again_in_the_same_directory_is_in_doubt(db, table):
    table.catalog.drop_table("shop.sales")
    append(new_table(SCHEMA), [{"id": 9}])
    remove_hint(table)
    assert "different tables" in refusal(db, root_of(table), trust_newest_metadata=True)


def test_a_hadoop_table_is_read_past_a_hint_that_lags(db, table):
    remove_hint(table)
    for number, path in enumerate(metadata_files(table), 8):
        path.with_name(f"v{number}.gz.metadata.json").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert ids_from(db, root_of(table)) == [2, 3]
    (root_of(table) / "metadata/version-hint.text").write_text("9")
    assert ids_from(db, root_of(table)) == [2, 3]


def test_a_copy_is_read_where_it_lies_and_never_at_its_old_location(db, table):
    copy = Path(shutil.copytree(root_of(table), Path("a copy %20#").absolute()))
    newest = metadata_files(table)[-1]
    lost = copy / "data" / local(data_files(table)[1].file_path).name
    lost.rename("aside")
    for source in (copy, copy / "metadata" / newest.name):
        assert f"{lost} of the Iceberg table" in refusal(db, source)
    assert "does not lie in the metadata directory" in refusal(db, shutil.copy(newest, Path.cwd()))
    Path("aside").rename(lost)
    shutil.rmtree(root_of(table))
    assert ids_from(db, copy) == [2, 3]


def test_damaged_metadata_fails_and_leaves_the_table_unchanged(db, table):
    ids_from(db, root_of(table))
    snapshot = table.current_snapshot()
    manifests = [local(manifest.manifest_path) for manifest in snapshot.manifests(table.io)]
    for path in (metadata_files(table)[-1], local(snapshot.manifest_list), *manifests):
        whole = path.read_bytes()
        header = whole[: whole.find(whole[-16:]) + 16] if path.suffix == ".avro" else b"{}"
        for content in (b"", header, whole[:-1], whole[:-40], whole[:-40] + bytes(20), whole[:99]):
            path.write_bytes(content)
            assert "Iceberg" in refusal(db, root_of(table), truncate_before_insert=True), (path, len(content))
        path.write_bytes(whole)
    manifests[0].unlink()
    assert f"{manifests[0]} is missing" in refusal(db, root_of(table), truncate_before_insert=True)
    assert db.value("SELECT count(*) FROM t") == 2


def test_a_type_that_pyiceberg_lacks_is_named(db, table):
    iceberg.edit_metadata(table, lambda metadata: metadata["schemas"][0]["fields"][0].update(type="variant"))
    assert "does not know the type variant" in refusal(db, root_of(table))


def test_a_table_in_each_store(db, table, store):  # noqa: F811
    for path in root_of(table).rglob("*.*"):
        store.put(f"sales/{path.relative_to(root_of(table))}", path.read_bytes())
    shutil.rmtree(root_of(table))
    assert ids_from(db, store.uri("sales/"), **store.options) == [2, 3]


@pytest.fixture
def configured(monkeypatch):
    """Name the catalog `lake` to the commands that the test starts. pyiceberg reads this on import."""
    monkeypatch.setenv("PYICEBERG_HOME", str(Path.cwd()))

    def configure(**properties):
        lines = [f"    {name}: {value}\n" for name, value in properties.items()]
        uri = f"sqlite:///{Path.cwd()}/catalog.db"
        Path(".pyiceberg.yaml").write_text(f"catalog:\n  lake:\n    uri: {uri}\n{''.join(lines)}")

    return configure


def test_a_catalog_says_which_metadata_file_is_current(db, table, ybload, configured):
    configured()
    files = metadata_files(table)
    shutil.copy(files[1], files[1].with_name("00004-0badc0de-1.metadata.json"))
    done = ybload("-t", "t", "iceberg://lake/shop.sales")
    assert done.code == 0, done.log
    assert db.rows("SELECT id FROM t ORDER BY id") == [(2,), (3,)]
    log = ybload("-t", "t", "iceberg://lake/shop.other").log
    assert "has no table shop.other" in log
    assert "the name that the table's writer gave it" in log
    assert 'no catalog "unnamed"' in refusal(db, "iceberg://unnamed/shop.sales", code=2)
    assert "iceberg://CATALOG/NAMESPACE.TABLE" in refusal(db, "iceberg://lake/sales", code=2)


def test_a_catalog_in_a_store_is_read_with_its_own_keys_or_the_loads(db, ybload, configured, s3):  # noqa: F811
    keys = {"s3.access-key-id": ACCOUNT, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
    keys["s3.endpoint"] = s3.options["object_store_endpoint"]
    append(new_catalog(s3.uri("lake"), **keys).create_table("shop.sales", SCHEMA), [{"id": 1}])
    db.run("CREATE TABLE t (id bigint)")
    for properties, flags in ((keys, []), ({}, s3.flags)):
        configured(**properties)
        done = ybload("-t", "t", *flags, "iceberg://lake/shop.sales")
        assert done.code == 0 and SECRET not in done.log, done.log
    assert db.rows("SELECT id FROM t") == [(1,), (1,)]


def test_a_missing_sqlite_catalog_is_named_and_not_created(ybload, configured):
    configured()
    log = ybload("-t", "t", "--create-table", "iceberg://lake/shop.sales").log
    assert f"does not exist: {Path.cwd()}/catalog.db" in log
    assert not Path("catalog.db").exists()
